"""Words spend limits: their terms, how they stand, and why a request was refused."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from ..domain.cover import typical_cost
from ..events.errors import SpendLimitExceeded, counted
from ..events.model import Model
from ..events.questions import Difference
from ..events.replies import Finding, SpendLimitDone
from ..events.spend_limit import (
    SpendLimit,
    SpendLimitReport,
    SpendMark,
    SpendReached,
    SpendTerms,
    Standing,
)
from .layout import Caution, Cell, Changes, Columns, Link, Said, State, table
from .overrides import scope_text
from .values import dollars, some, when

_PER = {"hour": " an hour", "day": " a day", "week": " a week", "month": " a month", None: ""}


def amount(terms: SpendTerms) -> str:
    """Returns `$50.00 a day`, or `$1.00 for each loop`."""
    zone = f" ({terms.zone})" if terms.zone else ""
    text = f"{_sum(terms.dollars)}{_PER[terms.per]}{zone}{' for each loop' * terms.each_loop}"
    return f"{text} until {when(terms.until)}, then {_sum(terms.usual)}" if terms.until else text


def summary(terms: SpendTerms) -> str:
    return f"{amount(terms)}, on {_covered(terms)}. At the limit, {_then(terms.then_model)}"


def verdict(done: SpendLimitDone, dry_run: bool) -> Said:
    """Says what a command did to a limit, or would do."""
    if done.terms is None:
        what = "would be removed" if dry_run and done.changed else "is removed"
    else:
        state = "is unchanged at" if not done.changed else "would be" if dry_run else "is now"
        what = f"{state} {amount(done.terms)}"
    yield f"spend limit {done.name} {what}"
    yield Changes(changes(done.before, done.terms))


def effects(done: SpendLimitDone, now: SpendLimitReport | None) -> Said:
    """Says what a dry run's change would mean for the loops under the limit."""
    if now and done.terms is None:
        yield Caution(f"It would no longer hold {_covered(now)} to {amount(now)}.")
    elif now and done.terms and done.terms.dollars <= now.spent + now.lapsed:
        spent, then = _sum(now.spent + now.lapsed), _then(done.terms.then_model)
        yield Caution(f"{spent} is spent already, so from that moment {then}.")
    yield from map(Caution, done.warnings)


def changes(before: SpendTerms | None, after: SpendTerms | None) -> list[Difference]:
    if before is None or after is None:
        return []
    old, new = _terms(before), _terms(after)
    return [Difference(name, old[name], new[name]) for name in old if old[name] != new[name]]


def listing(reports: Sequence[SpendLimitReport]) -> Said:
    yield from (Caution(text) for text in map(trouble, reports) if text)
    yield table(_COLUMNS, reports) if reports else "No spend limit is set."


def standing(report: SpendLimitReport) -> Cell:
    """Says how much of a limit is used, when it resets, and who set it."""
    used = _used(report.spent, report.lapsed, report.dollars, None)
    whose = f"Of its dearest loop, {report.loop}: " if report.loop else ""
    reached = f" {counted(report.loops_reached, 'loop')} reached it." * bool(report.loops_reached)
    resets: Cell = [" It resets at ", report.resets_at, "."] if report.resets_at else ""
    counting = " Earlier spend is still being counted." * report.counting
    return [whose, used, counting, reached, resets, f" Set by {report.updated_by}."]


def briefly(reports: Sequence[SpendLimitReport]) -> Cell:
    def one(it: SpendLimitReport) -> Cell:
        return [Link("spend_limit", it.name), f" {amount(it)} ", State(it.state)]

    return some([*map(one, reports)]) if reports else None


def trouble(report: SpendLimitReport) -> str | None:
    """Says that a limit is near or reached, or returns None."""
    if report.state == "ok":
        return None
    others = f" and {counted(report.loops_reached - 1, 'other loop')}" * (report.loops_reached > 1)
    whose = f" for {report.loop}{others}" if report.loop else ""
    state = "reached" if report.state == "reached" else "nearly reached"
    so = f", so {_then(report.then_model)}" * (report.state == "reached")
    used = _used(report.spent, report.lapsed, report.dollars, report.resets_at)
    return f"The spend limit {report.name} is {state}{whose}{so}. {used}"


