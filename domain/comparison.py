"""Compares a canary with the other loops: which turns count, and the verdict on each measure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from ..events.definition import BoundDefinition
from ..events.guard import (
    COST,
    FAILURES,
    RELATIVE,
    SCORE,
    SECONDS,
    Comparison,
    Guard,
    Measure,
    Side,
    Verdict,
)
from ..events.model import Model
from ..events.rollout import Share
from ..events.turn import TurnEnded
from .intervals import Sample, is_uneven, margin

_ENOUGH_LOOPS = 10  # on each side, to say "no clear difference" in place of "too early"
# Ignore smaller differences: a client's first turn on a revision waits to fetch it.
NEGLIGIBLE = {SECONDS: 0.02}


@dataclass
class Group:
    """The sums of the turns on one side of a comparison."""

    revisions: set[int] = field(default_factory=set)
    failures: int = 0
    left_out: int = 0
    samples: defaultdict[str, Sample] = field(default_factory=lambda: defaultdict(Sample))

    @property
    def side(self) -> Side:
        counted = self.samples[FAILURES]
        return Side(
            revisions=tuple(sorted(self.revisions)),
            loops=counted.loops,
            turns=counted.values,
            failures=self.failures,
            left_out=self.left_out,
        )


def is_left_out(turn: TurnEnded, own: BoundDefinition, other: BoundDefinition) -> bool:
    """Whether a turn failed or was diverted for a cause that would hit the other revision too."""
    if turn.stopped_by:
        return not (turn.stopped_by.each_loop or turn.stopped_by.unpriced)
    if turn.diverted_by and turn.diverted_by.kind == "spend_limit":
        return not turn.diverted_by.each_loop
    model = turn.in_place_of or (turn.failure and turn.failure.is_providers and turn.model)
    return bool(model and _both_use(model, own, other))


def measures_of(turn: TurnEnded) -> dict[str, float]:
    """A turn's value for each measure. One that needed another model counts as a failure."""
    failed = bool(turn.outcome == "failed" or turn.in_place_of or turn.stopped_by)
    seconds = max((turn.ended_at - turn.started_at).total_seconds(), 0)
    return {FAILURES: failed, SECONDS: seconds} | ({} if turn.cost is None else {COST: turn.cost})


def compare(
    old: Group, new: Group, revision: int, share: Share, since: datetime, guard: Guard | None
) -> Comparison:
    watch = guard.watch if guard else {}
    enough = min(guard.min_loops, _ENOUGH_LOOPS) if guard else _ENOUGH_LOOPS
    names = dict.fromkeys((FAILURES, COST, SECONDS, *sorted({*watch, *old.samples, *new.samples})))
    others, canary = old.side, new.side
    is_random = share.selector is None and 0 < share.percent / 100 < 1
    return Comparison(
        revision=revision,
        percent=share.percent,
        selector=share.selector,
        since=since,
        old=others,
        new=canary,
        measures=tuple(
            _measure(name, old.samples[name], new.samples[name], watch.get(name), enough)
            for name in names
        ),
        uneven=is_random and is_uneven(canary.loops, others.loops, share.percent / 100),
        guard=guard,
    )


def worse_by(name: str, interval: tuple[float, float]) -> tuple[float, float]:
    """How much worse the canary is, at least and at most. Higher is worse, except for scores."""
    low, high = interval
    return (-high, -low) if name.startswith(SCORE) else (low, high)


def _measure(name: str, old: Sample, new: Sample, allowance: float | None, enough: int) -> Measure:
    difference = interval = None
    verdict: Verdict = "too early"
    if old.loops and new.loops:
        difference = new.mean - old.mean
        if (half := margin(old, new, _typical(name, old.mean, new.mean))) is not None:
            interval = difference - half, difference + half
            least, most = worse_by(name, interval)
            if max(least, -most) > NEGLIGIBLE.get(name, 0):
                verdict = "worse" if least > 0 else "better"
            elif min(old.loops, new.loops) >= enough:
                verdict = "no clear difference"
    return Measure(
        name=name,
        old=old.mean if old.loops else None,
        new=new.mean if new.loops else None,
        difference=difference,
        interval=interval,
        verdict=verdict,
        allowance=allowance,
    )


def _typical(name: str, old: float, new: float) -> float:
    """The size of one value of a measure, given its two means."""
    larger = max(abs(old), abs(new))
    return larger if name in RELATIVE else 1 if name == FAILURES else larger or 1


def _both_use(name: str, own: BoundDefinition, other: BoundDefinition) -> bool:
    """Whether the other revision runs on the model of this name too, at the same endpoint."""

    def places(models: Iterable[Model]) -> set[object]:
        return {model.served_at for model in models if model.name == name}

    if ours := places(mode.model for mode in own.modes):
        return ours <= places(mode.model for mode in other.modes)
    # A person or a catalog chose the model, and would have under either revision.
    return places(own.models.values()) <= places(other.models.values())
