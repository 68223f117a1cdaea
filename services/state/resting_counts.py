"""Counts the shelved loops that overrides and rollouts will reach, with nothing kept for each."""

import asyncio
from collections import Counter, defaultdict

from ...domain.fleet import Fleet
from ...domain.marks import Mark, Marks, resting_marks
from ...projections.live.packing import Packed, unpack
from ...projections.live.shelf import PAST_ALL, Shelf
from ...projections.live.tally import Tally

_AT_ONCE = 250  # loops, between two pauses for commands


class RestingCounts:
    """Adds its counts to a tally. They hold for the fleet as it was at `begin`."""

    def __init__(self, shelf: Shelf, fleet: Fleet, tally: Tally) -> None:
        self._shelf, self._fleet, self._tally = shelf, fleet, tally
        self._counts = Counter[tuple[str, Mark]]()
        self._known: dict[object, Marks] = {}
        self._until = ""  # the last loop that is counted

    def begin(self) -> None:
        """Takes the counts back, for `finish` to make anew."""
        self._tally.counts.subtract(self._counts)
        self._counts.clear()
        self._known.clear()
        self._tally.pinned_on_shelf.clear()
        self._until = ""

    async def finish(self) -> None:
        while self._until != PAST_ALL:
            loops = self._shelf.after(self._until, _AT_ONCE) if self._matters else []
            alike = defaultdict[Marks, list[str]](list)
            for loop in loops:
                alike[self._marks_of(loop)].append(loop.name)
            for marks, names in alike.items():
                self._add(marks, names, 1)
            self._until = loops[-1].name if len(loops) == _AT_ONCE else PAST_ALL
            await asyncio.sleep(0)

    def moved(self, loop: Packed, change: int) -> None:
        """Takes in that a loop went on the shelf, with 1, or came off it, with -1."""
        if self._matters and loop.name <= self._until:
            self._add(self._marks_of(loop), [loop.name], change)

    @property
    def _matters(self) -> bool:
        return bool(self._fleet.overrides or self._fleet.rollouts)

    def _add(self, marks: Marks, loops: list[str], change: int) -> None:
        for mark in marks:
            self._counts[mark] += change * len(loops)
            self._tally.counts[mark] += change * len(loops)
            if mark[1] is Mark.PINNED:
                pinned = self._tally.pinned_on_shelf[mark[0]]
                (pinned.update if change > 0 else pinned.difference_update)(loops)

    def _marks_of(self, loop: Packed) -> Marks:
        """Loops of one shape that are selected alike have the same marks, so one is unpacked."""
        definition, labels = loop.basis.definition, loop.labels
        rollout = self._fleet.rollouts.get(definition.name)
        selecting = [it.name for it in self._fleet.selecting(loop.name, definition, labels)]
        alike = loop.shape, rollout and rollout.is_for(loop.name, labels), *selecting
        if (marks := self._known.get(alike)) is None:
            marks = self._known[alike] = resting_marks(self._fleet, unpack(loop).aggregate)
        return marks
