"""What requests to models have used, and what that cost."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from . import limits
from .value import Count, Instant, Value, freeze, in_utc


class Spend(Value, frozen=True, kw_only=True):
    """One request, made at `at`; or a turn's running total, up to and with that request."""

    at: Instant
    requests: Count = 0  # only grows, so it orders a turn's totals
    input_tokens: Count = 0  # the cached ones included
    cached_input_tokens: Count = 0
    output_tokens: Count = 0  # reasoning included
    cost: Annotated[float, Meta(ge=0, le=10**24)] = 0.0  # in US dollars, as far as it is known
    estimated: Count = 0  # requests whose cost is a guess
    unpriced: Count = 0  # requests whose cost is not known, or only in part

    def __post_init__(self) -> None:
        in_utc(self, "at")

    @property
    def known_cost(self) -> float | None:
        """The cost, or None if it is 0 only because a request is unpriced."""
        return self.cost if self.cost or not self.unpriced else None


class RequestUsage(Value, frozen=True, kw_only=True):
    """One request of a turn, for the service to price."""

    number: Annotated[int, Meta(ge=1, le=10**9)]  # 1 for the turn's first, so it is counted once
    usage: Mapping[str, Any] | None = None  # as the provider gave it
    at: Instant | None = None  # when it was made; by default, now
    served_model: str | None = None

    def __post_init__(self) -> None:
        limits.check_text("served_model", self.served_model, limits.REASON)
        in_utc(self, "at")
        freeze(self)


class TurnSpent(Value, frozen=True, kw_only=True):
    """An open turn's latest running totals, oldest first."""

    loop: str
    turn: str
    spend: tuple[Spend, ...] = ()


class TurnSpend(TurnSpent, frozen=True, kw_only=True):
    """As an agent reports it: with its own totals, or with requests for the service to price."""

    requests: tuple[RequestUsage, ...] = ()
