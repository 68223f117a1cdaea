"""Hands each chosen record to each receiver's courier."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from faststream import AckPolicy
from faststream.nats import JStream, PullSub
from prometheus_client import CollectorRegistry, Counter

from ...events.errors import LoopsteerError, Unavailable
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.linked_broker import LinkedBroker
from ..telemetry.logs import log
from .choice import Choice
from .consumers import Consumer
from .courier import Courier
from .receiver import TIMEOUT, Receiver

_DECLARE_EVERY = 30.0


class Notifier(LinkedBroker):
    """A broker with a subscriber for each receiver."""

    def __init__(
        self, link: Link, subjects: Subjects, choice: Choice, receivers: Sequence[Receiver]
    ) -> None:
        js_options = {"prefix": link.jetstream_api}
        super().__init__(link, js_options=js_options, graceful_timeout=TIMEOUT / 2)
        self._problem: str | None = "it is starting"
        self.metrics = CollectorRegistry()
        attempts = Counter(
            "loopsteer_notices", "Attempts to send", ["receiver", "outcome"], registry=self.metrics
        )
        filters = choice.subjects(subjects)
        self._couriers = [
            Courier(receiver, Consumer(link, subjects, receiver.name, filters), choice, attempts)
            for receiver in receivers
        ]
        for courier in self._couriers:
            self.subscriber(
                subjects.journal(),
                stream=JStream(subjects.mirror_stream, declare=False),
                durable=courier.receiver.name,
                pull_sub=PullSub(timeout=2),
                inbox_prefix=f"{link.new_inbox()}.".encode(),
                ack_policy=AckPolicy.MANUAL,
                no_reply=True,
            )(courier.deliver)

    def not_ready(self) -> str | None:
        return self._problem if self._link.nats.is_connected else "it is not connected to NATS"

    async def run(self) -> None:
        """Delivers notices until it is cancelled, or NATS closes the connection for good."""
        await self._declare_consumers()
        await self.start()
        try:
            names = {each.receiver.name: each.receiver.scheme for each in self._couriers}
            log.info("ready", receivers=names)
            while not self._link.closed.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._link.closed.wait(), _DECLARE_EVERY)
                try:
                    await self._declare_consumers()  # recreate any that were deleted
                except LoopsteerError as error:
                    self._problem = str(error)
                    log.error("no notices", detail=str(error))
            raise Unavailable("unavailable", self._link.why_closed)
        finally:
            await asyncio.gather(
                *(each.stop() for each in self.subscribers), return_exceptions=True
            )

    async def _declare_consumers(self) -> None:
        for courier in self._couriers:
            await courier.consumer.declare()
        self._problem = None
