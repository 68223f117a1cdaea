"""The FastStream broker, on our own connection and with its optional features off."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import nats.errors
from faststream import AckPolicy
from faststream.nats import NatsBroker
from faststream.nats.message import NatsBatchMessage
from nats.aio.client import Client
from nats.aio.msg import Msg

from ...events import limits
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.raw import raw_message

_DRAIN = 3.0
_GROUP = 64

Shed = Callable[[Msg, int], Awaitable[bool]]


class Broker(NatsBroker):
    """Passes requests on undecoded, since FastStream is lenient and sends no reply on error."""

    def __init__(
        self,
        link: Link,
        subjects: Subjects,
        shed: Shed,
        accept: Callable[[list[Msg]], Awaitable[None]],
    ) -> None:
        super().__init__(logger=None, apply_types=False, serializer=None, decoder=raw_message)
        self._link = link
        self._taking, self._switching = False, asyncio.Lock()
        self._subscribed = [
            self.subscriber(
                f"{subjects.prefix}.{sort}.>",
                queue=subjects.prefix,
                parser=_batch,
                no_reply=True,
                ack_policy=AckPolicy.MANUAL,
                pending_bytes_limit=64 * limits.MESSAGE,
            )
            for sort in ("cmd", "query")
        ]
        for each in self._subscribed:
            each(accept)
            each.consume = _in_groups(shed, each)  # type: ignore[method-assign, assignment]

    async def take_requests(self) -> None:
        async with self._switching:
            if not self._taking:
                self._taking = True
                await self.start()

    async def leave_requests(self) -> None:
        """Unsubscribes after draining the requests under way, some of which `stop` would drop."""
        async with self._switching:
            self._taking = False
            for subscriber in self._subscribed:
                if subscription := getattr(subscriber, "subscription", None):
                    try:
                        await asyncio.wait_for(subscription.drain(), _DRAIN)
                    except (nats.errors.Error, TimeoutError):
                        with suppress(nats.errors.Error):
                            await subscription.unsubscribe()
                    subscriber.subscription = None

    async def _connect(self) -> Client:
        self.config.connect(self._link.nats)
        return self._link.nats


def _in_groups(shed: Shed, subscriber: Any) -> Callable[[Msg], Awaitable[None]]:
    """Returns a callback that sheds excess requests, and gives FastStream the rest in batches.

    FastStream takes as long over one message, or one batch, as we take to decide a command.
    """
    consume, group = subscriber.consume, list[Msg]()

    async def gather(message: Msg) -> None:
        nonlocal group
        if not await shed(message, _queued(subscriber) + len(group)):
            group.append(message)
        if len(group) >= _GROUP or (group and not _queued(subscriber)):
            requests, group = group, []
            await consume(requests)

    return gather


def _queued(subscriber: Any) -> int:
    return subscriber.subscription.pending_msgs if subscriber.subscription else 0


async def _batch(requests: Any) -> NatsBatchMessage:
    return NatsBatchMessage(requests, b"", correlation_id="-")
