"""The HTTP status of each error."""

from ..events.errors import ChangeError, LoopsteerError

_MISSING = "loop", "definition", "catalog", "version", "turn", "override"
_BY_KIND = {
    "bad_request": 400,
    "forbidden": 403,
    **{f"unknown_{thing}": 404 for thing in _MISSING},
    **dict.fromkeys(("version_conflict", "command_id_reused", "loop_exists"), 409),
    "journal_replaced": 409,
    "too_large": 413,
    "overloaded": 429,
    "unavailable": 503,
    "outcome_unknown": 504,
}
_OTHER = 422
REFUSALS = sorted({*_BY_KIND.values(), 401, _OTHER})


class NotLoggedIn(ChangeError):
    """There is no login, or NATS refused it."""


class NoSuchAddress(ChangeError):
    """No route has this method and path."""


def status_of(error: LoopsteerError) -> int:
    if isinstance(error, NotLoggedIn):
        return 401
    return 404 if isinstance(error, NoSuchAddress) else _BY_KIND.get(error.kind, _OTHER)
