"""The client's one lease, which keeps all of its turns open at the service."""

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
class _OpenTurn:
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
        self._loop = ""  # any loop of ours, for a subject that our role allows
        self._seconds = DEFAULT_LEASE
        self._lease_times: Counter[float] = (
            Counter()
        )  # the open turns' lease times; the shortest wins
        self._turns: dict[str, _OpenTurn] = {}
        self._complete_at: datetime | None = None  # every turn begun by then is recorded
        self._checked_in: datetime | None = None  # the last `_complete_at` that the service got
        self._checking_in: asyncio.Task[None] | None = None
        self._known = False  # whether the service may have a record of this lease

    @property
    def open_turns(self) -> int:
        return len(self._turns)

    def hold(self, loop: str, seconds: float | None = None) -> None:
        """Starts renewing the lease, so that the service waits for this client after an outage."""
        self._loop = loop
        if seconds is not None:
            self._known, self._seconds = True, min([seconds, *self._lease_times])
        self._heartbeat.within(self._seconds / 3)

    def add(self, turn: Turn, start: TurnStart, began: datetime) -> None:
        self._turns[turn.id] = open_turn = _OpenTurn(turn, start, began, monotonic())
        self._lease_times[start.lease] += 1
        self.hold(turn.handle.id, start.lease)
        if start.stale:
            self._register(open_turn)

    def remove(self, turn: Turn) -> None:
        seconds = self._turns.pop(turn.id).start.lease
        self._lease_times[seconds] -= 1
        if not self._lease_times[seconds]:
            del self._lease_times[seconds]
            self._seconds = min(self._lease_times, default=seconds)

    def heard(self, status: VersionsReply) -> None:
        """Renews the lease after an outage of the service, once our stale turns are recorded."""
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
                self._loop, self._known = "", False  # our role may not run turns
            else:
                self._heartbeat.within(min(seconds / 10, 1.0))
            return
        self._checked_in = renewal.complete_at
        self._heartbeat.within(self._seconds / 3 - (monotonic() - asked_at))
        call_on(self._event_loop, lambda: self._register_missing(reply, asked_at))

    def _register_missing(self, reply: LeaseRenewal, asked_at: float) -> None:
        """Records anew each turn that is open here, but that the service counts as lapsed."""
        named = [self._turns[turn] for turn in reply.lapsed_turns if turn in self._turns]
        if not named and reply.open_turns < len(self._turns):
            # The service forgets a lapsed turn after an hour, and then cannot name it.
            expected = [
                open_turn
                for open_turn in self._turns.values()
                if _should_be_open(open_turn, asked_at)
            ]
            named = expected if reply.open_turns < len(expected) else []
        for open_turn in named:
            open_turn.turn.stale = True
            if _should_be_open(open_turn, asked_at):
                self._register(open_turn)

    def _register(self, open_turn: _OpenTurn) -> None:
        """Queues the turn's start as a stale one."""
        version, by = open_turn.turn.version, open_turn.turn.handle.diverted_by
        stale = open_turn.start.stale or Stale(
            version=version, started_at=open_turn.began, diverted_by=by
        )
        start = replace(open_turn.start, stale=stale, deadline=None, if_version=None)

        def recorded(_: object) -> None:
            refused = (open_turn.turn.handle.id, open_turn.turn.id) in self._outbox.unrecorded
            open_turn.recorded_at = inf if refused else monotonic()

        open_turn.recorded_at = inf
        self._outbox.send(open_turn.turn.handle.id, start).add_done_callback(recorded)


def _should_be_open(open_turn: _OpenTurn, asked_at: float) -> bool:
    """Whether the service should list the turn as open. An interrupted one is meant to lapse."""
    return open_turn.recorded_at < asked_at and not open_turn.turn.interrupted
