"""Where a loop stands towards each override and rollout. Reports count these marks."""

from enum import IntEnum, auto
from functools import lru_cache

from ..events.errors import ChangeError
from ..events.loop import Revision
from .effective import not_refused, refusal_of
from .fleet import Fleet
from .loop import Loop
from .sweep import Overrides, has_moved, rollout_name, steps


class Mark(IntEnum):
    MATCHED = auto()
    REFUSED = auto()
    CARRIED = auto()
    MOVING = auto()  # a step is left to take
    APPLIED = auto()
    IN_TURN = auto()  # a turn from before its last step is open
    LAPSED = auto()  # such a turn lapsed unheard
    ADOPTED = auto()
    RESTING = auto()  # it is selected, and is left alone until it wakes
    WAKES_ON = auto()  # a rollout will move the resting loop to this revision
    PINNED = auto()  # it stays on a canary that was taken back, as it was given that revision


Marks = frozenset[tuple[str, Mark]]  # each with the name of an override, a rollout or a revision


def awake_marks(
    fleet: Fleet, loop: Loop, pinned: tuple[Overrides, ...], lapsed: tuple[Overrides, ...]
) -> Marks:
    """`pinned` and `lapsed` are as for `marks`."""
    if loop.status != "running":  # it has dropped its overrides, so only their end concerns it
        found = marks((), (), (), pinned, lapsed)
        return frozenset(mark for mark in found if mark[0] not in fleet.overrides)
    selecting = fleet.selecting(loop.id, loop.basis.definition, loop.basis.labels)
    try:
        due = not_refused(loop.menu(fleet), selecting)
    except ChangeError:  # its revision is corrupt
        due = ()
    found = marks(selecting, due, fleet.to_sweep(loop.setting.overrides), pinned, lapsed)
    return found | rollout_marks(fleet, loop) if fleet.rollouts else found


def resting_marks(fleet: Fleet, loop: Loop) -> Marks:
    """No sweep moves a resting loop, so these say what it will get on waking."""
    old = loop.basis.definition
    found = [(it.name, Mark.RESTING) for it in fleet.selecting(loop.id, old, loop.basis.labels)]
    if (revision := loop.next_revision(fleet)) and not loop.rollout_refusal(fleet):
        new = Revision(name=old.name, revision=revision)
        found += [(str(old), Mark.RESTING), (str(new), Mark.WAKES_ON)]
        found.append((rollout_name(old.name), Mark.RESTING))
    return frozenset(found) | _pinned(fleet, loop)


def rollout_marks(fleet: Fleet, loop: Loop) -> Marks:
    basis, found = loop.basis, []
    rollout = fleet.rollouts.get(basis.definition.name)
    if rollout and rollout.leads(basis.definition.revision, basis.explicit):
        if behind := loop.next_revision(fleet):
            found.append(Mark.REFUSED if loop.rollout_refusal(fleet) else Mark.MOVING)
        if rollout.is_for(loop.id, basis.labels):
            found += [Mark.MATCHED] if behind else [Mark.MATCHED, Mark.APPLIED]
    name = rollout_name(basis.definition.name)
    return frozenset((name, mark) for mark in found) | _pinned(fleet, loop)


def _pinned(fleet: Fleet, loop: Loop) -> Marks:
    on, rollout = loop.basis.definition, fleet.rollouts.get(loop.basis.definition.name)
    if rollout is None or rollout.taken_back != on.revision:
        return frozenset()
    stays = not rollout.leads(on.revision, loop.basis.explicit)
    return frozenset([(rollout_name(on.name), Mark.PINNED)] if stays else ())


def refusal(fleet: Fleet, loop: Loop, name: str) -> ChangeError | None:
    """Why a loop has the mark REFUSED under this override's or rollout's name."""
    if name in fleet.overrides:
        return refusal_of(loop.menu(fleet), fleet.overrides[name].carried)
    is_due = name == rollout_name(loop.basis.definition.name) and loop.next_revision(fleet)
    return loop.rollout_refusal(fleet) if is_due else None


@lru_cache(maxsize=4096)  # so that the many loops in one state share one set, which saves memory
def marks(
    selecting: Overrides,
    due: Overrides,
    carried: Overrides,
    pinned: tuple[Overrides, ...],
    lapsed: tuple[Overrides, ...] = (),
) -> Marks:
    """A running loop's marks for overrides. `selecting` includes those that the loop refuses.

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
