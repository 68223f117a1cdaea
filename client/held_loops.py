"""Opens loops and keeps them in memory, so that opening one again needs no service."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from ..events.commands import Start
from ..events.definition import DEFAULT_IDLE
from ..events.errors import LoopsteerError
from ..events.replies import LoopDone, VersionsReply
from ..events.subjects import check_name
from ..events.value import now
from ..wording.loops import taken_back
from .caller import UNANSWERED, Caller
from .records.cache import KEPT_FOR, Cache
from .records.feed import Feed
from .records.feeds import Feeds
from .turns.outbox import Outbox

log = logging.getLogger("loopsteer")

_ASK_FOR = 1.0  # the timeout in seconds, when there is a local copy to fall back on
_LOOPS_A_SECOND = 1000  # that `run` checks


class HeldLoops:
    def __init__(self, caller: Caller, feeds: Feeds, outbox: Outbox, cache: Cache | None) -> None:
        self._caller = caller
        self._feeds = feeds
        self._outbox = outbox
        self._cache = cache
        self._held: dict[str, Feed] = {}
        self._taken_back = cache.taken_back() if cache else {}
        feeds.on_status.append(self._heard)

    async def open(self, loop: str) -> Feed:
        ask, held = partial(self._ask, check_name(loop)), self._in_memory(loop)
        if held and not held.suspect:
            return self._hold(held)
        fallback = (lambda: held) if held else self._from_cache(loop)
        return self._hold(await self._ask_or(ask, fallback))

    async def start(self, loop: str, command: Start) -> Feed:
        """Starts a loop. Needs no service if we hold it and it already runs on the definition."""

        def runs(feed: Feed) -> bool:
            handle = feed.handle
            return (handle.status, handle.definition.name) == ("running", command.definition)

        async def ask() -> Feed:
            if (done := await self._caller.command(loop, command, LoopDone)).taken_back:
                log.warning("%s", taken_back(done.handle))
            return await self._ask(loop)

        fallback: Callable[[], Feed] | None = None
        if type(command) is Start:
            if (held := self._in_memory(check_name(loop))) and runs(held):
                return self._hold(await self._ask_or(ask, lambda: held) if held.suspect else held)
            if loop not in self._held:
                fallback = self._from_cache(loop, runs) or self._offline(loop, command)
        return self._hold(await self._ask_or(ask, fallback))

    async def run(self) -> None:
        """Lets go of idle loops, and tells the cache how fresh the others are."""
        while True:
            await asyncio.sleep(self._pause)
            self._confirm()
            if self._cache and self._caller.reachable and self._feeds.has_status:
                self._cache.drop_expired()  # in an outage, any of them may be wanted
            moment = monotonic()
            self._held = {
                loop: feed
                for loop, feed in self._held.items()
                if moment - feed.used_at < (feed.latest.idle or DEFAULT_IDLE) or feed.starting
            }

    def close(self) -> None:
        self._confirm()
        for feed in self._held.values():
            if feed.starting:
                feed.starting.cancel()

    @property
    def _pause(self) -> float:
        return max(len(self._held) / _LOOPS_A_SECOND, 0.5)

    def _confirm(self) -> None:
        if self._cache:
            self._cache.confirm(saved := [feed for feed in self._feeds.all() if feed.on_change])
            least = 2 * self._pause + 1  # so that a loop in use outlasts the next confirmation
            self._cache.keep_loops({it.latest.id: max(self._needed_for(it), least) for it in saved})

    def _needed_for(self, feed: Feed) -> float:
        """Seconds for which the cache should keep a loop: as a rule, until the loop rests."""
        handle = feed.latest
        definition = self._feeds.known_definition(handle.definition)
        # Once forgotten, a changed loop could start offline in a mode that is less strict.
        if not handle.idle or (handle.version > 1 and definition and definition.start_offline):
            return KEPT_FOR
        return feed.used_at + handle.idle - monotonic()

    def _in_memory(self, loop: str) -> Feed | None:
        feed = self._held.get(loop) or self._feeds.get(loop)
        usable = feed and not feed.lost and self._feeds.known_definition(feed.handle.definition)
        return feed if usable else None

    def _hold(self, feed: Feed) -> Feed:
        feed.used_at, self._held[feed.handle.id] = monotonic(), feed
        if self._cache and feed.on_change is None:
            feed.on_change = self._cache.save
            if not feed.starting:
                self._cache.save(feed)
        return feed

    async def _ask(self, loop: str) -> Feed:
        feed = await self._feeds.open(loop)
        await self._feeds.definition(feed.handle.definition)  # a turn in an outage will need it
        return feed

    async def _ask_or(
        self, ask: Callable[[], Awaitable[Feed]], fallback: Callable[[], Feed] | None
    ) -> Feed:
        """Asks the service. With a `fallback`, waits only briefly and then uses that."""
        if fallback is None:
            return await ask()
        if self._caller.reachable:
            with suppress(TimeoutError, *UNANSWERED):
                async with asyncio.timeout(_ASK_FOR):
                    return await ask()
        return fallback()

    def _from_cache(
        self, loop: str, fits: Callable[[Feed], bool] = lambda feed: True
    ) -> Callable[[], Feed] | None:
        """Returns a function that resumes the loop from the cache, if it is there and fits."""
        feed = self._cache.feed(loop, self._feeds.failovers) if self._cache else None
        if feed is None or not fits(feed):
            return None
        revision = feed.handle.definition
        known = self._feeds.latest_definition(revision.name, revision.revision)
        return known and partial(self._feeds.resume, feed, *known)

    def _offline(self, loop: str, command: Start) -> Callable[[], Feed] | None:
        """Returns a way to start offline, if the definition opts in with `start_offline`.

        That is not the default, since a loop that we have never seen may be in a stricter mode.
        """
        revision = command.revision or self._offline_revision(command.definition)
        known = self._feeds.latest_definition(command.definition, revision) if revision else None
        seen = self._feeds.get(loop) or (
            self._cache and self._cache.feed(loop, self._feeds.failovers)
        )
        if seen or command.runtime or known is None or not known[1].start_offline:
            return None

        def begin() -> Feed:
            from ..domain.offline import offline_handle

            handle = offline_handle(loop, *known, command.mode, now(), command.labels)
            feed = self._feeds.resume(Feed(handle, "", monotonic(), self._feeds.failovers), *known)
            if feed.latest is handle:
                feed.starting = asyncio.create_task(
                    self._start_later(feed, self._outbox.send(loop, command))
                )
            return feed

        return begin

    def _offline_revision(self, name: str) -> int | None:
        """The revision to start on: the newest in use or known that was not rolled back."""
        newest = self._feeds.latest_definition(name, self._feeds.newest_in_use(name))
        for revision in range(newest[0].revision if newest else 0, 0, -1):
            is_sound = revision not in self._taken_back.get(name, ())
            if is_sound and self._feeds.latest_definition(name, revision):
                return revision
        return None

    def _heard(self, status: VersionsReply) -> None:
        if status.taken_back != self._taken_back:
            self._taken_back = status.taken_back
            if self._cache:
                self._cache.save_taken_back(status.taken_back)

    async def _start_later(self, feed: Feed, sent: asyncio.Future[None]) -> None:
        """Waits until an offline start is recorded, and then fetches the loop's real Handle."""
        await asyncio.shield(sent)
        while feed.starting and not self._caller.link.closed.is_set():
            try:
                await self._ask(feed.handle.id)
            except UNANSWERED:
                continue
            except LoopsteerError:  # the start was refused, which the next turn will raise
                feed.starting = None
                self._feeds.lose(feed)
