"""Hands each chosen record to each receiver: at least once, and in order."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from nats.aio.client import Client
from nats.aio.msg import Msg

from ...events.errors import LoopsteerError, Unavailable
from ...events.record import UnreadableRecord, decode_record
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.raw import raw_message
from .choice import Choice
from .consumers import declare
from .receivers import TIMEOUT, NotDelivered, Receiver

log = logging.getLogger("loopsteer")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0  # seconds between attempts
_DECLARE_EVERY = 30.0


class Notifier(NatsBroker):
    """A FastStream broker on our own connection, with a subscriber for each receiver."""

    def __init__(
        self, link: Link, subjects: Subjects, choice: Choice, receivers: Sequence[Receiver]
    ) -> None:
        super().__init__(
            logger=None,
            apply_types=False,
            serializer=None,
            decoder=raw_message,
            js_options={"prefix": link.jetstream_api},
            graceful_timeout=TIMEOUT,
        )
        self._link, self._subjects = link, subjects
        self._choice, self._receivers = choice, receivers
        for receiver in receivers:
            self.subscriber(
                subjects.journal(),
                stream=JStream(subjects.mirror_stream, declare=False),
                durable=receiver.consumer,
                pull_sub=PullSub(timeout=2),
                inbox_prefix=f"{link.new_inbox()}.".encode(),
                ack_policy=AckPolicy.MANUAL,
                no_reply=True,
            )(self._handler_for(receiver))

    async def run(self) -> None:
        """Until it is cancelled, or NATS closes the connection for good."""
        await self._declare_consumers()
        await self.start()
        try:
            names = {receiver.consumer: receiver.scheme for receiver in self._receivers}
            log.info("ready", extra={"fields": {"receivers": names}})
            while not self._link.closed.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._link.closed.wait(), _DECLARE_EVERY)
                try:
                    await self._declare_consumers()  # a pull on one that is gone only times out
                except LoopsteerError as error:
                    log.error("no notices", extra={"fields": {"detail": str(error)}})
            raise Unavailable("unavailable", self._link.why_closed)
        finally:
            await asyncio.gather(
                *(each.stop() for each in self.subscribers), return_exceptions=True
            )

    async def _declare_consumers(self) -> None:
        filters = self._choice.subjects(self._subjects)
        for receiver in self._receivers:
            await declare(self._link, self._subjects, receiver.consumer, filters)

    def _handler_for(self, receiver: Receiver) -> Callable[[Msg], Awaitable[None]]:
        async def deliver(message: Msg) -> None:
            attempt, position = message.metadata.num_delivered, message.metadata.sequence.stream
            fields = {"receiver": receiver.consumer, "position": position, "attempt": attempt}
            try:
                if (record := decode_record(message.data)) in self._choice:
                    await receiver.send(record, message.data)
                    log.info("delivered", extra={"fields": fields})
            except UnreadableRecord as error:
                log.error("unreadable record", extra={"fields": fields | {"detail": str(error)}})
            except Exception as error:  # FastStream would drop it in silence
                # Another library's message may quote the URL.
                why = str(error) if isinstance(error, NotDelivered) else type(error).__name__
                log.warning("not delivered", extra={"fields": fields | {"detail": why}})
                await message.nak(min(_FIRST_PAUSE * 2 ** min(attempt - 1, 8), _LONGEST_PAUSE))
                return
            await message.ack()

        return deliver

    async def _connect(self) -> Client:
        self.config.connect(self._link.nats)
        return self._link.nats
