"""Keeps the Handles that a client holds current, record by record."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from ..events.definition import BoundDefinition
from ..events.errors import LoopsteerError
from ..events.loop import Handle, Revision
from ..events.queries import GetDefinition, GetHandle, GetVersions
from ..events.record import Record, UnreadableRecord, decode_record, digest
from ..events.replies import DefinitionReply, HandleReply, VersionsReply
from ..events.subjects import check_name
from ..projections.handle import fold
from .caller import Caller
from .follower import HEAD_CHECK, position_of
from .reading import history

log = logging.getLogger("loopsteer")

_CHECKED_AT_ONCE = 400  # loop ids that always fit one request

Listener = Callable[[Record[Any], Handle], None]


class Feed:
    """One loop. Listeners get every record once and in order; `handle` may be ahead of them."""

    def __init__(self, handle: Handle, record_hash: str, asked_at: float) -> None:
        self.handle = self.folded = handle
        self.digest = record_hash  # of the last record folded
        self.confirmed_at = asked_at
        self.listeners: set[Listener] = set()

    def learn(self, handle: Handle) -> None:
        if handle.version > self.handle.version:
            self.handle = handle

    def confirm(self, handle: Handle, asked_at: float) -> None:
        """Takes in a Handle that the service gave as the latest."""
        self.learn(handle)
        self.confirmed_at = max(self.confirmed_at, asked_at)

    def take(self, record: Record[Any], stored: bytes) -> None:
        if record.version == self.folded.version + 1:
            self.folded, self.digest = fold(self.folded, record), digest(stored)
            self.learn(self.folded)
            for listener in [*self.listeners]:
                listener(record, self.folded)


class Feeds:
    """A feed lives for as long as something holds it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._subscriptions: dict[str, Subscription] = {}
        self._definitions: dict[Revision, BoundDefinition] = {}  # immutable, so kept for good
        self._opening: Counter[str] = Counter()
        self._behind = asyncio.Event()

    async def open(self, loop: str) -> Feed:
        subject = self._caller.subjects.events(f"loop.{check_name(loop)}")
        self._opening[loop] += 1
        try:
            if loop not in self._subscriptions and self._opening[loop] == 1:
                on_event = partial(self._on_event, loop)
                self._subscriptions[loop] = await self._caller.link.nats.subscribe(
                    subject, cb=on_event
                )
            asked_at = monotonic()
            reply = await self._caller.query(GetHandle(), HandleReply, loop)
        finally:
            self._opening[loop] -= 1
            if not self._opening[loop]:
                del self._opening[loop]
        feed = self._feeds.setdefault(loop, Feed(reply.handle, reply.record_hash, asked_at))
        feed.confirm(reply.handle, asked_at)
        return feed

    async def definition(self, revision: Revision) -> BoundDefinition:
        if revision not in self._definitions:
            query = GetDefinition(revision=revision.revision)
            reply = await self._caller.query(query, DefinitionReply, revision.name)
            self._definitions[revision] = reply.definition
        return self._definitions[revision]

    async def run(self) -> None:
        """Checks every second, and after any gap, that no record was missed."""
        while not self._caller.link.closed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(HEAD_CHECK):
                    await self._behind.wait()
            self._behind.clear()
            for loop in self._subscriptions.keys() - self._feeds.keys():
                if loop not in self._feeds and loop not in self._opening:
                    with suppress(nats.errors.Error):
                        await self._subscriptions.pop(loop).unsubscribe()
            loops = [*self._feeds]
            with suppress(LoopsteerError):
                for start in range(0, len(loops), _CHECKED_AT_ONCE):
                    await self._check(loops[start : start + _CHECKED_AT_ONCE])

    async def _check(self, loops: list[str]) -> None:
        asked_at = monotonic()
        reply = await self._caller.query(GetVersions(loops=tuple(loops)), VersionsReply)
        await asyncio.gather(
            *(self._catch_up(*found, asked_at) for found in reply.versions.items())
        )

    async def _catch_up(self, loop: str, version: int, asked_at: float) -> None:
        if (feed := self._feeds.get(loop)) is None:
            return
        try:
            if version > feed.folded.version:
                async for record, stored in history(self._caller, loop, feed.folded.version):
                    feed.take(record, stored)
            await self.definition(feed.handle.definition)  # a turn in an outage will need it
        except LoopsteerError as error:
            log.debug("cannot catch up with %s: %s", loop, error)
        else:
            feed.confirm(feed.folded, asked_at)

    async def _on_event(self, loop: str, event: Msg) -> None:
        if position_of(event) is None:
            return
        if (feed := self._feeds.get(loop)) is None:
            self._behind.set()  # it may be newer than the Handle that `open` is waiting for
            return
        try:
            record = decode_record(event.data)
        except UnreadableRecord:
            return  # the service stops the loop, and its Handle here grows old
        # The chain proves that it is the loop's next record. If it cannot, the service decides.
        if record.prev == feed.digest and record.aggregate == f"loop.{loop}":
            feed.take(record, event.data)
        elif record.version > feed.folded.version:
            self._behind.set()
