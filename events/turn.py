"""The events of a turn. Each holds the whole turn, so that any one can be read by itself."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from .diversion import Diversion
from .loop import Handle, Revision, Selection
from .spend import Spend
from .value import EMPTY, Instant, Value

# "withdrawn" closes a turn that was recorded but never ran.
Ending = Literal["done", "failed", "interrupted", "withdrawn"]

ProviderFault = Literal["server", "connection", "timeout", "rate_limit", "quota"]
OtherFault = Literal["auth", "not_found", "request", "context_length", "content_policy", "agent"]
FailureKind = ProviderFault | OtherFault
PROVIDER_FAULTS: frozenset[str] = frozenset(get_args(ProviderFault))


class Failure(Value, frozen=True):
    """Why a request failed. It never holds the provider's text, which can quote a prompt."""

    kind: FailureKind
    status: Annotated[int, Meta(ge=100, le=999)] | None = None  # of HTTP

    @property
    def is_providers(self) -> bool:
        return self.kind in PROVIDER_FAULTS


class SpendStop(Value, frozen=True):
    """The spend limit that refused one of a turn's requests."""

    limit: str
    each_loop: bool = False
    unpriced: bool = False  # the model has no price, so it is refused however much is left


class OfflineSetting(Selection, frozen=True, kw_only=True):
    """What a turn ran on whose loop began offline, so that it pinned no version."""

    definition: Revision


class TurnState(Value, frozen=True, kw_only=True):
    turn: str
    version: int  # of the loop, as pinned
    record_hash: str  # of that version's record
    lease: float
    started_at: Instant
    expires_at: Instant
    stale: bool
    trace_id: str | None = None
    setting: OfflineSetting | None = None  # with version 0
    lease_id: str | None = None  # of its client's lease; without one, it has a lease of its own
    continues: str | None = None  # the turn whose run this one carries on
    run: str | None = None  # the first turn of that run, where that is not `continues`
    host: str | None = None  # the machine or pod that ran it
    fallback: str | None = None  # the alias that it ran on in place of the loop's model
    diverted_by: Diversion | None = None  # the record that chose that alias, if the run did not

    @property
    def run_id(self) -> str:
        return self.run or self.continues or self.turn

    @property
    def chose_model(self) -> bool:
        """Whether the run itself asked for its fallback."""
        return self.fallback is not None and self.diverted_by is None

    def runs_on(self, pinned: Handle) -> Handle:
        """What the turn runs on, given the Handle of the version that it pins."""
        if self.diverted_by:
            return pinned.diverted(self.diverted_by)
        return pinned.on_listed(self.fallback) if self.fallback else pinned


class TurnStarted(TurnState, frozen=True, kw_only=True):
    repinned: bool = False  # a change raced the start, and this record corrects the first


class TurnRenewed(TurnState, frozen=True, kw_only=True):
    lapsed: bool = False  # true if the lease expired, and was not renewed
    spent: Spend | None = None  # its running total, for a reader that has missed the reports


class TurnOutcome(TurnState, frozen=True, kw_only=True):
    served_model: str | None = None  # of the last request
    served_models: tuple[str, ...] = ()  # all, where there were several
    sent_effort: str | None = None
    usage: Mapping[str, Any] | None = None
    failure: Failure | None = None
    model: str | None = None  # the name of the one that it ran on
    cost: float | None = None  # in US dollars, the sum over its requests; None if that is unknown
    no_request: bool = False  # it asked no model, so it names none
    stopped_by: SpendStop | None = None


class TurnEnded(TurnOutcome, frozen=True, kw_only=True):
    outcome: Ending
    ended_at: Instant
    reported: bool = False
    spend: tuple[Spend, ...] = ()  # running totals that no report held. The last is the whole
    # So that a canary's comparison needs no other record.
    definition: Revision | None = None
    in_place_of: str | None = None  # the name of the loop's own model, if it ran on another


TurnEvent = TurnStarted | TurnRenewed | TurnEnded


class TurnReport(TurnOutcome, frozen=True, kw_only=True, omit_defaults=False):
    actor: str
    outcome: Ending | Literal["abandoned"] | None  # None while it is open
    ended_at: Instant | None = None
    estimated: int = 0  # requests whose cost is a guess
    unpriced: int = 0  # requests whose cost is not known
    scores: Mapping[str, float] = EMPTY  # of its run
