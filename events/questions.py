"""The answers to questions about the whole fleet: its log, its turns and what they used."""

from collections.abc import Mapping

from .turn import TurnReport
from .value import EMPTY, Instant, Value

GROUPS = ("model", "definition", "revision", "loop", "day", "hour", "minute")  # and `label:KEY`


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


class FleetTurn(TurnReport, frozen=True, kw_only=True, omit_defaults=False):
    loop: str
    labels: Mapping[str, str]  # at the version that it pinned


class UsageRow(Value, frozen=True, kw_only=True, omit_defaults=False):
    group: Mapping[str, str | None]
    turns: int
    failures: int
    seconds: float  # that a turn took, on average
    input_tokens: int  # the cached ones included
    cached_input_tokens: int
    output_tokens: int
    cost: float | None  # in US dollars, of the turns that have a price; None if none has
    unpriced: int  # turns that used tokens at an unknown price
