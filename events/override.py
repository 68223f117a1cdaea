"""An override's terms, its events, and reports on how far it has come."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from .errors import Problem
from .value import EMPTY, Instant, Positive, Value

# The actor of automatic overrides. No client can use this name, since it has a colon.
FAILOVER = "loopsteer:failover"

ReturnStep = Literal["held", "one loop", "10%", "50%"]
OverrideStatus = Literal["applying", "active", "reverting", "reverted", "expired"]


class Select(Value, frozen=True, kw_only=True):
    """Which running loops an override is for."""

    all: bool = False
    labels: Mapping[str, str] = EMPTY
    selector: str | None = None
    definition: str | None = None
    percent: Annotated[float, Meta(ge=0, le=100)] | None = None
    revisions: tuple[Positive, ...] = ()  # of the definition; with none, any
    but: tuple[str, ...] = ()  # loops to leave out
    teams: tuple[str, ...] = ()  # only the definitions that these own. A member's are filled in.


class Parts(Value, frozen=True, kw_only=True):
    """What an override sets. The model is an alias."""

    mode: str | None = None
    model: str | None = None
    effort: str | None = None


class Evidence(Value, frozen=True, kw_only=True, omit_defaults=False):
    """What caused an automatic override, and how far its model has come back since."""

    requests: int
    faults: int  # of the provider
    kinds: Mapping[str, int]
    loops: int
    clients: int
    window: float  # seconds
    step: ReturnStep = "held"
    relapses: int = 0


class Terms(Value, frozen=True, kw_only=True):
    select: Select
    set: Parts
    when_model: str | None = None
    or_models: tuple[str, ...] = ()  # further aliases that count as `when_model` does
    when_providers: tuple[str, ...] = ()  # whose models count too
    when_base_url: str | None = None  # only at this endpoint; "" is the provider's own
    expires_at: Instant | None = None
    interrupt: bool = False
    handover: bool = False
    keeps_place: bool = False  # if false, new terms put this override on top of the others
    # Only a failover has these.
    evidence: Evidence | None = None
    kept_until: Instant | None = None  # no return is tried before then
    kept_by: str | None = None
    barred_until: Instant | None = None  # a person ended it, and it is not set again before then


class CarriedOverride(Value, frozen=True, kw_only=True, cache_hash=True):
    """An override as a loop carries it."""

    name: str
    set: Parts
    when_model: str | None = None
    or_models: tuple[str, ...] = ()
    when_providers: tuple[str, ...] = ()
    when_base_url: str | None = None
    handover: bool = False
    author: str
    reason: str | None = None
    team: str | None = None  # whose right its author used
    approved_by: str | None = None
    emergency: bool = False

    @property
    def replaces(self) -> tuple[str, ...]:
        """The aliases whose models it replaces."""
        return () if self.when_model is None else (self.when_model, *self.or_models)

    @property
    def is_conditional(self) -> bool:
        return bool(self.when_model or self.when_providers or self.when_base_url is not None)

    @property
    def is_automatic(self) -> bool:
        """True of a failover, which loops carried until 0.3.0."""
        return self.author == FAILOVER

    @property
    def effect(self) -> tuple[object, ...]:
        """Two overrides with the same effect give a loop the same setting."""
        conditions = self.when_model, self.or_models, self.when_providers, self.when_base_url
        return self.name, self.set, conditions, self.is_automatic


class OverrideSet(Terms, frozen=True, kw_only=True):
    pass


class FailoverSet(OverrideSet, frozen=True, kw_only=True):
    """A failover. It diverts turns, and no loop gets a record of it."""


class OverrideReverted(Terms, frozen=True, kw_only=True):
    pass


class OverrideExpired(Terms, frozen=True, kw_only=True):
    pass


OverrideEvent = OverrideSet | OverrideReverted | OverrideExpired


class OverrideReport(Terms, frozen=True, kw_only=True, omit_defaults=False):
    name: str
    version: int
    status: OverrideStatus
    updated_at: Instant
    updated_by: str
    reason: str | None
    matched: int = 0  # running loops that it selects, the refused ones included
    applied: int = 0  # loops that carry it
    adopted: int = 0  # of those, the ones with no turn open from before
    refused: int = 0
    resting: int = 0  # further loops that it selects, which take it as they wake
    in_turn: int = 0  # loops with a turn open from before it was applied, or removed
    lapsed: int = 0  # loops with such a turn whose lease expired, so that it may still run
    awaited: int = 0  # clients yet to check in after an outage; until then none is adopted

    @property
    def active(self) -> bool:
        return self.status in ("applying", "active")

    @property
    def sweeping(self) -> bool:
        return self.status in ("applying", "reverting")

    @property
    def selects_nothing(self) -> bool:
        return self.active and not (self.matched or self.resting)

    @property
    def settled(self) -> bool:
        return not self.sweeping and not self.in_turn and not self.awaited


class LoopRefusal(Problem, frozen=True, kw_only=True):
    """Why one loop cannot take an override."""

    loop: str


class LapsedTurn(Value, frozen=True):
    loop: str
    turn: str


class Move(Value, frozen=True, kw_only=True, omit_defaults=False):
    """In a dry run: how many loops would go from one selection to another."""

    loops: int
    before: Parts
    after: Parts
    effort_adjusted: bool
    smaller_window: bool
    against_failover: str | None = None  # one that keeps loops off the model that these go to
    lost_tools: tuple[str, ...] = ()
    diff: str | None = None  # of the instructions, unified, if the mode changes those
    # US dollars an hour, at these loops' recent use. None where a price is unknown.
    cost_before: float | None = None
    cost_after: float | None = None
