"""Keeps a comparison for each canary. With no canary, a turn costs one lookup."""

import asyncio
from contextlib import aclosing
from datetime import timedelta
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from ...domain.guard import waits_for
from ...events.errors import ChangeError
from ...events.guard import Comparison
from ...events.record import Record
from ...events.score import Scored
from ...events.turn import TurnEnded
from ...projections.live.canary import Canary
from ..jetstream.clock import now
from ..jetstream.stream import TRANSIENT, WAIT
from ..telemetry.logs import log
from .journal_view import JournalView
from .turns_view import TurnsView

_READ_WAIT = 1.5  # seconds that a query waits for the earlier turns
_CLOCKS_DIFFER = timedelta(seconds=5)  # those of the two streams' leaders


class Canaries:
    """A replica takes a comparison from a snapshot, or reads the turns since its share was set."""

    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self._journal, self._turns = journal, turns
        self._running: dict[str, Canary] = {}  # by definition
        self._reading: dict[Canary, asyncio.Task[None]] = {}
        turns.on_result = self._add
        turns.in_snapshots.append(self)

    def comparisons(self) -> dict[str, Comparison]:
        """By definition, as far as this replica has read."""
        self._follow_the_journal()
        return {name: self._compared(canary) for name, canary in self._running.items()}

    async def comparison(self, definition: str) -> Comparison | None:
        """Includes every turn and score that was acknowledged before the call."""
        self._follow_the_journal()
        if (canary := self._running.get(definition)) is None:
            return None
        await self._turns.tail.caught_up()
        if reading := self._reading.get(canary):
            await asyncio.wait([reading], timeout=_READ_WAIT)
        return self._compared(canary)

    def close(self) -> None:
        for reading in self._reading.values():
            reading.cancel()

    def save(self) -> bytes:
        whole = (canary for canary in self._running.values() if canary not in self._reading)
        return msgpack.encode({canary.rollout.cause.id: canary.save() for canary in whole})

    def load(self, saved: bytes) -> None:
        fleet, by_share = self._journal.fleet, msgpack.decode(saved, type=dict[str, bytes])
        for name, rollout in fleet.rollouts.items():
            if sums := by_share.get(rollout.cause.id):
                self._running[name] = Canary(rollout, fleet.revisions(name))
                self._running[name].load(sums)

    def _compared(self, canary: Canary) -> Comparison:
        found = canary.comparison
        complete = canary not in self._reading
        return replace(found, complete=complete, waits_for=waits_for(found, now()))

    def _follow_the_journal(self) -> None:
        """Begins a comparison for each share that is new, and drops those that are over."""
        fleet, corrupt = self._journal.fleet, self._journal.corrupt
        known, new, self._running = self._running, [], {}
        for name in fleet.rollouts:
            is_sound = f"definition.{name}" not in corrupt and f"rollout.{name}" not in corrupt
            if is_sound and (rollout := fleet.rollout(name)) and rollout.is_canary:
                if name not in known or known[name].rollout is not rollout:
                    new.append(Canary(rollout, fleet.revisions(name)))
                    known[name] = new[-1]
                self._running[name] = known[name]
        if new:
            reading = asyncio.create_task(self._catch_up(new, self._turns.tail.position))
            self._reading |= dict.fromkeys(new, reading)

    async def _catch_up(self, canaries: list[Canary], until: int) -> None:
        while True:
            try:
                await self._read(canaries, until)
                break
            except (*TRANSIENT, ChangeError) as error:
                log.warning("cannot read a canary's turns yet", detail=str(error))
                await asyncio.sleep(WAIT)
        for canary in canaries:
            del self._reading[canary]

    async def _read(self, canaries: list[Canary], until: int) -> None:
        since = min(canary.since for canary in canaries) - _CLOCKS_DIFFER
        async with aclosing(self._turns.since(since, until)) as records:
            async for position, record in records:
                if {*canaries}.isdisjoint(self._running.values()):
                    return
                self._add(position, record, canaries)

    def _add(self, position: int, record: Record[Any], only: list[Canary] | None = None) -> None:
        event = record.data
        on = event.definition if isinstance(event, TurnEnded | Scored) else None
        if on and (canary := self._running.get(on.name)) and (only is None or canary in only):
            if isinstance(event, Scored):
                canary.add_scores(record.subject, position, event)
            else:
                canary.add_turn(record.subject, event)
