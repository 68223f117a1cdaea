"""A FastStream broker on our own connection, with its optional features off."""

from typing import Any

from faststream.nats import NatsBroker
from nats.aio.client import Client

from ...transport.link import Link


class LinkedBroker(NatsBroker):
    """Passes messages on undecoded, since FastStream is lenient and sends no reply on error."""

    def __init__(self, link: Link, **options: Any) -> None:
        super().__init__(logger=None, apply_types=False, serializer=None, decoder=_raw, **options)
        self._link = link

    async def _connect(self) -> Client:
        self.config.connect(self._link.nats)
        return self._link.nats


async def _raw(message: Any) -> Any:
    return message.raw_message
