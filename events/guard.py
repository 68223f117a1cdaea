"""A definition's guard, and the comparison of a canary with the other loops that it goes by."""

from collections.abc import Mapping
from typing import Literal

from .limits import check_finite
from .model import Integer
from .value import EMPTY, Instant, Value, freeze

GUARD = "loopsteer:guard"  # the actor of the guard's records

FAILURES, COST, SECONDS = "failures", "cost", "seconds"
SCORE = "score:"  # before a score's name, as a measure
RELATIVE = COST, SECONDS  # the measures whose allowance is a share of the old mean

Verdict = Literal["better", "worse", "no clear difference", "too early"]


class Guard(Value, frozen=True, kw_only=True):
    """How a canary of a revision widens, and how much worse than the other loops it may be."""

    steps: tuple[float, ...] = ()  # percent. With none, only a person widens it.
    hold: float = 600.0  # the least seconds on a step
    min_loops: Integer = 30  # with finished turns, on each side, before it widens
    watch: Mapping[str, float] = EMPTY  # an allowance, by measure

    def __post_init__(self) -> None:
        for number in (*self.steps, self.hold, *self.watch.values()):
            check_finite("guard", number)
        freeze(self)


class Side(Value, frozen=True, kw_only=True, omit_defaults=False):
    """The turns of the canary, or those of all other loops."""

    revisions: tuple[int, ...]
    loops: int  # with a turn that counts
    turns: int
    failures: int
    left_out: int  # turns that failed or were diverted for a cause that both sides share


class Measure(Value, frozen=True, kw_only=True, omit_defaults=False):
    """One measure on both sides. In a mean each loop counts once, however many turns it has."""

    name: str
    old: float | None  # None with nothing to measure
    new: float | None
    difference: float | None  # new less old
    interval: tuple[float, float] | None  # of the difference. None with too few loops.
    verdict: Verdict
    allowance: float | None = None  # as `watch` gives it


class Comparison(Value, frozen=True, kw_only=True, omit_defaults=False):
    """A canary beside the other loops, over the turns that began since its share was last set."""

    revision: int
    percent: float
    selector: str | None
    since: Instant
    old: Side
    new: Side
    measures: tuple[Measure, ...]
    uneven: bool  # the loops with turns are clearly not split as `percent` says
    guard: Guard | None  # None if nothing would take the canary back
    complete: bool = True  # false while a replica that has just started reads the earlier turns
    # What keeps the guard from widening: "hold", "min_loops", or the names of measures.
    waits_for: tuple[str, ...] = ()
