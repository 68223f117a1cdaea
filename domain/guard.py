"""The guard, which takes a canary back or widens it on the evidence of a comparison."""

from datetime import datetime, timedelta
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from ..events import limits
from ..events.definition import BoundDefinition
from ..events.errors import DefinitionError, quoted
from ..events.guard import FAILURES, RELATIVE, SCORE, Comparison, Guard, Measure
from ..events.rollout import Share
from ..events.score import SCORE_NAME
from .comparison import NEGLIGIBLE, worse_by

DEFAULT_GUARD = Guard()
LONG_WAIT = timedelta(days=1)  # on one share, after which `doctor` warns


class Decision(NamedTuple):
    evidence: Comparison
    widen_to: float | None = None  # percent. None takes the canary back.
    broken: tuple[Measure, ...] = ()  # what it is taken back for


def checked_guard(guard: Guard | bool | None) -> Guard | bool | None:
    if not isinstance(guard, Guard):
        return guard
    if not all(a < b <= 100 for a, b in pairwise((0, *guard.steps))):
        raise _invalid("steps", "lists rising percents above 0 and up to 100, as in [10, 50]")
    if guard.steps[:1] == (100,):
        raise _invalid("steps", "must begin below 100, or no loop is left to compare with")
    if not 0 <= guard.hold <= limits.DURATION:
        raise _invalid("hold", "is a number of seconds, from 0 to 100 years")
    if guard.min_loops < 1:
        raise _invalid("min_loops", "is at least 1")
    limits.check_size("guard.watch", len(guard.watch), limits.BATCH, "entries")
    for name, allowance in guard.watch.items():
        is_score = name.startswith(SCORE) and SCORE_NAME.fullmatch(name.removeprefix(SCORE))
        if not (is_score or name in (FAILURES, *RELATIVE)):
            known = 'failures, cost, seconds, and scores, as in "score:helpful"'
            raise _invalid("watch", f"has {quoted(name)}, but the measures are {known}")
        if allowance < 0:
            raise _invalid("watch", f"says how much worse {name} may be, which is 0 or more")
        if name == FAILURES and allowance > 1:
            raise _invalid("watch", "gives failures as a share of turns; write 0.1 for 10 points")
    return guard


def guard_of(definition: BoundDefinition, share: Share) -> Guard | None:
    """The guard of a canary of this revision, if it has one.

    The loops that a selector chose may fail more for reasons of their own, so they get no default.
    """
    if isinstance(declared := definition.guard, Guard):
        return declared
    return DEFAULT_GUARD if declared or (declared is None and share.selector is None) else None


def first_step(definition: BoundDefinition) -> float | None:
    """The percent at which a new revision starts when nobody names a share, if it has steps."""
    guard = definition.guard
    return guard.steps[0] if isinstance(guard, Guard) and guard.steps else None


def next_step(comparison: Comparison) -> float | None:
    """The percent that the guard would widen to. It never goes beyond a selector."""
    steps = comparison.guard.steps if comparison.guard else ()
    return next((step for step in (*steps, 100.0) if steps and step > comparison.percent), None)


def decide(comparison: Comparison, now: datetime) -> Decision | None:
    if comparison.guard is None:
        return None
    if broken := tuple(filter(_is_broken, comparison.measures)):
        return Decision(comparison, broken=broken)
    if (step := next_step(comparison)) and comparison.complete and not waits_for(comparison, now):
        return Decision(comparison, widen_to=step)
    return None


def waits_for(comparison: Comparison, now: datetime) -> tuple[str, ...]:
    """What keeps the guard from taking its next step, if there is one."""
    if (guard := comparison.guard) is None or next_step(comparison) is None:
        return ()
    unmet = {
        "hold": (now - comparison.since).total_seconds() < guard.hold,
        "min_loops": min(comparison.old.loops, comparison.new.loops) < guard.min_loops,
        **{m.name: not _is_within(m) for m in comparison.measures if m.allowance is not None},
    }
    return tuple(name for name, waits in unmet.items() if waits)


def looks_worse(comparison: Comparison) -> list[Measure]:
    """The measures that a person should look at, even where the guard may not act on them."""
    return [
        measure
        for measure in comparison.measures
        if _is_broken(measure)
        or (measure.verdict == "worse" and not _is_within(measure))
        or (measure.name == FAILURES and _fails_far_more(comparison))
    ]


def _is_broken(measure: Measure) -> bool:
    """Whether a measure calls for a rollback. For failures, any clear rise does.

    Their allowance only holds up the next step.
    """
    if measure.name == FAILURES:
        return measure.verdict == "worse"
    if measure.interval is None or measure.allowance is None:
        return False
    return worse_by(measure.name, measure.interval)[0] > _allowed(measure)


def _is_within(measure: Measure) -> bool:
    if measure.interval is None or measure.allowance is None:
        return False
    return worse_by(measure.name, measure.interval)[1] <= _allowed(measure)


def _allowed(measure: Measure) -> float:
    assert measure.allowance is not None and measure.old is not None
    allowed = measure.allowance * (measure.old if measure.name in RELATIVE else 1)
    return max(allowed, NEGLIGIBLE.get(measure.name, 0))


def _fails_far_more(comparison: Comparison) -> bool:
    """Compares failures by turn and not by loop, so it works on too few loops for a verdict."""
    old, new = comparison.old, comparison.new
    if not (old.turns and new.failures > 2):
        return False
    rate = (old.failures + new.failures) / (old.turns + new.turns)
    noise = sqrt(rate * (1 - rate) * (1 / old.turns + 1 / new.turns))
    return new.failures / new.turns > 2 * old.failures / old.turns + 3 * noise


def _invalid(field: str, rule: str) -> DefinitionError:
    return DefinitionError("invalid_guard", f"guard.{field} {rule}", field=f"guard.{field}")
