"""Words how a canary compares with the other loops, and what its guard does about that."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from ..domain.guard import LONG_WAIT, Decision, looks_worse, next_step
from ..events.errors import counted, listed
from ..events.guard import COST, FAILURES, RELATIVE, SECONDS, Comparison, Measure, Side, Verdict
from ..events.replies import Finding, RolloutPage
from .layout import Caution, Cell, Said, State, Table
from .revisions import pinned
from .values import dollars, percent, seconds, when

_TITLES = {COST: "cost a turn", SECONDS: "time a turn"}
_MOST_CITED = 3  # measures in a reason, which has a limit on its size


def status(page: RolloutPage) -> Said:
    """A running canary's comparison, or else what the last one was taken back for."""
    if page.comparison:
        yield from comparison(page.comparison)
    elif (rollout := page.definition.rollout) and rollout.taken_back:
        yield from [f"Why: {rollout.reason}"] if rollout.reason else ()
        yield from comparison(rollout.evidence, running=False) if rollout.evidence else ()
        yield from pinned(page.definition)


def verdict(it: Comparison) -> tuple[Verdict, str]:
    """Sums the measures up. One that is worse counts for more than any that are better."""
    verdicts = {measure.verdict for measure in it.measures}
    if looks_worse(it):
        return "worse", f"Revision {it.revision} looks worse"
    if "worse" in verdicts:
        return "no clear difference", f"Revision {it.revision} is worse, but within its allowance"
    if "better" in verdicts:
        return "better", f"Revision {it.revision} looks better"
    if "no clear difference" in verdicts:
        return "no clear difference", f"Revision {it.revision} shows no clear difference"
    return "too early", f"It is too early to judge revision {it.revision}"


def comparison(it: Comparison, running: bool = True) -> Said:
    """`running` is false for the evidence on which a canary was taken back."""
    yield [
        "Turns that began since " if running else "The evidence, from turns since ",
        it.since,
        ":",
    ]
    yield _table(it)
    if left_out := it.old.left_out + it.new.left_out:
        why = "an outage or a spend limit that both sides share"
        yield f"That leaves out {counted(left_out, 'turn')} that met {why}."
    if it.selector:
        why = "so its loops may differ from the others anyway"
        yield Caution(f"The selector {it.selector} chose the share, {why}.")
    if it.uneven:
        share = it.new.loops / (it.new.loops + it.old.loops)
        yield Caution(
            f"The split is uneven: {share:.0%} of the loops with turns are on the canary, not the "
            f"{it.percent:g}% that was asked for, so the groups may differ anyway."
        )
    if not it.complete:
        yield Caution("This replica has just started, and is still reading the earlier turns.")
    if running:
        if worse := looks_worse(it):
            yield Caution(f"Revision {it.revision} looks worse: {_cited(it, worse)}.")
        yield f"{_plan(it)}."


def reason(decision: Decision) -> str:
    """The reason in the guard's record."""
    it = decision.evidence
    loops = f"{counted(it.new.loops, 'loop')} against {it.old.loops:,}"
    if decision.broken:
        return f"revision {it.revision} is worse on {loops}: {_cited(it, [*decision.broken])}"
    watched = [measure.name for measure in it.measures if measure.allowance is not None]
    within = f", and is within its allowance for {listed(watched[:8])}" if watched else ""
    return f"revision {it.revision} does not clearly fail more often on {loops}{within}"


def findings(definition: str, it: Comparison, now: datetime) -> Iterator[Finding]:
    """What `doctor` warns of."""
    check, show = f"canary {definition}", f"loopsteer rollout {definition}"
    if worse := looks_worse(it):
        detail = f"revision {it.revision} looks worse: {_cited(it, worse)}. `{show} --back` ends it"
    elif now - it.since >= LONG_WAIT:
        waited = f"has waited at {it.percent:g}% for {counted((now - it.since).days, 'day')}"
        detail = f"revision {it.revision} {waited}. {_plan(it)}; `{show}` has the comparison"
    else:
        return
    yield Finding(check, "warning", detail)


