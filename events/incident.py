"""An outage of one model, as the records of its failovers tell it."""

from collections.abc import Mapping
from typing import Literal

from .override import Evidence
from .value import EMPTY, Instant, Value

StepKind = Literal["moved", "tried", "relapsed", "kept", "returned", "ended"]


class IncidentStep(Value, frozen=True, kw_only=True, omit_defaults=False):
    """What one record of a failover did."""

    time: Instant
    kind: StepKind  # only a person keeps or ends a failover
    failover: str
    definition: str
    alias: str  # of the model that failed
    to: str  # the alias of its fallback
    evidence: Evidence
    until: Instant | None  # for which a person kept it, or ended it
    actor: str
    reason: str | None


class Incident(Value, frozen=True, kw_only=True, omit_defaults=False):
    """It lasts while any definition has a failover from the model, whatever its trials show."""

    id: int  # the position of its first record
    provider: str
    model: str
    base_url: str
    began_at: Instant
    ended_at: Instant | None = None
    failovers: tuple[str, ...] = ()  # all that it has had
    steps: tuple[IncidentStep, ...] = ()  # oldest first. In a list, only the latest
    left_out: int = 0  # steps after the first, of a long incident
    moved: Mapping[str, int] = EMPTY  # how many loops each failover in force diverts
    # By failover: from when on the next run tries the model. One that is on trial has none.
    next_trials: Mapping[str, Instant] = EMPTY
