"""Each model's state and figures, as `models`, `doctor` and the metrics give them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from ...domain.failover import evidence_text, is_barred, is_kept, kept_reason, target_of, time_text
from ...domain.failover_plans import Plan
from ...domain.health import ModelHealth, Sums
from ...events.health import WINDOW, ModelReport, Place
from ...events.override import Terms
from ...events.replies import Finding
from ...wording.models import problem_of
from ..jetstream.clock import now
from .health_view import HealthView


@dataclass
class ModelReports:
    view: HealthView

    def with_totals(self) -> Iterator[tuple[ModelReport, Sums]]:
        """The models of each definition's latest revision, and any other that has been in use."""
        fleet, declared = self.view.journal.fleet, dict[Place, ModelHealth]()
        for name in fleet.definition_names():
            for alias, model in fleet.revisions(name)[-1].models.items():
                declared.setdefault((name, model.served_at), ModelHealth(model, alias))
        for place, health in sorted((declared | self.view.models).items()):
            health.alias = health.alias or declared.get(place, health).alias
            yield self._report(place, health), health.total

    def findings(self) -> Iterator[Finding]:
        for place, health in [*self.view.models.items()]:  # a report may add a fallback's
            if place in self.view.failing or health.silent(now().timestamp()):
                report = self._report(place, health)
                if detail := problem_of(report):
                    check = f"model {report.alias or report.name[:64]} of {report.definition}"
                    yield Finding(check, "warning", detail)

    def _report(self, place: Place, health: ModelHealth) -> ModelReport:
        moment, model = now().timestamp(), health.model
        sums = health.sums(moment - WINDOW)
        report = ModelReport(
            definition=place[0],
            alias=health.alias,
            provider=model.provider,
            name=model.name,
            base_url=model.base_url,
            requests=sums.requests,
            failures=dict(sums.failures.most_common()),
            latency=sums.seconds / sums.timed if sums.timed else None,
            slowest=sums.slowest or None,
            silent=health.silent(moment),
        )
        plans = self.view.plans_for(place)
        for plan in plans:
            if terms := self.view.active_terms(plan):
                return self._under_failover(report, plan, terms)
        if health.failing:
            what = f"{health.alias or model.name[:64]} is failing, and has no failover"
            since, last = (
                datetime.fromtimestamp(it, UTC)
                for it in (health.failing_since, health.last_seen_at)
            )
            evidence = f"{evidence_text(health.failing)}. It was last in use at {time_text(last)}"
            detail = f"{what}: {self._why_not(plans)}. {evidence}"
            return replace(report, state="failing", detail=detail, failing_since=since)
        return report

    def _under_failover(self, report: ModelReport, plan: Plan, terms: Terms) -> ModelReport:
        assert terms.evidence
        reason = self.view.journal.fleet.overrides[plan.name].carried.reason
        held = replace(report, state="held", override=plan.name, detail=reason)
        if is_kept(terms, now().timestamp()):
            return replace(held, detail=kept_reason(terms))
        if terms.evidence.step == "held":
            return held
        if self._is_on_trial(plan, terms):
            return replace(held, state="coming back")
        what = f"{plan.alias} was failing, and no run is trying it now"
        return replace(held, detail=f"{what}. {evidence_text(terms.evidence)}")

    def _is_on_trial(self, plan: Plan, terms: Terms) -> bool:
        """False if the fleet is idle, or if a person's override keeps the trial's loops off."""
        seen, loops = self.view.of(plan.definition), terms.select.but
        if seen.has_turns_on(plan.model, loops):
            return True
        running = filter(None, map(self.view.journal.sound_loop, loops))
        models = (loop.aggregate.setting.model for loop in running)
        is_back = any(model and model.served_at == plan.model.served_at for model in models)
        return is_back and seen.health(plan.model).last_seen_at > now().timestamp() - WINDOW

    def _why_not(self, plans: list[Plan]) -> str:
        if not plans:
            return "it has no fallbacks, or failover.auto is off"
        for plan in plans:
            last = self.view.standing(plan)
            if last and last.terms.barred_until and is_barred(last.terms, now().timestamp()):
                actor = self.view.journal.override(plan.name).latest.actor
                return f"{actor} ended its failover until {time_text(last.terms.barred_until)}"
        seen, moment = self.view.of(plans[0].definition), now().timestamp()
        if not any(target_of(plan, seen, moment) for plan in plans):
            return "every fallback is failing too"
        return "a person has taken its override over, or these loops' revisions have no fallbacks"
