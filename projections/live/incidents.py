"""Folds the records of failovers into incidents: one for each outage of a model."""

from typing import Any

from msgspec.structs import replace

from ...events.diversion import ActiveFailover
from ...events.incident import Incident, IncidentStep, StepKind
from ...events.override import FAILOVER, OverrideSet, Terms
from ...events.record import Record

KEPT = 1000  # incidents. The log has the records of older ones.
_MOST_STEPS = 100

_ServedAt = tuple[str, str, str]


class Incidents:
    def __init__(self) -> None:
        self.by_id: dict[int, Incident] = {}  # oldest first
        self._latest: dict[_ServedAt, int] = {}
        self._standing: dict[str, IncidentStep] = {}  # the last step of each failover in force

    def add(self, position: int, record: Record[Any], failover: ActiveFailover) -> None:
        """Takes in a record that sets a failover, or that ends the given one."""
        name = record.subject
        before = self._standing.pop(name, None)
        step = _step(record, failover, before)
        if step.kind not in ("returned", "ended"):
            self._standing[name] = step
            if before and record.actor == FAILOVER and _stage(step) == _stage(before):
                return  # it only takes in a new revision, or another loop for the same trial
        incident = self.by_id.get(self._latest.get(failover.served_at, 0))
        if incident is None or incident.ended_at:
            provider, model, base_url = failover.served_at
            incident = Incident(
                id=position, provider=provider, model=model, base_url=base_url, began_at=record.time
            )
            self._latest[failover.served_at] = position
        failovers = (*dict.fromkeys((*incident.failovers, name)),)
        is_full = len(incident.steps) == _MOST_STEPS
        self.by_id[incident.id] = replace(
            incident,
            failovers=failovers,
            steps=(*incident.steps[:1], *incident.steps[1 + is_full :], step),
            left_out=incident.left_out + is_full,
            ended_at=None if self._standing.keys() & failovers else record.time,
        )
        if len(self.by_id) > KEPT and (
            over := [it.id for it in self.by_id.values() if it.ended_at]
        ):
            del self.by_id[over[0]]


def _stage(step: IncidentStep) -> object:
    return step.to, step.evidence.step, step.evidence.relapses


def _step(
    record: Record[Any], failover: ActiveFailover, before: IncidentStep | None
) -> IncidentStep:
    terms = record.data
    evidence = terms.evidence or (before and before.evidence)
    assert evidence
    return IncidentStep(
        time=record.time,
        kind=_kind(terms, record.actor != FAILOVER, before),
        failover=record.subject,
        definition=failover.definition,
        alias=failover.diversion.instead_of or "",
        to=failover.diversion.model,
        evidence=evidence,
        until=terms.barred_until or terms.kept_until,
        actor=record.actor,
        reason=record.reason,
    )


def _kind(terms: Terms, by_a_person: bool, before: IncidentStep | None) -> StepKind:
    if not (isinstance(terms, OverrideSet) and terms.evidence):
        return "ended" if by_a_person else "returned"
    if by_a_person:
        return "kept"
    if terms.evidence.step != "held":
        return "tried"
    return "relapsed" if before and terms.evidence.relapses > before.evidence.relapses else "moved"
