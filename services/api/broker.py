"""Subscribes to commands and queries, and hands them to the intake."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import nats.errors
from faststream import AckPolicy
from faststream.nats.message import NatsBatchMessage
from nats.aio.msg import Msg

from ...events import limits
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.linked_broker import LinkedBroker
from .intake import Intake

_DRAIN = 3.0
_GROUP = 64


class Broker(LinkedBroker):
    def __init__(self, link: Link, subjects: Subjects, intake: Intake) -> None:
        super().__init__(link)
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
            each(intake.accept)
            each.consume = _in_groups(intake, each)  # type: ignore[method-assign, assignment]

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


def _in_groups(intake: Intake, subscriber: Any) -> Callable[[Msg], Awaitable[None]]:
    """Returns a callback that sheds excess requests, and gives FastStream the rest in batches.

    FastStream takes as long over one message, or one batch, as we take to decide a command.
    """
    consume, group = subscriber.consume, list[Msg]()

    async def gather(message: Msg) -> None:
        nonlocal group
        if not await intake.shed(message, _queued(subscriber) + len(group)):
            group.append(message)
        if len(group) >= _GROUP or (group and not _queued(subscriber)):
            requests, group = group, []
            await consume(requests)

    return gather


def _queued(subscriber: Any) -> int:
    return subscriber.subscription.pending_msgs if subscriber.subscription else 0


async def _batch(requests: Any) -> NatsBatchMessage:
    return NatsBatchMessage(requests, b"", correlation_id="-")
