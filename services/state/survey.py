"""Finds the loops that some overrides or rollouts treat alike, so that one can stand for all."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from itertools import starmap
from typing import NamedTuple

from ...domain.loop import Loop
from ...domain.sorting import Labels, Selecting, Sorter
from ...projections.live.groups import TurnGroup
from ...projections.live.packing import OfOneShape, unpack
from .shelver import Shelver
from .ticks import in_parts, yielding
from .view_reader import ViewReader


class Alike(NamedTuple):
    loop: Loop
    names: list[str]
    older_turns: Sequence[TurnGroup]  # that each of them has, under other overrides than now


class Survey(ViewReader):
    async def awake(self, selecting: Iterable[Selecting]) -> list[Alike]:
        sorter, found = Sorter(selecting), list[Alike]()
        # Copies, since loops move from group to group while this pauses.
        groups = [
            (group.example, copy(group.labels), _older(group.example, group.turns.values()))
            for group in await Shelver(self.journal, self.turns).grouped()
        ]
        async for example, loops, older in yielding(groups):
            found += await _alike(sorter, example, loops, loops.__getitem__, older)
        return found

    async def resting(self, selecting: Iterable[Selecting]) -> tuple[list[Alike], int]:
        """Of very many, it takes a sample. The number says how many loops each one stands for."""
        stands_for, sample = self.journal.replayed.resting.sample()
        sorter, found = Sorter(selecting), list[Alike]()
        by_shape = defaultdict[bytes, dict[str, bytes]](dict)
        async for some in yielding(in_parts(sample)):
            for name, shape, own in some:
                by_shape[shape][name] = own
        async for loops in yielding(starmap(OfOneShape, by_shape.items())):
            example = unpack(loops.packed(next(iter(loops.own)))).aggregate
            found += await _alike(sorter, example, loops.own, loops.labels_of, ())
        return found, stands_for


def _older(loop: Loop, turns: Collection[TurnGroup]) -> list[TurnGroup]:
    older = (it for it in turns if it.overrides != loop.setting.overrides)
    return [it._replace(by_loop={**it.by_loop}) for it in older]


async def _alike(
    sorter: Sorter,
    example: Loop,
    loops: Iterable[str],
    labels_of: Callable[[str], Labels],
    older: Sequence[TurnGroup],
) -> Iterable[Alike]:
    found, apart = dict[Hashable, Alike](), [turns.by_loop for turns in older]
    async for some in yielding(in_parts(loops)):
        for key, names in sorter.sort(example.basis.definition.name, some, labels_of, apart):
            if key not in found:
                loop = example.standing_for(names[0], labels_of(names[0]))
                found[key] = Alike(loop, [], [it for it in older if loop.id in it.by_loop])
            found[key].names.extend(names)
    return found.values()
