"""Runs a turn's side of the protocol: pin, renew, obey an interrupt, end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from time import monotonic
from uuid import uuid4

from ...events.commands import Stale, TurnEnd, TurnRenew, TurnStart
from ...events.errors import LoopsteerError, OutcomeUnknown, Unavailable
from ...events.loop import Handle, require_running
from ...events.replies import LoopDone, TurnRenewal
from ...events.value import now
from ...transport.retry import retry
from ..caller import UNANSWERED, Caller
from ..records.feed import Feed, contradicts
from ..records.feeds import Feeds
from .block import Block
from .outbox import CAPACITY, Outbox
from .turn import Turn

_START_WAIT = 6.0  # longer than the service takes to give up
_START_WAIT_IN_OUTAGE = 1.0
_GRACE = 1.0  # for a reconnect or a replica's restart, before a turn goes stale
_END_WAIT = 2.0


class TurnKeeper:
    def __init__(self, caller: Caller, feeds: Feeds, max_stale: float) -> None:
        self.outbox = Outbox(caller)
        self._caller = caller
        self._feeds = feeds
        self._max_stale = max_stale

    @asynccontextmanager
    async def turn(
        self, feed: Feed, lease: float, trace_id: str | None, max_stale: float | None
    ) -> AsyncIterator[Turn]:
        block = Block()
        feed.listeners.add(block.listen)  # before the start: an interrupt can overtake its reply
        try:
            limit = self._max_stale if max_stale is None else max_stale
            name, handle, stale = await self._start(feed, lease, trace_id, limit)
            renewing = asyncio.create_task(self._renew(handle.id, name, lease, block))
            ending = TurnEnd(turn=name, outcome="withdrawn")
            try:
                turn = Turn(
                    name, handle, await self._feeds.definition(handle.definition), stale=stale
                )
                try:
                    async with block.running(name):
                        yield turn
                finally:
                    ending = turn.ending(block.outcome)
            finally:
                renewing.cancel()
                recorded = self.outbox.send(handle.id, ending)
                if self.outbox.flowing:
                    await asyncio.wait([recorded], timeout=_END_WAIT)
        finally:
            feed.listeners.discard(block.listen)

    async def _start(
        self, feed: Feed, lease: float, trace_id: str | None, max_stale: float
    ) -> tuple[str, Handle, bool]:
        caller = self._caller
        if self.outbox.full:
            message = f"{CAPACITY:,} turns are waiting to be recorded, so no more can start"
            raise Unavailable("unavailable", message)
        began, grace_until = monotonic(), None if caller.reachable else 0.0

        def go_stale(error: LoopsteerError) -> bool:
            nonlocal grace_until
            if not isinstance(error, UNANSWERED) or caller.link.closed.is_set():
                return True
            if grace_until is None or (
                error.kind == "overloaded" and monotonic() - began < caller.timeout
            ):
                grace_until = monotonic() + _GRACE
            return monotonic() >= grace_until

        try:
            return await retry(
                partial(self._start_fresh, feed, lease, trace_id), LoopsteerError, go_stale
            )
        except LoopsteerError as error:
            if error.kind == "durable_append_failed":
                self.outbox.refused(error)
            elif not isinstance(error, UNANSWERED) or caller.link.closed.is_set():
                raise
        return self._start_stale(feed, lease, trace_id, max_stale), feed.handle, True

    async def _start_fresh(
        self, feed: Feed, lease: float, trace_id: str | None
    ) -> tuple[str, Handle, bool]:
        caller, asked_at, held = self._caller, monotonic(), feed.handle
        if feed.lost:
            raise feed.loss
        deadline = now() + timedelta(seconds=caller.timeout)
        start = TurnStart(turn=uuid4().hex, lease=lease, trace_id=trace_id, deadline=deadline)
        wait = _START_WAIT if caller.reachable else _START_WAIT_IN_OUTAGE
        try:
            handle = (await caller.attempt(held.id, start, LoopDone, wait)).handle
        except (OutcomeUnknown, asyncio.CancelledError):
            # Never resent: the first attempt may still be at work, and pin another version.
            self.outbox.send(held.id, TurnEnd(turn=start.turn, outcome="withdrawn"))
            raise
        if contradicts(handle, held):
            self.outbox.send(held.id, TurnEnd(turn=start.turn, outcome="withdrawn"))
            self._feeds.lose(feed)
            raise feed.loss
        feed.confirm(handle, asked_at)
        return start.turn, handle, False

    def _start_stale(self, feed: Feed, lease: float, trace_id: str | None, max_stale: float) -> str:
        handle, age = feed.handle, monotonic() - feed.confirmed_at
        require_running(handle.id, handle.status)
        if age >= max_stale:
            raise Unavailable(
                "unavailable",
                f"loopsteer cannot be reached, and the Handle of {handle.id} is {age:.0f} s old, "
                f"past max_stale ({max_stale:g} s)",
            )
        stale = Stale(version=handle.version, started_at=now())
        start = TurnStart(turn=uuid4().hex, lease=lease, trace_id=trace_id, stale=stale)
        self.outbox.send(handle.id, start)
        return start.turn

    async def _renew(self, loop: str, name: str, lease: float, block: Block) -> None:
        pause = lease / 3
        while True:
            await asyncio.sleep(pause)
            pause = min(lease / 10, 1.0)  # unless it works
            with suppress(LoopsteerError):
                wait = min(lease / 3, _START_WAIT)
                reply = await self._caller.attempt(loop, TurnRenew(turn=name), TurnRenewal, wait)
                if reply.interrupted:
                    block.interrupt([name])
                pause = lease / 3