def _table(it: Comparison) -> Table:
    def counts(title: str, field: str) -> list[Cell]:
        return [title, *(f"{getattr(side, field):,}" for side in (it.old, it.new)), "", "", ""]

    def row(measure: Measure) -> list[Cell]:
        old, new = _value(measure, measure.old), _value(measure, measure.new)
        if measure.name == FAILURES:
            old, new = _failures(it.old, old), _failures(it.new, new)
        interval = measure.interval and " to ".join(_change(measure, x) for x in measure.interval)
        difference = None if measure.difference is None else _change(measure, measure.difference)
        title = _TITLES.get(measure.name, measure.name)
        return [title, old, new, difference, interval, State(measure.verdict)]

    others = f"Revision {', '.join(map(str, it.old.revisions))}" if it.old.revisions else "Others"
    header = ["Measure", others, f"Revision {it.revision}", "Difference", "Interval", "Verdict"]
    rows = [counts("loops", "loops"), counts("turns", "turns"), *map(row, it.measures)]
    return Table(header, rows)


def _plan(it: Comparison) -> str:
    if it.guard is None:
        return "It has no guard, so only a person takes it back or widens it"
    if (step := next_step(it)) is None:
        beyond = " or is worse than `watch` allows" * bool(it.guard.watch)
        return f"The guard takes it back if it fails more often{beyond}. Only a person widens it"
    if waits := [*_waits(it)]:
        return f"Before it widens to {step:g}%, the guard waits for: {'; '.join(waits)}"
    return f"The guard is about to widen it to {step:g}%"


def _waits(it: Comparison) -> Iterator[str]:
    assert it.guard
    if "hold" in it.waits_for:
        yield f"its hold to end at {when(it.since + timedelta(seconds=it.guard.hold))}"
    if "min_loops" in it.waits_for:
        has = f"it has {it.old.loops:,} and {it.new.loops:,}"
        yield f"{counted(it.guard.min_loops, 'loop')} with finished turns on each side ({has})"
    for measure in it.measures:
        if measure.name in it.waits_for:
            nothing = "no turn has a price" if measure.name == COST else "there is none"
            lacking = f" ({nothing} yet)" if measure.old is measure.new is None else ""
            yield f"{measure.name} to be shown within {_allowance(measure)}{lacking}"


def _cited(it: Comparison, measures: list[Measure]) -> str:
    def cite(measure: Measure) -> str:
        if measure.name == FAILURES:
            new, old = (f"{side.failures:,} of {side.turns:,}" for side in (it.new, it.old))
            return f"{new} turns failed, against {old}"
        new, old = _value(measure, measure.new), _value(measure, measure.old)
        allowed = "" if measure.allowance is None else f" (it may be {_allowance(measure)} worse)"
        return f"{_TITLES.get(measure.name, measure.name)} is {new}, against {old}{allowed}"

    return "; ".join(map(cite, measures[:_MOST_CITED]))


def _failures(side: Side, rate: str) -> str:
    return f"{side.failures:,} ({rate})" if side.turns else rate


def _value(measure: Measure, value: float | None) -> str:
    if value is None:
        return "-"
    if measure.name == COST and 0 < value < 0.001:
        return f"${value:.6f}"  # or two cheap revisions would look the same
    write: dict[str, Callable[[float], str]] = {FAILURES: percent, COST: dollars, SECONDS: seconds}
    return write[measure.name](max(value, 0)) if measure.name in write else f"{value:z,.3f}"


def _change(measure: Measure, change: float) -> str:
    """A difference, in the terms of the measure's allowance."""
    if measure.name == FAILURES:
        return f"{100 * min(max(change, -1), 1):+z.1f} points"
    if measure.name in RELATIVE and measure.old:
        return f"{max(change / measure.old, -1):+z,.0%}"
    return f"{change:+z,.3f}"


def _allowance(measure: Measure) -> str:
    assert measure.allowance is not None
    if measure.name in (FAILURES, *RELATIVE):
        return f"{100 * measure.allowance:g}{' points' if measure.name == FAILURES else '%'}"
    return f"{measure.allowance:g}"
