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
from ...events.queries import GetNews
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
        # One replica takes each request, but all take `news`, so that its answer outlives any one.
        news, prefix = subjects.query(GetNews.what), subjects.prefix
        queues = {f"{prefix}.cmd.>": prefix, f"{prefix}.query.>": prefix, news: ""}
        self._subscribed = [
            self.subscriber(
                subject,
                queue=queue,
                parser=_batch,
                no_reply=True,
                ack_policy=AckPolicy.MANUAL,
                pending_bytes_limit=64 * limits.MESSAGE,
            )
            for subject, queue in queues.items()
        ]
        for each, queue in zip(self._subscribed, queues.values(), strict=True):
            each(intake.accept)
            each.consume = _in_groups(intake, each, news if queue else None)  # type: ignore[method-assign, assignment]

    async def take_requests(self) -> None:
        async with self._switching:
            if not self._taking:
                self._taking = True
                await self.start()

    async def leave_requests(self) -> None:
        """Unsubscribes, after draining the queued requests, which `stop` would drop."""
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


def _in_groups(
    intake: Intake, subscriber: Any, ignored: str | None
) -> Callable[[Msg], Awaitable[None]]:
    """Returns a callback that sheds excess requests, and gives FastStream the rest in batches.

    FastStream takes as long over one message, or one batch, as we take to decide a command. So
    the starts and ends of turns, which far outnumber all else, go straight to the intake.
    """
    consume, group = subscriber.consume, list[Msg]()
    of_turns = f"{intake.subjects.prefix}.cmd.turn_"

    async def gather(message: Msg) -> None:
        nonlocal group
        queued = _queued(subscriber) + len(group)
        if message.subject != ignored and not await intake.shed(message, queued):
            if message.subject.startswith(of_turns) and not group:
                await intake.accept([message])
            else:
                group.append(message)
        if len(group) >= _GROUP or (group and not _queued(subscriber)):
            requests, group = group, []
            await consume(requests)

    return gather


def _queued(subscriber: Any) -> int:
    return subscriber.subscription.pending_msgs if subscriber.subscription else 0


async def _batch(requests: Any) -> NatsBatchMessage:
    return NatsBatchMessage(requests, b"", correlation_id="-")
