"""The answers to questions about the whole fleet: its log, its turns and what they used."""

from collections.abc import Mapping

from .turn import TurnReport
from .value import EMPTY, Instant, Value

# The ways to group usage, besides `label:KEY`. A team is the one that owns the definition now.
GROUPS = ("model", "definition", "revision", "team", "loop", "day", "hour", "minute")


class Difference(Value, frozen=True, rename={"before": "from", "after": "to"}):
    field: str
    before: str | None
    after: str | None


class LogLine(Value, frozen=True, kw_only=True, omit_defaults=False):
    """One decision: a record, with the loops' records that the service made of it."""

    position: int
    time: Instant
    kind: str
    name: str
    version: int
    type: str  # such as `mode_changed`
    actor: str
    reason: str | None
    labels: Mapping[str, str] = EMPTY  # of a loop, at that time
    loops: int = 0  # that were swept because of it
    changes: tuple[Difference, ...] = ()
    diff: str | None = None  # of the prompts, unified
    team: str | None = None  # whose right was used
    proposal: str | None = None
    approved_by: str | None = None
    emergency: bool = False


class FleetTurn(TurnReport, frozen=True, kw_only=True, omit_defaults=False):
    loop: str
    labels: Mapping[str, str]  # at the version that it pinned


class UsageRow(Value, frozen=True, kw_only=True, omit_defaults=False):
    """A turn counts once it has ended, at its start. A request counts when it was made."""

    group: Mapping[str, str | None]
    turns: int
    failures: int
    seconds: float  # that a turn took, on average
    input_tokens: int  # the cached ones included
    cached_input_tokens: int
    output_tokens: int
    cost: float | None  # in US dollars, as far as it is known; None if none of it is
    unpriced: int  # turns with a request whose cost is not known
    estimated: int = 0  # turns with a request whose cost is a guess
    requests: int = 0
    cost_per_turn: float | None = None  # the mean over the turns that have a cost
    p50_seconds: float | None = None  # half of the turns took no longer
    p95_seconds: float | None = None
    p99_seconds: float | None = None
    scores: Mapping[str, float] = EMPTY  # the mean of each, over the runs that have it
