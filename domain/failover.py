"""When a fleet leaves a failing model, and how it comes back. Times are in seconds."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from math import inf
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ..events.errors import counted
from ..events.health import WINDOW, WaitKind
from ..events.model import Model
from ..events.override import Evidence, Parts, ReturnStep, Select, Terms
from .failover_plans import Plan
from .health import ModelHealth, evidence_of
from .pace import SHORTEST_HANG

_LONGEST_HOLD = 10  # times the first
_LEAST_STEP, _MOST_STEP = 1.0, 10.0  # how long a step lasts before it is judged
_LOOPS_NAMED = 16
# The step after each, and the share of loops that is then still kept off the model.
_NEXT: dict[ReturnStep, ReturnStep | None] = {"one loop": "10%", "10%": "50%", "50%": None}
_KEPT_OFF: dict[ReturnStep, float | None] = {"held": None, "one loop": None, "10%": 90, "50%": 50}


class Standing(NamedTuple):
    """A failover's state, from the last record of its override."""

    terms: Terms
    at: float
    active: bool


class Verdict(NamedTuple):
    terms: Terms | None  # None ends the override
    reason: str


class Observations(Protocol):
    """What is known of one definition's loops."""

    def health(self, model: Model) -> ModelHealth: ...

    def is_failing(self, model: Model) -> bool:
        """True also while the model is held, or is coming back."""

    def has_turns_on(self, model: Model, loops: Iterable[str]) -> bool:
        """Whether one of these loops has a turn open on the model."""


def decide(plan: Plan, standing: Standing | None, seen: Observations, now: float) -> Verdict | None:
    """The override's next record, if one is due. Trials are begun by `begin_trial`."""
    if standing is None or not standing.active:
        return _trip(plan, standing, seen, now)
    terms, health = standing.terms, seen.health(plan.model)
    if (evidence := terms.evidence) is None:
        return None  # a person has given it terms of their own
    target, present = target_of(plan, seen, now), plan.fallbacks.get(terms.set.model or "")
    if evidence.step != "held" and (fresh := _relapse(plan, standing, health, now)):
        relapse = replace(fresh, relapses=evidence.relapses + 1)
        return _verdict(plan, target or terms.set.model, relapse)
    if present is None or seen.is_failing(present):
        if target:
            moved = _amended(plan, replace(terms, set=Parts(model=target)), now)
            return moved._replace(reason=f"{terms.set.model} failed too. {moved.reason}")
        answers = not health.failing and health.last_answer_at > max(standing.at, now - WINDOW)
        if answers and not is_kept(terms, now):
            return Verdict(None, f"{terms.set.model} is failing, and {_named(plan)} answers again")
    if terms.select.revisions != plan.revisions:
        return _amended(plan, terms, now)
    if evidence.step == "held" or not _has_passed(plan, standing, health, now):
        return None
    if (following := _NEXT[evidence.step]) is None:
        return Verdict(None, f"{_named(plan)} works again, after a trial on half of the loops")
    return _verdict(plan, terms.set.model, replace(evidence, step=following), terms.select.but)


def trial_due_at(plan: Plan, standing: Standing | None, seen: Observations, now: float) -> float:
    """When a run should next try the model: after the hold, or once a step has had no runs."""
    if standing is None or not standing.active or (evidence := standing.terms.evidence) is None:
        return inf
    if evidence.step == "held":
        kept_until = standing.terms.kept_until
        return kept_until.timestamp() if kept_until else standing.at + _hold(plan, evidence)
    health = seen.health(plan.model)
    if _works(health, standing.at) or _relapse(plan, standing, health, now):
        return inf
    under_way = seen.has_turns_on(plan.model, standing.terms.select.but)
    return standing.at + (plan.settings.timeout if under_way else _step_time(plan))


def begin_trial(
    plan: Plan, standing: Standing | None, seen: Observations, now: float, loop: str, host: str
) -> Verdict | None:
    """Sends a loop whose run is starting back to the model, if a trial is due."""
    if now < (due_at := trial_due_at(plan, standing, seen, now)):
        return None
    assert standing and standing.terms.evidence
    terms, evidence = standing.terms, standing.terms.evidence
    last_fault = seen.health(plan.model).last_fault
    # A host that can never reach the model must not make every trial, so the others go first.
    if last_fault and last_fault.source.host == host and now < due_at + _step_time(plan):
        at_work = (seen.health(model).sources.hosts() for model in plan.fallbacks.values())
        if any(hosts - {host} for hosts in at_work):
            return None
    step = "one loop" if evidence.step == "held" else evidence.step
    but = (*terms.select.but, loop)[-_LOOPS_NAMED:]
    return _verdict(plan, terms.set.model, replace(evidence, step=step), but)


def wait_limits(
    health: ModelHealth, failover: Terms | None, now: float
) -> dict[WaitKind | None, float]:
    """How long a lone request should wait for a model that has been failing.

    With no history, the limit under a failover doubles with each relapse. So a trial that hangs is
    short at first, and a model that thinks for minutes still comes back in the end.
    """
    limits = dict[WaitKind | None, float](health.pace.limits(now).items())
    if failover and (evidence := failover.evidence):
        if evidence.relapses > 1 and "timeout" in evidence.kinds:
            # The model may only have become slower, so wait at least as long as for a hang.
            limits = {kind: max(limit, SHORTEST_HANG) for kind, limit in limits.items()}
        limits[None] = SHORTEST_HANG * 2 ** min(evidence.relapses, 16)
    return limits


def is_kept(terms: Terms, now: float) -> bool:
    return terms.kept_until is not None and now < terms.kept_until.timestamp()


