"""Starts and ends turns. A turn is stale if the service cannot be reached to record its start."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from time import monotonic
from typing import Any

from msgspec.structs import replace

from ...events.commands import Stale, TurnEnd, TurnStart
from ...events.errors import LoopsteerError, OutcomeUnknown, Unavailable
from ...events.loop import require_running
from ...events.replies import LoopDone
from ...events.turn import Ending
from ...events.turn_ids import new_turn_id
from ...events.value import now
from ...transport.retry import retry
from ..caller import FULL_WAIT, UNANSWERED, Caller
from ..records.cache import Cache
from ..records.feed import Feed, compact, contradicts
from ..records.feeds import Feeds
from . import gc_threshold
from .adaptive_semaphore import AdaptiveSemaphore
from .lease import Lease
from .limiter import SpendLimiter
from .outbox import CAPACITY, Outbox
from .reporter import HealthReporter
from .spending import SpendReporter
from .turn import Turn

_START_WAIT_IN_OUTAGE = 1.0
_GRACE = 1.0  # seconds for a reconnect or a replica's restart, before a turn goes stale


class TurnKeeper:
    """Owns what all the turns of one client share, such as the lease and the outbox."""

    def __init__(
        self,
        caller: Caller,
        feeds: Feeds,
        max_stale: float,
        connect_again: Callable[[], AbstractAsyncContextManager[Caller]],
        cache: Cache | None,
        host: str,
    ) -> None:
        self.host = host
        self.outbox = Outbox(caller, cache)
        self.reporter = HealthReporter(caller)
        self.spending = SpendReporter(caller, self.outbox)
        self.lease = Lease(caller, self.outbox, connect_again)
        self.limiter = SpendLimiter(caller, feeds, self.outbox, self.spending, self.lease.id, cache)
        self.feeds = feeds
        self.max_stale = max_stale
        self._caller = caller
        self._starting = AdaptiveSemaphore()
        self._starts_under_way = 0
        feeds.on_status += self.lease.heard, self.reporter.heard

    async def begin(
        self, feed: Feed, wanted: TurnStart, max_stale: float, after: Turn | None = None
    ) -> Turn:
        """Starts a turn like `wanted`, with a new id. `after` is the run's previous turn."""
        if self.outbox.full and after is None:
            message = f"{CAPACITY:,} turns are waiting to be recorded, so no more can start"
            raise Unavailable("unavailable", message)
        self.lease.hold(feed.latest.id, wanted.lease)
        feed.used_at = monotonic()
        if feed.starting and self._caller.reachable:
            await asyncio.wait([feed.starting], timeout=_START_WAIT_IN_OUTAGE)
        known_diversion = feed.handle.diverted_by
        start, done = await self._start(feed, wanted) or self._stale(feed, wanted, max_stale)
        handle = compact(done.handle)
        try:
            definition = await self.feeds.definition(handle.definition)
        except BaseException:
            self._withdraw(handle.id, start)
            raise
        turn = Turn(start, handle, definition, after.budget if after else None)
        self.spending.watch(turn)
        turn.known_diversion = known_diversion
        if not start.stale and self.limiter.learn(done) and after is None:
            turn.had_room_under = done.spend_limits
        self.lease.add(turn, start, now())
        return turn

    def end(self, turn: Turn, outcome: Ending) -> asyncio.Future[None]:
        """Queues the turn's end. The future resolves once that is recorded."""
        self.lease.remove(turn)
        end = turn.ending(outcome)
        self.spending.forget(turn)
        return self.outbox.send(turn.handle.id, end)

    async def close(self, timeout: float) -> None:
        if self.outbox.flowing:
            await self.reporter.send()
        await self.limiter.close()
        await self.outbox.close(timeout)
        await self.lease.release()
        gc_threshold.adjust(self.lease.id, 0)

    async def _start(self, feed: Feed, wanted: TurnStart) -> tuple[TurnStart, LoopDone] | None:
        """Has the service record the start. Returns None if the turn must be stale."""
        if feed.starting:
            return None
        caller = self._caller
        began, grace_until = monotonic(), None if caller.reachable else 0.0
        asked_at, second_chance = began, True

        async def attempt() -> tuple[TurnStart, LoopDone]:
            nonlocal asked_at
            queued = self._starting.locked()
            await self._starting.acquire()
            try:
                asked_at = monotonic()
                if queued and not caller.reachable:
                    raise Unavailable("unavailable", "loopsteer cannot be reached")
                started = await self._start_once(feed, wanted)
            except BaseException:
                self._starting.release()
                raise
            self._starting.answered(monotonic() - asked_at)
            return started

        def go_stale(error: LoopsteerError) -> bool:
            nonlocal grace_until, second_chance
            if not isinstance(error, UNANSWERED) or caller.link.closed.is_set():
                return True
            if grace_until is None or (
                error.kind == "overloaded" and monotonic() - began < caller.timeout
            ):
                grace_until = monotonic() + _GRACE
            if monotonic() < grace_until:
                return False
            # If the service has answered meanwhile, try once more. Our lease may have told it that
            # we have no stale turn, and starting one now would make that untrue.
            again, second_chance = second_chance and caller.answered_at > asked_at, False
            return not again

        self._starts_under_way += 1
        gc_threshold.adjust(self.lease.id, self.lease.open_turns + self._starts_under_way)
        try:
            return await retry(attempt, LoopsteerError, go_stale)
        except LoopsteerError as error:
            if error.kind == "durable_append_failed":
                self.outbox.refused(error)
            elif not isinstance(error, UNANSWERED) or caller.link.closed.is_set():
                raise
        finally:
            self._starts_under_way -= 1
        return None

    async def _start_once(self, feed: Feed, wanted: TurnStart) -> tuple[TurnStart, LoopDone]:
        caller, asked_at, held = self._caller, monotonic(), feed.handle
        if feed.lost:
            raise feed.loss
        deadline = now() + timedelta(seconds=caller.timeout)
        start = replace(wanted, turn=new_turn_id(), deadline=deadline)
        wait = FULL_WAIT if caller.reachable else _START_WAIT_IN_OUTAGE
        try:
            done = await caller.attempt(held.id, start, LoopDone, wait)
        except (OutcomeUnknown, asyncio.CancelledError):
            # Withdraw this id and never resend it: the attempt may still land, on another version.
            self._withdraw(held.id, start)
            raise
        if contradicts(done.handle, held):
            self._withdraw(held.id, start)
            self.feeds.lose(feed)
            raise feed.loss
        feed.confirm(done.handle, asked_at)
        return start, done

    def _withdraw(self, loop: str, start: TurnStart) -> None:
        self.outbox.send(loop, TurnEnd(turn=start.turn, outcome="withdrawn"))

    def _stale(self, feed: Feed, wanted: TurnStart, max_stale: float) -> tuple[TurnStart, LoopDone]:
        """Starts a turn from the last known Handle, and makes up the service's reply."""
        handle, age = feed.handle, monotonic() - feed.confirmed_at
        require_running(handle.id, handle.status)
        if age >= max_stale:
            raise Unavailable(
                "unavailable",
                f"loopsteer cannot be reached, and the Handle of {handle.id} is {age:.0f} s old, "
                f"past max_stale ({max_stale:g} s)",
            )
        handle = self.limiter.in_outage(handle, checks_requests=wanted.reached is not None)
        handle.on_fallback(wanted.fallback)
        offline: dict[str, Any] = (
            {} if handle.version else {"definition": handle.definition, "mode": handle.mode}
        )
        stale = Stale(
            version=handle.version, started_at=now(), diverted_by=handle.diverted_by, **offline
        )
        return replace(wanted, turn=new_turn_id(), stale=stale), LoopDone(
            changed=True, handle=handle
        )
