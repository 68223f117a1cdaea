"""When a fleet leaves a failing model, and how it comes back. Times are in seconds."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ..events.definition import BoundDefinition, Failover
from ..events.health import WINDOW
from ..events.model import Model
from ..events.override import Evidence, Parts, ReturnStep, Select, Terms
from .health import ModelHealth, evidence_of

_LONGEST_HOLD = 10  # times the first
_LEAST_STEP, _MOST_STEP = 1.0, 10.0  # how long a step lasts before it is judged
_LOOPS_NAMED = 16
# The step after each, and the share of loops that is then still kept off the model.
_NEXT: dict[ReturnStep, ReturnStep | None] = {
    "held": "one loop",
    "one loop": "10%",
    "10%": "50%",
    "50%": None,
}
_KEPT_OFF: dict[ReturnStep, float | None] = {"held": None, "one loop": None, "10%": 90, "50%": 50}


class Plan(NamedTuple):
    """What some revisions of a definition declare for one of its models."""

    name: str  # of its override
    definition: str
    revisions: tuple[int, ...]
    alias: str
    model: Model
    fallbacks: dict[str, Model]  # in order
    settings: Failover


class Standing(NamedTuple):
    """The last record of a plan's override."""

    terms: Terms
    at: float
    active: bool
    automatic: bool  # else a person made it


class Verdict(NamedTuple):
    terms: Terms | None  # None ends the override
    reason: str


class Observations(Protocol):
    """What is known of one definition's loops."""

    def health(self, model: Model) -> ModelHealth: ...

    def evidence(self, model: Model, since: float, after: int) -> Evidence | None: ...

    def is_failing(self, model: Model) -> bool:
        """Or is held, or is coming back."""

    def is_moved(self, loop: str, override: str) -> bool:
        """Whether that override is what decides the loop's model."""

    def has_turns_on(self, model: Model, loops: Iterable[str]) -> bool:
        """Whether any turn is open on it. These loops are the likeliest."""


def plans(revisions: Sequence[BoundDefinition]) -> list[Plan]:
    """Revisions that declare the same fallbacks share a plan, with the newest one's settings."""
    found: dict[str, Plan] = {}
    for number, definition in enumerate(revisions, 1):
        for alias, chain in definition.fallbacks.items() if definition.failover.auto else ():
            models = {each: definition.models[each] for each in (alias, *chain)}
            what = repr([definition.name, [(each, m.served_at) for each, m in models.items()]])
            words = "".join(c if c.isascii() and c.isalnum() else "-" for c in alias[:32])
            name = (
                f"failover-{definition.name[:64]}-{words}-{sha256(what.encode()).hexdigest()[:6]}"
            )
            earlier = found[name].revisions if name in found else ()
            model = models.pop(alias)
            found[name] = Plan(
                name, definition.name, (*earlier, number), alias, model, models, definition.failover
            )
    return [*found.values()]


def decide(plan: Plan, standing: Standing | None, seen: Observations, now: float) -> Verdict | None:
    """The override's next record, if one is due."""
    if standing is None or not standing.active:
        return _trip(plan, standing, seen, now)
    if not standing.automatic or (evidence := standing.terms.evidence) is None:
        return None
    terms, target = standing.terms, _target(plan, seen)
    if evidence.step != "held" and (fresh := _relapse(plan, standing, seen, now)):
        relapse = replace(fresh, relapses=evidence.relapses + 1)
        return _verdict(plan, target or terms.set.model, relapse)
    present = plan.fallbacks.get(terms.set.model or "")
    if target and (present is None or seen.is_failing(present)):
        return _verdict(plan, target, evidence, terms.select.but)
    if terms.select.revisions != plan.revisions:
        return _verdict(plan, terms.set.model, evidence, terms.select.but)
    return _come_back(plan, standing, evidence, seen, now)


