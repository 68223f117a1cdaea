"""An override's terms, its events, and reports on how far it has come."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from .errors import Problem
from .value import EMPTY, Instant, Value, freeze

OverrideStatus = Literal["applying", "active", "reverting", "reverted", "expired"]


class Select(Value, frozen=True, kw_only=True):
    """Which running loops an override is for."""

    all: bool = False
    labels: Mapping[str, str] = EMPTY
    selector: str | None = None
    definition: str | None = None
    percent: Annotated[float, Meta(ge=0, le=100)] | None = None

    def __post_init__(self) -> None:
        freeze(self, "labels")


class Parts(Value, frozen=True, kw_only=True):
    """What an override sets. The model is an alias."""

    mode: str | None = None
    model: str | None = None
    effort: str | None = None


class Terms(Value, frozen=True, kw_only=True):
    select: Select
    set: Parts
    when_model: str | None = None
    or_models: tuple[str, ...] = ()  # further aliases that count as `when_model` does
    expires_at: Instant | None = None
    interrupt: bool = False


class CarriedOverride(Value, frozen=True, kw_only=True):
    """An override as a loop carries it."""

    name: str
    set: Parts
    when_model: str | None = None
    or_models: tuple[str, ...] = ()
    author: str
    reason: str | None = None

    @property
    def replaces(self) -> tuple[str, ...]:
        """The aliases whose models it replaces; with none, it replaces any."""
        return () if self.when_model is None else (self.when_model, *self.or_models)

    @property
    def effect(self) -> tuple[object, ...]:
        """Two overrides with the same effect need no record to go from one to the other."""
        return self.name, self.set, self.when_model, self.or_models


class OverrideSet(Terms, frozen=True, kw_only=True):
    pass


class OverrideSetV2(OverrideSet, frozen=True, kw_only=True):
    """With a `selector` or `or_models`, which a reader of v1 would pass over."""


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
    in_turn: int = 0  # loops with a turn open from before it was applied, or removed

    @property
    def active(self) -> bool:
        return self.status in ("applying", "active")

    @property
    def sweeping(self) -> bool:
        return self.status in ("applying", "reverting")

    @property
    def settled(self) -> bool:
        return not self.sweeping and not self.in_turn


class LoopRefusal(Problem, frozen=True, kw_only=True):
    """Why one loop cannot take an override."""

    loop: str


class Move(Value, frozen=True, kw_only=True, omit_defaults=False):
    """In a dry run: how many loops would go from one selection to another."""

    loops: int
    before: Parts
    after: Parts
    effort_adjusted: bool
    smaller_window: bool