def findings(reports: Sequence[SpendLimitReport]) -> Iterator[Finding]:
    for report in reports:
        if text := trouble(report):
            remedy = f"`loopsteer spend-limit {report.name} --dollars N --for 4h` raises it"
            yield Finding(f"spend limit {report.name}", "warning", f"{text} {remedy}")


def over_a_loop(reports: Sequence[SpendLimitReport]) -> Said:
    for it in reports:
        spent = _sum(it.spent + it.lapsed)
        name = Link("spend_limit", it.name)
        yield ["spend limit ", name, f": {spent} of {amount(it)}, set by {it.updated_by}"]
    yield from (Caution(text) for text in map(trouble, reports) if text)


def mark(passed: SpendMark) -> tuple[str, str]:
    """Returns a notice's title and body."""
    whose = f" for {passed.loop}" if passed.loop else ""
    used = _used(passed.spent, passed.lapsed, passed.dollars, passed.resets_at)
    if isinstance(passed, SpendReached):
        then = _then(passed.then_model)
        return f"The spend limit {passed.limit} is reached{whose}, so {then}", used
    return f"The spend limit {passed.limit} is nearly reached{whose}", used


def refusal(
    limit: SpendLimit, loop: str, model: Model | None, standing: Standing | None, outage: bool
) -> SpendLimitExceeded:
    """The error for a request that a limit bars. `standing` is the last one heard, if any."""
    named = f"the spend limit {limit.name} ({amount(limit)})"
    resets_at = standing.resets_at if standing else None
    if limit.dollars and typical_cost(model) is None:
        what = model.name if model else "a model that the harness manages"
        why = f"{what} has no price, and {named} covers {loop}; give it one, of 0 if it is free"
        return SpendLimitExceeded("spend_limit", why, cause="unpriced", limit=limit.name)
    if not limit.dollars:
        why, resets_at = f"{named} halts {loop} until it is raised", None
    elif outage and not (standing and standing.is_reached):
        why = f"loopsteer cannot be reached, and this client has spent its part of {named}"
    else:
        resets = f"it resets at {when(resets_at)}" if resets_at else "it does not reset"
        why = f"{named} is reached, so {loop} may make no more requests; {resets}"
    return SpendLimitExceeded(
        "spend_limit", why, cause="reached", limit=limit.name, resets_at=resets_at
    )


def uncounted(limit: SpendLimit, loop: str) -> SpendLimitExceeded:
    why = (
        f"an earlier request of {loop} could not be priced, so the spend limit {limit.name} cannot "
        "count this run; record each `usage` with input_tokens and output_tokens"
    )
    return SpendLimitExceeded("spend_limit", why, cause="unpriced", limit=limit.name)


def _used(spent: float, lapsed: float, of: float, resets_at: datetime | None) -> str:
    silent = f", and clients that went silent may have spent {dollars(lapsed)}" * bool(lapsed)
    resets = f" It resets at {when(resets_at)}." if resets_at else ""
    return f"{_sum(spent)} of {_sum(of)} is spent{silent}.{resets}"


def _sum(money: float | None) -> str:
    """Returns `$0.50` for whole cents, where a request's cost would be written `$0.5000`."""
    return f"${money:,.2f}" if money and money == round(money, 2) else dollars(money)


def _then(alias: str | None) -> str:
    return f"runs go on with {alias}" if alias else "requests are refused"


def _covered(terms: SpendTerms) -> str:
    return scope_text(terms.select) or "all loops"


def _terms(terms: SpendTerms) -> dict[str, str]:
    return {
        "loops": _covered(terms),
        "limit": amount(terms),
        "warn_at": f"{terms.warn_at:g}",
        "then_model": terms.then_model or "none",
    }


def _spent(report: SpendLimitReport) -> Cell:
    by = f" by {report.loop}" if report.loop else ""
    return f"{_sum(report.spent)}{by}{' (still counting)' * report.counting}"


_COLUMNS: Columns[SpendLimitReport] = {
    "Name": lambda report: report.name,
    "Loops": _covered,
    "Limit": amount,
    "Spent": _spent,
    "Lapsed": lambda report: dollars(report.lapsed) if report.lapsed else None,
    "State": lambda report: State(report.state),
    "Resets": lambda report: report.resets_at,
    "Then": lambda report: report.then_model,
    "Set by": lambda report: report.updated_by,
}
