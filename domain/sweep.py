"""The sweep, which takes each loop step by step to the overrides that it should carry."""

from collections.abc import Iterator
from typing import NamedTuple

from ..events.loop import Handle, OverrideApplied, OverrideRemoved, Setting
from ..events.override import CarriedOverride

Overrides = tuple[CarriedOverride, ...]  # oldest first


class Step(NamedTuple):
    override: CarriedOverride
    applies: bool  # else it removes

    def taken(self, carried: Overrides) -> Overrides:
        others = [other for other in carried if other.name != self.override.name]
        return (*others, self.override) if self.applies else tuple(others)


def steps(carried: Overrides, due: Overrides) -> Iterator[Step]:
    """Yields the steps left. Applying comes before removing, so no loop falls back in between."""
    remaining = ((override.effect, override.handover) for override in carried)
    for place, override in enumerate(due):
        # `in` consumes the iterator, so this also checks the order.
        if (override.effect, override.handover) not in remaining:
            yield from (Step(later, True) for later in due[place:])
            break
    names = {override.name for override in due}
    yield from (Step(override, False) for override in carried if override.name not in names)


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


def outdated_by(override: str, pinned: Handle, moved: Handle, event: Setting) -> bool:
    """Whether this override, and no later change, outdated a turn that runs on `pinned`.

    `event` is the first in which the override `has_moved`, and `moved` is the Handle after it.
    """
    if override not in moved.overrides and not isinstance(event, OverrideRemoved):
        return False  # the loop left the override, by a stop or by new labels
    return not moved.runs_like(pinned)


def has_just_outdated(override: str, pinned: Setting, latest: Setting) -> bool:
    """Whether a loop's latest event is this override's, and has it decide a part differently.

    The override's earlier terms may have changed nothing, which is all that `outdated_by` sees.
    """
    parts = [part for part, name in latest.overridden.items() if name == override]
    differs = any(getattr(pinned, part) != getattr(latest, part) for part in parts)
    return differs and isinstance(latest, OverrideApplied) and latest.override == override


def rollout_name(definition: str) -> str:
    """The name that a rollout is counted under, beside the overrides."""
    return f"@{definition}"