def _trip(plan: Plan, last: Standing | None, seen: Observations, now: float) -> Verdict | None:
    """Only faults since the override's end count, so a person's revert is not undone at once."""
    since = last.at if last else now - WINDOW
    evidence = seen.evidence(plan.model, since, plan.settings.after)
    if evidence is None or (target := _target(plan, seen)) is None:
        return None
    if not any(fault.revision in plan.revisions for fault in seen.health(plan.model).faults(since)):
        return None  # no loop of these revisions has met the fault
    before = last.terms.evidence if last and last.automatic else None
    if before and now - since < _LONGEST_HOLD * plan.settings.hold:
        evidence = replace(evidence, relapses=before.relapses + 1)
    return _verdict(plan, target, evidence)


def _relapse(plan: Plan, step: Standing, seen: Observations, now: float) -> Evidence | None:
    """A step may be a single loop, so faults with no good request at all are enough too."""
    health = seen.health(plan.model)
    faults = health.faults(step.at)
    only_faults = faults and health.last_good_at <= step.at
    if only_faults and (sum(f.number for f in faults) > 1 or now - faults[0].at >= _patience(plan)):
        return evidence_of(faults, 0, now)
    return seen.evidence(plan.model, step.at, plan.settings.after)


def _come_back(
    plan: Plan, step: Standing, evidence: Evidence, seen: Observations, now: float
) -> Verdict | None:
    health, terms, lasted = seen.health(plan.model), step.terms, now - step.at
    following, but = _NEXT[evidence.step], terms.select.but
    if evidence.step == "held":
        if lasted < (hold := hold_of(plan.settings, evidence)):
            return None
        since = step.at + hold
    else:
        since = max(step.at, now - _patience(plan))
    began = since if evidence.step == "held" else step.at
    good, faults = health.good(began), health.faults(began)

    def widened(to: ReturnStep) -> Verdict | None:
        """By a loop that is at work. With none, the fleet is idle, and stays where it is."""
        loop = _active_loop(plan, terms, seen, since)
        if loop is None and not good:
            return None
        more = (*but, loop)[-_LOOPS_NAMED:] if loop else but
        return _verdict(plan, terms.set.model, replace(evidence, step=to), more)

    if evidence.step == "held":
        return widened("one loop")
    if not (good or faults):  # silence proves nothing
        idle = lasted >= _patience(plan) and not seen.has_turns_on(plan.model, but)
        return widened(following or evidence.step) if idle else None
    works = good > len(faults) and all(fault.at < health.last_good_at for fault in faults)
    if not works or lasted < (_LEAST_STEP if good >= plan.settings.after else _patience(plan)):
        return None
    if following is None:
        return Verdict(None, f"{_named(plan)} works again: half of the loops have used it well")
    return _verdict(plan, terms.set.model, replace(evidence, step=following), but)


def hold_of(settings: Failover, evidence: Evidence) -> float:
    return settings.hold * min(1 << min(evidence.relapses, 4), _LONGEST_HOLD)


def _patience(plan: Plan) -> float:
    return min(max(plan.settings.hold, _LEAST_STEP), _MOST_STEP)


def _target(plan: Plan, seen: Observations) -> str | None:
    return next(
        (alias for alias, model in plan.fallbacks.items() if not seen.is_failing(model)), None
    )


def _active_loop(plan: Plan, terms: Terms, seen: Observations, since: float) -> str | None:
    """The last to have made a request, of those that the override has moved."""
    if (model := plan.fallbacks.get(terms.set.model or "")) is None:
        return None
    for loop, at in reversed(seen.health(model).loops.items()):
        if at > since and loop not in terms.select.but and seen.is_moved(loop, plan.name):
            return loop
    return None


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
    held = f"its loops run on {target} for at least {hold_of(plan.settings, evidence):g} s"
    now = held if evidence.step == "held" else f"it is being tried again, on {evidence.step}"
    return Verdict(terms, f"{_named(plan)} was failing ({evidence_text(evidence)}), so {now}")


def evidence_text(evidence: Evidence) -> str:
    kinds = ", ".join(f"{count} {kind}" for kind, count in evidence.kinds.items())
    return (
        f"{evidence.faults} of {evidence.requests} requests in {evidence.window:.1f} s: {kinds}; "
        f"loops {evidence.loops}, clients {evidence.clients}"
    )


def _named(plan: Plan) -> str:
    """A reason may be printed as it is, and has a limit."""
    name = "".join(filter(str.isprintable, plan.model.name[:128]))
    return f"{plan.alias} ({name})"