def is_barred(terms: Terms, now: float) -> bool:
    return terms.barred_until is not None and now < terms.barred_until.timestamp()


def _trip(plan: Plan, last: Standing | None, seen: Observations, now: float) -> Verdict | None:
    """Sets the failover, if the model is failing and a fallback is healthy."""
    if last and is_barred(last.terms, now):
        return None
    health, since = seen.health(plan.model), last.at if last else -inf
    evidence = health.evidence(now, since, plan.settings.after)
    if evidence is None or (target := target_of(plan, seen, now)) is None:
        return None
    faults = health.faults(since) + health.hung(now, since)
    if not any(fault.revision in plan.revisions for fault in faults):
        return None  # no loop of these revisions has met the fault
    before = last.terms.evidence if last and not last.terms.barred_until else None
    if before and now - since < _LONGEST_HOLD * plan.settings.hold:
        evidence = replace(evidence, relapses=before.relapses + 1)
    return _verdict(plan, target, evidence)


def _relapse(plan: Plan, step: Standing, health: ModelHealth, now: float) -> Evidence | None:
    """Evidence that the model fails again. A step may have one run, so fewer faults suffice."""
    if faults := health.faults_in_a_row(step.at):
        is_alone = step.terms.select.percent is None
        gave_up = faults[0].kind == "timeout" or now - faults[0].at >= _step_time(plan)
        repeated = sum(fault.number for fault in faults) > 1
        if (repeated or gave_up) if is_alone else (repeated and health.is_widespread(step.at)):
            return evidence_of(faults, 0, now)
    return health.evidence(now, step.at, plan.settings.after)


def _has_passed(plan: Plan, step: Standing, health: ModelHealth, now: float) -> bool:
    """Whether a step of the return has succeeded. With few answers, it must last longer."""
    plenty = health.finished(step.at) >= plan.settings.after
    lasted = now - step.at >= (_LEAST_STEP if plenty else _step_time(plan))
    return lasted and _works(health, step.at)


def _works(health: ModelHealth, since: float) -> bool:
    """Whether good answers outnumber the faults, not counting those of a few bad hosts or keys."""
    excused = set() if health.is_widespread(since) else health.sources.failing(since)
    faults = sum(fault.number for fault in health.faults(since) if fault.source not in excused)
    return health.finished(since) > faults


def _hold(plan: Plan, evidence: Evidence) -> float:
    return plan.settings.hold * min(1 << min(evidence.relapses, 4), _LONGEST_HOLD)


def _step_time(plan: Plan) -> float:
    return min(max(plan.settings.hold, _LEAST_STEP), _MOST_STEP)


def target_of(plan: Plan, seen: Observations, now: float) -> str | None:
    """The first fallback that is not failing, and whose last request was no fault."""
    for alias, model in plan.fallbacks.items():
        if not (seen.is_failing(model) or seen.health(model).faults_in_a_row(now - WINDOW)):
            return alias
    return None


def _amended(plan: Plan, terms: Terms, now: float) -> Verdict:
    """Restates the step for the plan's present revisions, keeping any hold by a person."""
    assert terms.evidence
    verdict = _verdict(plan, terms.set.model, terms.evidence, terms.select.but)
    if not (verdict.terms and is_kept(terms, now)):
        return verdict
    kept = replace(verdict.terms, kept_until=terms.kept_until, kept_by=terms.kept_by)
    return Verdict(kept, kept_reason(kept))


def _verdict(
    plan: Plan, target: str | None, evidence: Evidence, but: tuple[str, ...] = ()
) -> Verdict:
    select = Select(
        definition=plan.definition,
        revisions=plan.revisions,
        but=but,
        percent=_KEPT_OFF[evidence.step],
    )
    terms = Terms(
        select=select,
        set=Parts(model=target),
        when_model=plan.alias,
        when_base_url=plan.model.base_url,
        handover=True,
        keeps_place=True,
        evidence=evidence,
    )
    held = f"its loops run on {target} for at least {_hold(plan, evidence):g} s"
    now = held if evidence.step == "held" else f"it is being tried again, on {evidence.step}"
    return Verdict(terms, f"{_named(plan)} was failing, so {now}. {evidence_text(evidence)}")


def kept_reason(terms: Terms) -> str:
    assert terms.evidence and terms.kept_until
    return (
        f"{_printable(terms.when_model or '')} was failing, and {terms.kept_by} keeps its loops on "
        f"{terms.set.model} until {time_text(terms.kept_until)}. {evidence_text(terms.evidence)}"
    )


def evidence_text(evidence: Evidence) -> str:
    """Returns the counts behind a failover as a sentence, with no full stop."""
    return (
        f"{evidence.faults:,} of {counted(evidence.requests, 'request')} failed within "
        f"{evidence.window:.1f} s ({faults_text(evidence.kinds)}), "
        f"on {counted(evidence.loops, 'loop')} and {counted(evidence.clients, 'client')}"
    )


def faults_text(kinds: Mapping[str, int]) -> str:
    """Returns counts by kind of failure, as in `3 server errors, 1 timeout`."""
    return ", ".join(
        counted(count, kind if kind == "timeout" else f"{kind.replace('_', ' ')} error")
        for kind, count in kinds.items()
    )


def time_text(instant: datetime) -> str:
    return f"{instant:%Y-%m-%d %H:%M:%S} UTC"


def _named(plan: Plan) -> str:
    return f"{plan.alias} ({_printable(plan.model.name)})"


def _printable(name: str) -> str:
    """Cuts a model's name down to what a reason may hold: short and printable."""
    return "".join(filter(str.isprintable, name[:128]))
