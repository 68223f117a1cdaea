"""How much of a limit one client is granted, and which marks an account has passed."""

from collections.abc import Iterator

from ..events.spend_limit import (
    DIGITS,
    LimitState,
    SpendLimit,
    SpendMark,
    SpendReached,
    SpendWarned,
    Standing,
)
from ..events.value import recast

# The most that one ask adds to a grant, as a share of the limit. A killed client loses that much.
_MOST, _MOST_OF_ONE_LOOPS = 0.05, 0.25
_LEAST = 0.001  # of the limit; a smaller grant is not worth a round trip
_PARTS = 4  # split what is free into this many parts a client, so grants shrink near the limit
_NEGLIGIBLE = 1e-6  # dollars, which are not worth dividing


def more_for(limit: SpendLimit, standing: Standing, keep: float, want: float) -> float:
    """The dollars to grant a client on top of `keep`, which it retains of its last grant."""
    free = round(standing.free + standing.granted - keep, DIGITS)
    if standing.counting or free <= 0 or not want:
        return 0
    most = limit.dollars * (_MOST_OF_ONE_LOOPS if limit.each_loop else _MOST)
    part = free if free < _NEGLIGIBLE else free / (_PARTS * standing.clients)
    return min(max(want, limit.dollars * _LEAST), most, part)


def fair_part(standing: Standing) -> float:
    """The most that a client keeps of a grant, so that near the limit others get some too."""
    return max(standing.left, 0) / (2 * standing.clients)


def share_in_outage(standing: Standing) -> float:
    """What one client may spend beyond its grant while loopsteer cannot be reached."""
    return max(standing.free, 0) / standing.clients


def state_of(limit: SpendLimit, standing: Standing) -> LimitState:
    if standing.is_reached:
        return "reached"
    return (
        "warning" if standing.left <= round(limit.dollars * (1 - limit.warn_at), DIGITS) else "ok"
    )


def marks_passed(limit: SpendLimit, standing: Standing) -> Iterator[SpendMark]:
    state = state_of(limit, standing)
    told = {"per": limit.per, "then_model": limit.then_model, "granted": 0, "clients": 1}
    if state != "ok" and limit.dollars:
        yield recast(standing, SpendWarned, **told)
    if state == "reached":
        yield recast(standing, SpendReached, **told)
