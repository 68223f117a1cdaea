"""Turns what went wrong into an error of the API that was called."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_tb

import httpx2
from aiohttp import web

from ...events.errors import LoopsteerError
from ..caller import UNANSWERED
from ..turns.budget import ToolLimitExceeded, ToolNotAllowed
from ..turns.turn import TurnInterrupted
from ..wire.answers import MALFORMED, Json, serialized
from ..wire.connections import NETWORK_ERRORS
from ..wire.history import ThreadLost
from ..wire.provider import CannotEnforce
from ..wire.vendors import Api

log = logging.getLogger("loopsteer")

# These all get the status 400, the only one that no agent retries or takes for a bad key.
_CODES = {
    TurnInterrupted: "turn_interrupted",
    ToolLimitExceeded: "tool_limit_exceeded",
    ToolNotAllowed: "tool_not_allowed",
    CannotEnforce: "cannot_enforce",
}
_STATUSES = {"forbidden": 403, "unknown_loop": 404, "unknown_definition": 404}
_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


@dataclass(eq=False)
class Refusal(Exception):
    status: int
    code: str
    why: str

    @property
    def is_final(self) -> bool:
        return self.status < 500

    def response(self, api: Api) -> web.Response:
        return web.Response(
            status=self.status,
            body=serialized(self._body(api)),
            content_type="application/json",
            headers={"x-should-retry": "false" if self.is_final else "true"},
        )

    def events(self, api: Api) -> bytes:
        """The error as a stream's last events, for when the status has already been sent."""
        body = self._body(api)
        if api == "chat":
            return b"data: %s\n\n" % serialized(body)
        if api == "anthropic":
            return _event(body)
        # The SDKs read the first event. Codex reads the second, and retries any other code.
        failure = body["error"] | {"code": "invalid_prompt" if self.is_final else "server_error"}
        failed = {"object": "response", "status": "failed", "output": [], "error": failure}
        return _event(body["error"] | body | {"type": "error", "sequence_number": 0}) + _event(
            {"type": "response.failed", "response": failed, "sequence_number": 0}
        )

    def _body(self, api: Api) -> Json:
        message = f"loopsteer{' refused this request' if self.is_final else ''}: {self.why}"
        if api == "anthropic":
            kind, details = _ANTHROPIC_TYPES.get(self.status), {"error_code": self.code}
            error = {"type": kind or "api_error", "message": message, "details": details}
            return {"type": "error", "error": error}
        kind = "invalid_request_error" if self.is_final else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": self.code}}


def bad_request(why: str) -> Refusal:
    return Refusal(400, "bad_request", why)


@contextmanager
def reading_the_body() -> Iterator[None]:
    try:
        yield
    except (*MALFORMED, LookupError, RecursionError):
        raise bad_request("its body does not have the form that this API takes") from None


def refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return Refusal(error.status, error.code, error.why)  # without its traceback
        case ThreadLost():  # on which Anthropic's SDK sends the whole history
            return Refusal(404, "thread_not_found", str(error))
        case _ if code := _CODES.get(type(error)):
            hint = "; here, `keys` is --provider-key URL=VARIABLE" * ("keys={" in str(error))
            return Refusal(400, code, f"{error}{hint}")
        case LoopsteerError():
            status = 503 if isinstance(error, UNANSWERED) else _STATUSES.get(error.kind, 400)
            return Refusal(status, error.kind, error.message)
        case TimeoutError() | httpx2.TimeoutException():
            return Refusal(504, "provider_timeout", "the provider did not answer in time")
        case _ if isinstance(error, NETWORK_ERRORS):
            return Refusal(502, "provider_failed", f"the provider gave no whole answer: {error}")
    # The error's own text may quote a prompt.
    log.error(
        "%s in the gateway:\n%s", type(error).__name__, "".join(format_tb(error.__traceback__))
    )
    return Refusal(500, "internal_error", f"the gateway failed with {type(error).__name__}")


def _event(data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (data["type"].encode(), serialized(data))
