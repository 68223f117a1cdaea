"""Shelves the loops that rest or are stopped, and takes out those that a turn has woken."""

import asyncio
from math import inf

from ...domain.loop import Loop
from ...projections.live.replayed import Replayed
from ..jetstream.clock import now
from .ticks import until_the_next_tick
from .view_reader import ViewReader

_AT_ONCE = 40  # loops, between two pauses for commands
_LOOK_AGAIN = 60.0  # seconds, at a stopped loop whose lapsed turn may yet end


class Shelver(ViewReader):
    async def run(self) -> None:
        """Runs from the start, so that a long journal is never all in memory as objects."""
        await self.turns.tail.begun.wait()
        while True:
            await asyncio.sleep(until_the_next_tick())
            await self.settle()

    async def settle(self) -> None:
        """Puts each loop where it belongs. A scan of the awake loops then misses none."""
        journal, turns, moment = self.journal, self.turns, now().timestamp()
        unsettled = turns.resting.unsettled
        unsettled |= journal.changed | turns.resting.due(moment)
        journal.changed.clear()
        if starting := min(journal.tail.fresh_at, turns.tail.fresh_at) == -inf:
            # The first count of progress looks at every awake loop anyway.
            journal.sweep_news.changed.clear()
            turns.book.changed.clear()
        while True:
            for _ in range(len(unsettled) if starting else min(len(unsettled), _AT_ONCE)):
                self._settle(unsettled.pop(), moment)
            if not unsettled:
                unsettled.clear()  # which gives its memory back
                return
            await asyncio.sleep(0)

    def _settle(self, name: str, moment: float) -> None:
        held, resting = self.journal.replayed, self.turns.resting
        if (packed := held.shelved(name)) and not resting.is_woken(name, packed.basis.idle, moment):
            self._forget(name)
        elif (loop := held.wake(name)) and (due := self._due(loop, moment)):
            if due > moment:
                resting.watch(name, due)
            else:
                loop.turned_at = resting.active_at(loop)
                held.shelve(loop)
                self._forget(name)

    def _due(self, loop: Replayed[Loop], moment: float) -> float | None:
        """The earliest time at which the loop can go on a shelf. None if that takes a record."""
        if loop.latest.aggregate in self.journal.corrupt:
            return None
        if loop.aggregate.status == "stopped":
            return moment + _LOOK_AGAIN if self.turns.book.unended(loop.latest.subject) else moment
        idle = loop.aggregate.basis.idle
        return idle and (self.turns.resting.rests_at(loop) or moment + idle)

    def _forget(self, name: str) -> None:
        self.turns.resting.forget(name)
        self.turns.recent_use.forget(name)
