"""The client's one lease, which holds all of its turns open."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from math import inf
from time import monotonic
from uuid import uuid4

from msgspec.structs import replace

from ...events.commands import DEFAULT_LEASE, Stale, TurnRenew, TurnStart
from ...events.errors import LoopsteerError
from ...events.replies import LeaseRenewal, VersionsReply
from ..caller import FULL_WAIT, Caller
from ..threads import call_on
from .heartbeat import Heartbeat
from .outbox import Outbox
from .turn import Turn

_RELEASE_WAIT = 1.0


@dataclass(slots=True)
class _Held:
    turn: Turn
    start: TurnStart
    began: datetime
    recorded_at: float


class Lease:
    def __init__(
        self,
        caller: Caller,
        outbox: Outbox,
        connect_again: Callable[[], AbstractAsyncContextManager[Caller]],
    ) -> None:
        self.id = uuid4().hex
        self._caller = caller
        self._outbox = outbox
        self._event_loop = asyncio.get_running_loop()
        self._heartbeat = Heartbeat(connect_again, self._renew)
        self._loop = ""  # for the subject: one of ours, since our role may allow no other
        self._seconds = DEFAULT_LEASE
        self._asked: Counter[float] = Counter()  # the open turns' leases; the shortest counts
        self._turns: dict[str, _Held] = {}
        self._complete_at: datetime | None = None  # every turn begun by then is recorded
        self._checked_in: datetime | None = None  # the last such time that the service was told
        self._checking_in: asyncio.Task[None] | None = None
        self._known = False  # whether the service may have a record of this lease

    @property
    def open_turns(self) -> int:
        return len(self._turns)

    def hold(self, loop: str, seconds: float | None = None) -> None:
        """Starts renewing the lease, so that the service waits for this client after an outage."""
        self._loop = loop
        if seconds is not None:
            self._known, self._seconds = True, min([seconds, *self._asked])
        self._heartbeat.within(self._seconds / 3)

    def add(self, turn: Turn, start: TurnStart, began: datetime) -> None:
        self._turns[turn.id] = held = _Held(turn, start, began, monotonic())
        self._asked[start.lease] += 1
        self.hold(turn.handle.id, start.lease)
        if start.stale:
            self._register(held)

    def remove(self, turn: Turn) -> None:
        seconds = self._turns.pop(turn.id).start.lease
        self._asked[seconds] -= 1
        if not self._asked[seconds]:
            del self._asked[seconds]
            self._seconds = min(self._asked, default=seconds)

    def heard(self, status: VersionsReply) -> None:
        """Checks in if the service has been down, as soon as our stale turns are recorded."""
        if not self._loop or self._outbox.starts_waiting:
            return
        self._complete_at = status.time
        behind = status.up_since and (not self._checked_in or self._checked_in < status.up_since)
        if behind and (self._checking_in is None or self._checking_in.done()):
            self._checking_in = asyncio.create_task(self._renew(self._caller))

    async def release(self) -> None:
        if self._checking_in:
            self._checking_in.cancel()
        await self._heartbeat.stop()
        if self._known and self._outbox.flowing:
            with suppress(LoopsteerError):
                release = TurnRenew(lease_id=self.id, release=True)
                await self._caller.attempt(self._loop, release, LeaseRenewal, _RELEASE_WAIT)

    async def _renew(self, caller: Caller) -> None:
        """Renews the lease once. It runs on the heartbeat's thread, or on the client's."""
        if not self._loop:
            return
        asked_at, seconds, self._known = monotonic(), self._seconds, True
        renewal = TurnRenew(lease_id=self.id, lease=seconds, complete_at=self._complete_at)
        try:
            reply = await caller.attempt(self._loop, renewal, LeaseRenewal, min(seconds, FULL_WAIT))
        except LoopsteerError as error:
            if error.kind == "forbidden" and not self._turns:
                self._loop, self._known = "", False  # its role runs no turns
            else:
                self._heartbeat.within(min(seconds / 10, 1.0))
            return
        self._checked_in = renewal.complete_at
        self._heartbeat.within(self._seconds / 3 - (monotonic() - asked_at))
        call_on(self._event_loop, lambda: self._register_missing(reply, asked_at))

    def _register_missing(self, reply: LeaseRenewal, asked_at: float) -> None:
        named = [self._turns[turn] for turn in reply.lapsed_turns if turn in self._turns]
        if not named and reply.open_turns < len(self._turns):
            # The service forgets a lapsed turn after an hour, and then cannot name it.
            expected = [held for held in self._turns.values() if _should_be_open(held, asked_at)]
            named = expected if reply.open_turns < len(expected) else []
        for held in named:
            held.turn.stale = True
            if _should_be_open(held, asked_at):
                self._register(held)

    def _register(self, held: _Held) -> None:
        version, by = held.turn.version, held.turn.handle.diverted_by
        stale = held.start.stale or Stale(version=version, started_at=held.began, diverted_by=by)
        start = replace(held.start, stale=stale, deadline=None, if_version=None)

        def recorded(_: object) -> None:
            refused = (held.turn.handle.id, held.turn.id) in self._outbox.unrecorded
            held.recorded_at = inf if refused else monotonic()

        held.recorded_at = inf
        self._outbox.send(held.turn.handle.id, start).add_done_callback(recorded)


def _should_be_open(held: _Held, asked_at: float) -> bool:
    """Whether the service should list the turn as open. An interrupted one is meant to lapse."""
    return held.recorded_at < asked_at and not held.turn.interrupted
