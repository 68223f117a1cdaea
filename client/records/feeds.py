"""Keeps the Handles that a client holds current, record by record."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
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
from ...events.replies import DefinitionReply, HandleReply, VersionsReply
from ...events.subjects import check_name
from ..caller import Caller
from .cache import Cache
from .cursor import Cursor
from .feed import Feed, Freshness, contradicts
from .reading import history
from .watch import HEAD_CHECK, position_of

log = logging.getLogger("loopsteer")

_CHECKED_AT_ONCE = 400  # loop ids that always fit one request
# An account limits subscriptions. Past this many loops, one for all records takes their place.
_SUBSCRIPTIONS, _ALL = 32, ">"


class Feeds:
    """All of a client's feeds, held weakly: one is dropped when nothing else refers to it."""

    def __init__(self, caller: Caller, cache: Cache | None) -> None:
        self.on_status: list[Callable[[VersionsReply], None]] = []
        self._caller = caller
        self._cache = cache
        self._unsubscribed: set[str] = set()  # loops to subscribe to once we are connected
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()
        self._subscriptions: dict[str, Subscription] = {}
        self._subscribing = asyncio.Lock()
        self._definitions: dict[Revision, BoundDefinition] = {}  # immutable within one journal
        self._journal_id = ""
        self._opening: Counter[str] = Counter()
        self._behind = asyncio.Event()
        self._cursor = Cursor()
        self._sweep_began = False
        self._freshness = Freshness()
        self._to_check: set[str] = set()  # loops that the cursor cannot vouch for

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
        if old and held and contradicts(reply.handle, held):
            self.lose(old)
        feed = self._feeds.get(loop)
        if feed is None or feed.lost:
            feed = self._feeds[loop] = Feed(reply.handle, reply.record_hash, asked_at)
            self._to_check.add(loop)
        elif feed.starting:
            feed.become(reply.handle, reply.record_hash)
            self._to_check.add(loop)
        feed.confirm(reply.handle, asked_at)
        return feed

    def get(self, loop: str) -> Feed | None:
        return self._feeds.get(loop)

    def all(self) -> list[Feed]:
        return [*self._feeds.values()]

    def resume(self, feed: Feed, revision: Revision, definition: BoundDefinition) -> Feed:
        """Adds a cached or offline feed. It is checked once the service can be reached."""
        loop = feed.handle.id
        self._definitions.setdefault(revision, definition)
        self._unsubscribed.add(loop)
        self._to_check.add(loop)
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

    def lose(self, feed: Feed) -> None:
        if not feed.lost:
            self._definitions.clear()
            self._to_check.add(feed.handle.id)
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
        began = monotonic()
        while not self._caller.link.closed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(HEAD_CHECK - min(monotonic() - began, HEAD_CHECK / 2)):
                    await self._behind.wait()
            began, routine = monotonic(), not (self._behind.is_set() or self._to_check)
            self._behind.clear()
            while self._unsubscribed and self._caller.link.nats.is_connected:
                await self._subscribe(self._unsubscribed.pop())
            held = self._feeds or self._opening
            await self._unsubscribe(
                {
                    name
                    for name in self._subscriptions
                    if not (held if name == _ALL else name in self._feeds or name in self._opening)
                }
            )
            with suppress(LoopsteerError):
                if _ALL in self._subscriptions:
                    await self._check_many(routine and self._caller.reachable)
                elif self._journal_id or self._feeds:
                    self._to_check.clear()
                    await self._check([*self._feeds])

    async def _check_many(self, can_wait: bool) -> None:
        """Confirms all loops with one small query, or each by name if an event was missed."""
        asked_at, status = monotonic(), await self._check([], can_wait)
        where = status.journal_id, self._caller.gaps, self._subscriptions.get(_ALL)
        if (confirmed_at := self._cursor.confirm(status, asked_at, where)) is None:
            for loop, feed in [*self._feeds.items()]:
                self._check_later(loop, feed)
            self._cursor.restart(status.head, where)
        else:
            self._freshness.confirmed_at = max(self._freshness.confirmed_at, confirmed_at)
        if self._sweep_began:  # the sweep skips a resting loop until someone asks for it
            self._sweep_began = False
            for loop, feed in [*self._feeds.items()]:
                if feed.handle.idle:
                    self._check_later(loop, feed)
        self._to_check = {loop for loop in self._to_check if loop in self._feeds}
        loops = [*self._to_check]
        for start in range(0, len(loops), _CHECKED_AT_ONCE):
            await self._check(loops[start : start + _CHECKED_AT_ONCE])

    def _check_later(self, loop: str, feed: Feed) -> None:
        feed.share(None)
        self._to_check.add(loop)

    def _confirm(self, feed: Feed, asked_at: float) -> None:
        feed.lost = feed.suspect = False
        feed.confirm(feed.folded, asked_at)
        if _ALL in self._subscriptions and feed.heard_of <= feed.folded.version:
            feed.share(self._freshness)
            self._to_check.discard(feed.handle.id)

    async def _subscribe(self, loop: str) -> None:
        async with self._subscribing:
            if loop in self._subscriptions or _ALL in self._subscriptions:
                return
            if not self._caller.link.nats.is_connected:
                self._unsubscribed.add(loop)
                return
            replaced = (
                {*self._subscriptions} if len(self._subscriptions) >= _SUBSCRIPTIONS else set()
            )
            name = _ALL if replaced else loop
            with suppress(nats.errors.Error):  # closed, which the query will explain
                self._subscriptions[name] = await self._caller.link.nats.listen(
                    self._caller.subjects.events(_ALL if replaced else f"loop.{name}"),
                    self._on_event,
                )
            await self._unsubscribe(replaced)

    async def _unsubscribe(self, loops: set[str]) -> None:
        for subscription in [self._subscriptions.pop(loop) for loop in loops]:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    def _note_journal(self, journal_id: str) -> None:
        if journal_id != self._journal_id:
            self._definitions.clear()
            self._journal_id = journal_id

    async def _check(self, loops: list[str], can_wait: bool = False) -> VersionsReply:
        asked_at, feeds = monotonic(), filter(None, map(self._feeds.get, loops))
        held = {  # as they are now, since events may change a feed before the answer comes
            f.handle.id: (f, f.handle.version, f.folded.version, f.digest)
            for f in feeds
            if not f.starting
        }
        reply = await self._caller.query(
            GetVersions(loops=tuple(held), can_wait=can_wait), VersionsReply
        )
        self._note_journal(reply.journal_id)
        for listener in self.on_status:
            listener(reply)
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
        return reply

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
        if (position := position_of(headers)) is None:
            return None
        self._cursor.saw(position)
        _prefix, _events, kind, loop = subject.decode(errors="replace").split(".", 3)
        if kind != "loop":
            self._sweep_began |= kind in ("override", "rollout", "definition")
            return None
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
            return self._check_later(loop, feed)  # the loop may be corrupt, so ask the service
        # `take` checks the hash chain. For a record that does not fit, we ask the service.
        is_next = record.id == f"loop.{loop}.{feed.folded.version + 1}"
        if is_next:
            feed.take(record, data)
        feed.heard_of = max(feed.heard_of, record.version)
        behind = record.version > feed.folded.version
        feed.suspect = feed.suspect or behind or not is_next
        if feed.suspect or feed.handle.definition not in self._definitions:
            self._check_later(loop, feed)
        if behind:
            self._behind.set()
        return None
