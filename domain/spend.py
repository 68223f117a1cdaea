"""A turn's running totals. Any of them may be lost or come twice, and the sum stays right."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from operator import ge

from msgspec.structs import astuple, replace

from ..events import limits
from ..events.model import Model
from ..events.spend import RequestUsage, Spend
from ..events.turn import TurnEnded
from .prices import DIGITS, charge_for
from .tokens import Tokens, Usage

# In each pair: if there are more totals than the first, keep one for each period of those seconds.
_THINNING = (8, 60), (limits.TOTALS, 900), (limits.TOTALS, 3600), (limits.TOTALS, 86400)


def plus(total: Spend | None, more: Spend, times: int = 1) -> Spend:
    """Returns `more` plus `times` the total, with the time of `more`."""
    if total is None:
        return more
    return Spend(
        at=more.at,
        requests=more.requests + times * total.requests,
        input_tokens=more.input_tokens + times * total.input_tokens,
        cached_input_tokens=more.cached_input_tokens + times * total.cached_input_tokens,
        output_tokens=more.output_tokens + times * total.output_tokens,
        cost=round(more.cost + times * total.cost, DIGITS),
        estimated=more.estimated + times * total.estimated,
        unpriced=more.unpriced + times * total.unpriced,
    )


def newer(counted: Spend | None, totals: Iterable[Spend]) -> list[Spend]:
    """The totals that go beyond what is counted, and beyond each other."""
    found = []
    for total in totals:
        if counted is None or _goes_beyond(total, counted):
            found.append(counted := total)
    return found


def is_credible(total: Spend) -> bool:
    """False for a total so large that a sum with it could not be stored."""
    return all(count < 2**60 for count in astuple(total)[1:])


def increases(counted: Spend | None, totals: Iterable[Spend]) -> Iterator[Spend]:
    """What each newer total adds, at the time of its request."""
    for total in newer(counted, totals):
        yield plus(counted, total, -1)
        counted = total


def thinned(totals: list[Spend]) -> list[Spend]:
    """Drops totals until they fit a command. A later total of the same period covers each."""
    for most, seconds in _THINNING:
        if len(totals) <= most:
            return totals
        totals = [
            total
            for total, after in pairwise(totals)
            if total.at.timestamp() // seconds != after.at.timestamp() // seconds
        ] + totals[-1:]
    return totals[-limits.TOTALS :]


def totals_of(end: TurnEnded) -> Sequence[Spend]:
    """An end's running totals. A record from before 0.3.0 counts as one, at its start."""
    if end.spend or not (end.usage or end.served_model):
        return end.spend
    tokens = Tokens.of(end.usage)
    requests = max(round(tokens.requests), 1)
    total = Spend(
        at=end.started_at,
        requests=requests,
        input_tokens=round(tokens.input),
        cached_input_tokens=round(tokens.cached),
        output_tokens=round(tokens.output),
        cost=end.cost or 0.0,
        unpriced=requests if end.cost is None else 0,
    )
    return (total,)


def priced(
    counted: Spend | None, requests: Iterable[RequestUsage], model: Model | None, now: datetime
) -> Iterator[Spend]:
    """The totals after each request that is new. A number that was skipped counts as unpriced."""
    for request in sorted(requests, key=lambda request: request.number):
        if (new := request.number - (counted.requests if counted else 0)) > 0:
            usage = request.usage and {**request.usage, "requests": 1}
            charge = charge_for(model, usage, request.at or now, request.served_model)
            charge = replace(charge, requests=new, unpriced=charge.unpriced + new - 1)
            yield (counted := plus(counted, charge))


def rest_of(usage: Usage | None, counted: Spend) -> Usage | None:
    """What a whole turn's `usage` holds beyond the requests that are counted, if anything."""
    whole = Tokens.of(usage)
    rest = Tokens(
        input=max(whole.input - counted.input_tokens, 0),
        cached=max(whole.cached - counted.cached_input_tokens, 0),
        output=max(whole.output - counted.output_tokens, 0),
        requests=max(whole.requests - counted.requests, 0),
    )
    return rest.as_usage() if rest.any else None


def as_usage(total: Spend) -> Usage:
    counts = total.input_tokens, total.cached_input_tokens, total.output_tokens
    return Tokens(*counts, requests=total.requests).as_usage()


def _goes_beyond(total: Spend, counted: Spend) -> bool:
    shrinks = not all(map(ge, astuple(total)[1:], astuple(counted)[1:]))
    return total.requests > counted.requests and not shrinks
