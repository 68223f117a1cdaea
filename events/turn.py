"""The events of a turn. Each holds the whole turn, so that any one can be read by itself."""

from collections.abc import Mapping
from typing import Any, Literal

from .value import Instant, Value, freeze

# "withdrawn" closes a turn that was recorded but never ran.
Ending = Literal["done", "failed", "interrupted", "withdrawn"]


class TurnState(Value, frozen=True, kw_only=True):
    turn: str
    version: int  # of the loop, as pinned
    record_hash: str  # of that version's record
    lease: float
    started_at: Instant
    expires_at: Instant
    stale: bool
    trace_id: str | None = None


class TurnStarted(TurnState, frozen=True, kw_only=True):
    repinned: bool = False  # a change raced the start, and this record corrects the first


class TurnRenewed(TurnState, frozen=True, kw_only=True):
    pass


class TurnEnded(TurnState, frozen=True, kw_only=True):
    outcome: Ending
    ended_at: Instant
    served_model: str | None = None
    sent_effort: str | None = None
    usage: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        freeze(self, "usage")


TurnEvent = TurnStarted | TurnRenewed | TurnEnded


class TurnReport(TurnState, frozen=True, kw_only=True, omit_defaults=False):
    actor: str
    outcome: Ending | Literal["abandoned"] | None  # None while it is open
    ended_at: Instant | None = None
    served_model: str | None = None
    sent_effort: str | None = None
    usage: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        freeze(self, "usage")
