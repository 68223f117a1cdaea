"""Puts each loop that has changed where it belongs: on a shelf, or in a group of awake loops."""

import asyncio
from contextlib import suppress
from math import inf

from ...domain.loop import Loop
from ...events.errors import ChangeError
from ...projections.live.groups import Groups
from ...projections.live.replayed import Replayed
from ..jetstream.clock import now
from .ticks import until_the_next_tick, yielding
from .view_reader import ViewReader

_AT_ONCE = 40  # loops, between two pauses for commands
_LOOK_AGAIN = 60.0  # seconds, at a stopped loop whose lapsed turn may yet end


class Shelver(ViewReader):
    async def run(self) -> None:
        """Runs from the start, so that a long journal is never all in memory as objects."""
        await self.turns.tail.begun.wait()
        while True:
            await asyncio.sleep(until_the_next_tick())
            await (self.settle() if self._is_starting else self.grouped())

    async def settle(self) -> None:
        """Puts each loop where it belongs. A scan of the awake loops then misses none."""
        journal, turns, moment = self.journal, self.turns, now().timestamp()
        on_trial = {name for failover in journal.failovers.now.active for name in failover.but}
        unsettled = turns.resting.unsettled
        unsettled |= turns.resting.due(moment) | (on_trial ^ journal.groups.on_trial)
        journal.groups.on_trial, starting = on_trial, self._is_starting
        for changed in (journal.changed, turns.book.changed):
            unsettled |= changed
            if journal.sweep_news.causes and not starting:  # the first count looks at every loop
                journal.sweep_news.changed |= changed
            changed.clear()
        while True:
            for _ in range(len(unsettled) if starting else min(len(unsettled), _AT_ONCE)):
                self._settle(unsettled.pop(), moment)
            if not unsettled:
                unsettled.clear()  # which gives its memory back
                return
            await asyncio.sleep(0)

    async def grouped(self) -> Groups:
        """Settles, and does the slow part too: unpacks a snapshot's loops, and reads records."""
        await self.settle()
        journal = self.journal
        async for name in yielding([*journal.groups.unfinished]):
            if name in journal.groups.unfinished and (loop := journal.replayed.awake_loop(name)):
                for turn in self.turns.book.unended(name):
                    with suppress(ChangeError):  # it pins no version, or the journal has lost it
                        await journal.past.loop_at(loop, turn.latest.version)
                self._settle(name, now().timestamp())
        return journal.groups

    @property
    def _is_starting(self) -> bool:
        return min(self.journal.tail.fresh_at, self.turns.tail.fresh_at) == -inf

    def _settle(self, name: str, moment: float) -> None:
        journal, resting = self.journal, self.turns.resting
        held = journal.replayed
        if (packed := held.shelved(name)) and not resting.is_woken(name, packed.basis.idle, moment):
            self._forget(name)
        elif (loop := held.wake(name)) is None or loop.latest.aggregate in journal.corrupt:
            journal.groups.remove(name)
        elif (due := self._due(loop, moment)) and due <= moment:
            loop.turned_at = resting.active_at(loop)
            held.shelve(loop)
            self._forget(name)
        else:
            journal.groups.put(loop, self.turns.book.unended(name), journal.past.at_hand)
            if due:
                resting.watch(name, due)

    def _due(self, loop: Replayed[Loop], moment: float) -> float | None:
        """The earliest time at which the loop can go on a shelf. None if that takes a record."""
        if loop.aggregate.status == "stopped":
            return moment + _LOOK_AGAIN if self.turns.book.unended(loop.latest.subject) else moment
        idle = loop.aggregate.basis.idle
        return idle and (self.turns.resting.rests_at(loop) or moment + idle)

    def _forget(self, name: str) -> None:
        self.journal.groups.remove(name)
        self.turns.resting.forget(name)
        self.turns.recent_use.forget(name)
