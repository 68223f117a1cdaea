"""Answers which models have been down, and when each that still is will be tried again."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from ...domain.failover import trial_due_at
from ...events.errors import ChangeError
from ...events.incident import Incident
from ...events.queries import ListIncidents
from ...events.replies import IncidentsPage
from ..jetstream.clock import now
from ..state.failover_progress import FailoverProgress
from ..state.health_view import HealthView
from ..state.paging import fitting


@dataclass
class IncidentQuery:
    health: HealthView

    async def incidents(self, _: str, query: ListIncidents) -> IncidentsPage:
        moved = await FailoverProgress(self.health.journal, self.health.turns).diverted()
        known = self.health.journal.failovers.incidents.by_id
        if query.id and query.id not in known:
            raise ChangeError("bad_request", f"there is no incident {query.id}", field="id")
        found = (
            it if query.id else replace(it, steps=it.steps[-1:])
            for it in reversed(known.values())
            if query.id in (None, it.id)
            and query.failover in (None, *it.failovers)
            and (query.after is None or it.id < query.after)
            and not (query.since and it.ended_at and it.ended_at < query.since)
        )
        page, more = fitting((self._as_it_stands(it, moved) for it in found), query.limit)
        return IncidentsPage(incidents=page, next=page[-1].id if more else None)

    def _as_it_stands(self, incident: Incident, moved: Counter[str | None]) -> Incident:
        if incident.ended_at:
            return incident
        health, due = self.health, {}
        for name in incident.failovers:
            active = health.journal.fleet.overrides.get(name)
            if not (active and active.terms.evidence and active.terms.evidence.step == "held"):
                continue
            for plan in health.plans(active.terms.select.definition or ""):
                if plan.name == name:
                    seen = health.of(plan.definition)
                    at = trial_due_at(plan, health.standing(plan), seen, now().timestamp())
                    due[name] = datetime.fromtimestamp(at, UTC)
        return replace(
            incident, next_trials=due, moved={it: moved[it] for it in incident.failovers}
        )
