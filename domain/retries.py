"""Where and when a request that has failed is sent next. Times are in seconds."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ..events.health import Place
from ..events.turn import Failure

_QUICK_PAUSE = 0.05  # a blip, such as a reset connection, should not cost a change of model
_BLIPS = ("server", "connection")
# The earliest time of each retry, counted from the first try. The SDKs retry about as much.
_RETRIES_AT = (0.5, 1.5)
_MODEL_SPECIFIC = ("auth", "not_found", "context_length")


class Try(NamedTuple):
    """One sending of a request, which failed."""

    model: Place
    failure: Failure
    ended: float
    retry_after: float | None = None  # None: do not retry this model. 0: no wait was named
    is_fallback: bool = False

    @property
    def may_go_elsewhere(self) -> bool:
        """True for a provider's fault, or a fallback's own limit. False for a refused prompt."""
        lacks = self.is_fallback and self.failure.kind in _MODEL_SPECIFIC
        return self.failure.is_providers or lacks


class NextTry(NamedTuple):
    model: Place
    not_before: float = -inf


def next_try(tries: Sequence[Try], models: Sequence[Place]) -> NextTry | None:
    """The next attempt among `models`, which are best first. None if the request fails.

    Every model is tried before any is waited for.
    """
    last = tries[-1]
    by_model = {model: [it for it in tries if it.model == model] for model in models}
    refusals = (it for it in tries if it is last or it.retry_after is None)
    if refused := next((it for it in refusals if not it.may_go_elsewhere), None):
        # Send a refused prompt to no new model. But if the first model only rate-limited us, retry
        # it.
        was_limited = tries[0].failure.kind == "rate_limit" and refused.failure.kind == "request"
        return _retry(by_model.get(tries[0].model if was_limited else refused.model, []))
    is_blip = last.failure.kind in _BLIPS and not last.retry_after
    if is_blip and last.model in models[:1] and len(by_model[last.model]) == 1:
        return NextTry(last.model, last.ended + _QUICK_PAUSE)
    for model, earlier in by_model.items():
        if not earlier:
            return NextTry(model)
    # Waiting for every dead fallback too would multiply the load of an outage.
    worth_waiting_for = [
        earlier
        for model, earlier in by_model.items()
        if model == tries[0].model or earlier[-1].failure.kind == "rate_limit"
    ]
    retries = filter(None, map(_retry, worth_waiting_for))
    return min(retries, key=lambda retry: retry.not_before, default=None)


def _retry(earlier: Sequence[Try]) -> NextTry | None:
    if not 0 < len(earlier) <= len(_RETRIES_AT) or (last := earlier[-1]).retry_after is None:
        return None
    if last.retry_after:
        return NextTry(last.model, last.ended + last.retry_after)
    return NextTry(last.model, earlier[0].ended + _RETRIES_AT[len(earlier) - 1])
