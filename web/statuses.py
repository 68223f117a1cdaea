"""The HTTP status of each error, and the JSON response that carries it."""

from starlette.responses import Response

from ..events.errors import ChangeError, LoopsteerError
from ..events.record import encode
from ..events.replies import Refused

_MISSING = (
    "loop",
    "definition",
    "catalog",
    "version",
    "turn",
    "override",
    "spend_limit",
    "team",
    "proposal",
)
_BY_KIND = {
    "bad_request": 400,
    "spend_limit": 402,
    "forbidden": 403,
    "needs_approval": 403,
    "proposal_closed": 409,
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


def refusal(error: LoopsteerError) -> Response:
    response = json_response(Refused(error=error.problem), status_of(error))
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="loopsteer", charset="UTF-8"'
    return response


def json_response(body: object, status: int = 200) -> Response:
    return Response(encode(body), status, media_type="application/json")
