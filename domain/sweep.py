"""The sweep, which takes each loop step by step to the overrides that it should carry."""

from collections.abc import Iterator
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from ..events.override import CarriedOverride

Overrides = tuple[CarriedOverride, ...]  # oldest first


class Step(NamedTuple):
    override: CarriedOverride
    applies: bool  # else it removes

    def taken(self, carried: Overrides) -> Overrides:
        others = [other for other in carried if other.name != self.override.name]
        return (*others, self.override) if self.applies else tuple(others)


class Mark(IntEnum):
    """Where a loop stands towards one override. A report counts the loops with each mark."""

    MATCHED = auto()
    REFUSED = auto()
    CARRIED = auto()
    MOVING = auto()  # a step is left to take
    APPLIED = auto()
    IN_TURN = auto()  # a turn from before its last step is open
    LAPSED = auto()  # such a turn lapsed unheard
    ADOPTED = auto()
    RESTING = auto()  # it is selected, and is left alone until it wakes


def steps(carried: Overrides, due: Overrides) -> Iterator[Step]:
    """Applying comes first, so that between two failovers a loop never has the failing model."""
    remaining = ((override.effect, override.handover) for override in carried)
    for place, override in enumerate(due):
        # This consumes the iterator, so order counts too.
        if (override.effect, override.handover) not in remaining:
            yield from (Step(later, True) for later in due[place:])
            break
    names = {override.name for override in due}
    yield from (Step(override, False) for override in carried if override.name not in names)


@lru_cache(maxsize=4096)
def next_step(carried: Overrides, due: Overrides) -> Step | None:
    return next(steps(carried, due), None)


@lru_cache(maxsize=4096)
def has_moved(name: str, then: Overrides, now: Overrides) -> bool:
    """Whether an override has come, gone, changed or been put on top of another meanwhile."""

    def place(overrides: Overrides) -> tuple[object, set[str], set[str]]:
        names = [override.name for override in overrides]
        if name not in names:
            return None, set(), set()
        at = names.index(name)
        return overrides[at].effect, set(names[:at]), set(names[at + 1 :])

    (old, _, was_above), (new, is_below, _) = place(then), place(now)
    return old != new or not was_above.isdisjoint(is_below)


@lru_cache(maxsize=4096)  # most loops stand alike
def marks(
    selecting: Overrides,
    due: Overrides,
    carried: Overrides,
    pinned: tuple[Overrides, ...],
    lapsed: tuple[Overrides, ...] = (),
) -> frozenset[tuple[str, Mark]]:
    """`selecting` includes those that the loop refuses.

    `pinned` are the overrides of its open turns, and `lapsed` those of its lapsed ones.
    """
    matched, takes, has = ({o.name for o in overrides} for overrides in (selecting, due, carried))
    moving = {step.override.name for step in steps(carried, due)}

    def moved_since(turns: tuple[Overrides, ...]) -> set[str]:
        return {
            name
            for then in turns
            for name in has.union(override.name for override in then)
            if has_moved(name, then, carried)
        }

    in_turn = moved_since(pinned)
    named = {
        Mark.MATCHED: matched,
        Mark.REFUSED: matched - takes,
        Mark.CARRIED: has,
        Mark.MOVING: moving,
        Mark.APPLIED: takes - moving,
        Mark.IN_TURN: in_turn,
        Mark.LAPSED: moved_since(lapsed),
        Mark.ADOPTED: takes - moving - in_turn,
    }
    return frozenset((name, mark) for mark, names in named.items() for name in names)


def rollout_name(definition: str) -> str:
    """What a rollout is counted under, beside the overrides."""
    return f"@{definition}"
