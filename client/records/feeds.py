"""Keeps the Handles that a client holds current, record by record."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from weakref import WeakValueDictionary

import nats.errors
from nats.aio.subscription import Subscription

from ...events.definition import BoundDefinition
from ...events.errors import LoopsteerError
from ...events.loop import Revision
from ...events.queries import GetDefinition, GetHandle, GetVersions
from ...events.record import UnreadableRecord, decode_record
from ...events.replies import FLEET_WIDE, DefinitionReply, HandleReply, VersionsReply
from ...events.subjects import check_name
from ..caller import Caller
from .cache import Cache
from .failovers import KnownFailovers
from .feed import Feed, compact, contradicts
from .following import Following
from .reading import history
from .watch import HEAD_CHECK, position_of

log = logging.getLogger("loopsteer")

# An account limits subscriptions. Past this many loops, the `news` query takes their place.
_SUBSCRIBED_LOOPS = 28
_FLEET_WIDE = {f"{kind}.*" for kind in FLEET_WIDE}

# A feed, its latest and folded versions, its digest.
_Snapshot = dict[str, tuple[Feed, int, int, str]]


class Feeds:
    """All of a client's feeds, held weakly: one is dropped when nothing else refers to it."""

    def __init__(self, caller: Caller, cache: Cache | None) -> None:
        self.on_status: list[Callable[[VersionsReply], None]] = []
        self.failovers = cache.failovers() if cache else KnownFailovers()
        self._caller = caller
        self._cache = cache
        self._unsubscribed: set[str] = set()  # loops to subscribe to once we are connected
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._subscriptions: dict[str, Subscription] = {}  # by aggregate
        self._subscribing = asyncio.Lock()
        self._definitions: dict[Revision, BoundDefinition] = {}  # immutable within one journal
        self._journal_id = ""
        self._opening: Counter[str] = Counter()
        self._behind = asyncio.Event()
        self._status_at = 0, 0  # the gaps and the head, as of the latest status
        self._following: Following | None = None  # set while we hold many loops

    async def open(self, loop: str) -> Feed:
        """Fetches a loop's Handle and returns its feed, which is a new one if the old is lost."""
        self._opening[check_name(loop)] += 1
        try:
            await self._subscribe(loop)
            asked_at, held = monotonic(), (old := self._feeds.get(loop)) and old.handle
            reply = await self._caller.query(GetHandle(), HandleReply, loop)
        finally:
            self._opening[loop] -= 1
            if not self._opening[loop]:
                del self._opening[loop]
        self._note_journal(reply.journal_id)
        self.failovers.hear(reply.failovers, asked_at)
        handle = compact(reply.undiverted or reply.handle)
        if old and held and contradicts(reply.handle, held):
            self.lose(old)
        feed = self._feeds.get(loop)
        if feed is None or feed.lost:
            feed = self._feeds[loop] = Feed(handle, reply.record_hash, asked_at, self.failovers)
            self._added(feed)
        elif feed.starting:
            feed.become(handle, reply.record_hash)
            self._added(feed)
        feed.confirm(handle, asked_at)
        return feed

    @property
    def has_status(self) -> bool:
        """Whether the service has answered a check since this process began."""
        return self._status_at > (0, 0)

    def get(self, loop: str) -> Feed | None:
        return self._feeds.get(loop)

    def all(self) -> list[Feed]:
        return [*self._feeds.values()]

    def resume(self, feed: Feed, revision: Revision, definition: BoundDefinition) -> Feed:
        """Adds a cached or offline feed. It is checked once the service can be reached."""
        loop = feed.handle.id
        self._definitions.setdefault(revision, definition)
        self._unsubscribed.add(loop)
        self._check_later(feed)
        return self._feeds.setdefault(loop, feed)

    def known_definition(self, revision: Revision) -> BoundDefinition | None:
        return self._definitions.get(revision)

    def latest_definition(
        self, name: str, revision: int | None
    ) -> tuple[Revision, BoundDefinition] | None:
        """Returns a revision that is known without asking the service, by default the latest."""
        if self._cache and (cached := self._cache.definition(name, revision)):
            return cached
        known = [r for r in self._definitions if r.name == name and revision in (None, r.revision)]
        latest = max(known, key=lambda r: r.revision, default=None)
        return (latest, self._definitions[latest]) if latest else None

    def newest_in_use(self, definition: str) -> int | None:
        """The newest revision of a definition that one of our loops runs."""
        known = max((r.revision for r in self._definitions if r.name == definition), default=0)
        newest = 0
        for feed in self._feeds.values() if known else ():
            if feed.latest.definition.name == definition and not feed.starting:
                newest = max(newest, feed.latest.definition.revision)
                if newest >= known:
                    break
        return newest or None

    def lose(self, feed: Feed) -> None:
        if not feed.lost:
            self._definitions.clear()
            self._check_later(feed)
            feed.lose()

    async def definition(self, revision: Revision) -> BoundDefinition:
        if revision not in self._definitions:
            query = GetDefinition(revision=revision.revision)
            reply = await self._caller.query(query, DefinitionReply, revision.name)
            self._definitions[revision] = reply.definition
            if self._cache:
                self._cache.save_definition(revision, reply.definition)
        return self._definitions[revision]

    async def run(self) -> None:
        """Checks every second, and after any gap, that no record was missed."""
        while not self._caller.link.closed.is_set():
            began = monotonic()
            while self._unsubscribed and self._caller.link.nats.is_connected:
                await self._subscribe(self._unsubscribed.pop())
            if not (self._feeds or self._opening):
                self._following = None
            await self._unsubscribe_unused()
            self._behind.clear()
            with suppress(LoopsteerError):
                if self._following:
                    await self._hear_news(self._following)
                    continue
                if self._journal_id or self._feeds:
                    await self._check_all()
            with suppress(TimeoutError):
                async with asyncio.timeout(HEAD_CHECK - min(monotonic() - began, HEAD_CHECK / 2)):
                    await self._behind.wait()

    async def _check_all(self) -> None:
        asked_at, held = monotonic(), self._snapshot(self._feeds)
        reply = await self._caller.query(GetVersions(loops=tuple(held)), VersionsReply)
        await self._compare(held, reply, asked_at)

    async def _hear_news(self, following: Following) -> None:
        """Long-polls for our loops' records. One answer confirms every loop that has none."""
        asked_at, question = monotonic(), following.question(self._feeds)
        held = self._snapshot(question.loops)
        if (reply := await following.ask(question)) is None:
            return
        if not following.goes_on(question, reply):
            for feed in self.all():
                self._check_later(feed)
            return
        for loop, records in reply.records.items():
            for stored in records:
                self._on_record(loop, bytes(stored), may_repeat=True)
        for feed in filter(None, map(self._feeds.get, reply.changed)):
            self._check_later(feed)
        if reply.until == reply.head:
            shared = following.freshness
            shared.confirmed_at = max(shared.confirmed_at, asked_at + reply.fresh_after)
        await self._compare(held, reply, asked_at)

    def _added(self, feed: Feed) -> None:
        self._check_later(feed)
        if len(self._feeds) == 1:
            self._behind.set()  # fetch the fleet-wide status at once

    def _check_later(self, feed: Feed) -> None:
        feed.share(None)
        if self._following:
            self._following.name(feed.handle.id)

    def _confirm(self, feed: Feed, asked_at: float) -> None:
        feed.lost = feed.suspect = False
        feed.confirm(feed.folded, asked_at)
        following = self._following
        if (
            following
            and feed.highest_seen <= feed.folded.version
            and following.confirm(feed.handle.id)
        ):
            feed.share(following.freshness)

    async def _subscribe(self, loop: str) -> None:
        async with self._subscribing:
            if f"loop.{loop}" in self._subscriptions or self._following:
                return
            if not self._caller.link.nats.is_connected:
                self._unsubscribed.add(loop)
            elif len(self._subscriptions) >= _SUBSCRIBED_LOOPS + len(_FLEET_WIDE):
                self._following = Following(self._caller)
                for feed in self.all():
                    self._check_later(feed)
                self._behind.set()
            else:
                with suppress(nats.errors.Error):  # closed, which the query will explain
                    for name in {*_FLEET_WIDE, f"loop.{loop}"}.difference(self._subscriptions):
                        self._subscriptions[name] = await self._caller.link.nats.listen(
                            self._caller.subjects.events(name), self._on_event
                        )

    async def _unsubscribe_unused(self) -> None:
        loops = [] if self._following else [*self._feeds, *self._opening]
        used = {*_FLEET_WIDE, *(f"loop.{loop}" for loop in loops)} if loops else set()
        for subscription in [self._subscriptions.pop(it) for it in {*self._subscriptions} - used]:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    def _note_journal(self, journal_id: str) -> None:
        if journal_id != self._journal_id:
            self._definitions.clear()
            self._journal_id, self._status_at = journal_id, (0, 0)

    def _take_status(self, status: VersionsReply, asked_at: float) -> None:
        """Tells the listeners, unless the answer was overtaken by a later one."""
        self._note_journal(status.journal_id)
        if (at := (self._caller.gaps, status.head)) >= self._status_at:
            self._status_at = at
            self.failovers.hear(status.failovers, asked_at)
            for listener in self.on_status:
                listener(status)

    def _snapshot(self, loops: Iterable[str]) -> _Snapshot:
        """Copies the feeds' state, since a record may change it before the answer comes."""
        return {
            feed.handle.id: (feed, feed.handle.version, feed.folded.version, feed.digest)
            for feed in filter(None, map(self._feeds.get, loops))
            if not feed.starting
        }

    async def _compare(self, held: _Snapshot, reply: VersionsReply, asked_at: float) -> None:
        """Confirms, catches up or gives up each feed, by the versions that the service has."""
        self._take_status(reply, asked_at)
        behind = []
        for loop, (feed, newest, folded, digest) in held.items():
            version = reply.versions.get(loop, 0)
            same = digest.startswith(reply.record_hashes.get(loop, ""))
            if loop in reply.corrupt:
                feed.suspect = True
                continue  # the loop is corrupt, so its Handle ages
            if version < newest or (version == folded and not same):
                self.lose(feed)
            elif version > feed.folded.version or feed.handle.definition not in self._definitions:
                behind.append(self._catch_up(feed, asked_at))
            else:
                self._confirm(feed, asked_at)
        await asyncio.gather(*behind)

    async def _catch_up(self, feed: Feed, asked_at: float) -> None:
        try:
            async for record, stored in history(self._caller, feed.handle.id, feed.folded.version):
                if record.version == feed.folded.version + 1 and record.prev != feed.digest:
                    return self.lose(feed)
                feed.take(record, stored)
                if record.version > feed.folded.version:
                    return None  # only a newer client can fold it, so the Handle ages
            await self.definition(feed.handle.definition)  # a turn in an outage will need it
        except LoopsteerError as error:
            return log.debug("cannot catch up with %s: %s", feed.handle.id, error)
        return self._confirm(feed, asked_at)

    def _on_event(self, subject: bytes, _: bytes, headers: bytes, data: bytes) -> None:
        if position_of(headers) is not None:
            _prefix, _events, kind, name = subject.decode(errors="replace").split(".", 3)
            if kind == "loop":
                self._on_record(name, data)
            else:
                self._behind.set()  # the status tells what a fleet-wide record has changed

    def _on_record(self, loop: str, data: bytes, may_repeat: bool = False) -> None:
        if (feed := self._feeds.get(loop)) is None:
            if loop in self._opening:
                self._behind.set()  # it may be newer than the Handle that `open` is waiting for
            return None
        if feed.starting:
            return None
        try:
            record = decode_record(data)
        except UnreadableRecord:
            feed.suspect = True
            return self._check_later(feed)  # the loop may be corrupt, so ask the service
        if may_repeat and record.version <= feed.folded.version:
            return None
        # `take` checks the hash chain. For a record that does not fit, we ask the service.
        is_next = record.id == f"loop.{loop}.{feed.folded.version + 1}"
        if is_next:
            feed.take(record, data)
        feed.highest_seen = max(feed.highest_seen, record.version)
        behind = record.version > feed.folded.version
        feed.suspect = feed.suspect or behind or not is_next
        if feed.suspect or feed.handle.definition not in self._definitions:
            self._check_later(feed)
        if behind:
            self._behind.set()
        return None
