"""Classes what went wrong with a request, from its status and the provider's error."""

import re
from contextlib import suppress
from typing import Any

import orjson

from ....events.turn import Failure, FailureKind

# An error may quote the prompt, so a message counts only by how it begins.
_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard_limit_reached|not_active|error)"
    r"|(your )?credit balance (is )?too low|insufficient (balance|credits)"
    r"|you have reached your specified (workspace )?api usage limits"
    r"|.{0,200}credit balance is too low to access the anthropic api"
)
_CONTEXT = re.compile(
    r"context_length_exceeded|exceed_context_size_error|request_too_large|prompt is too long"
    r"|this (model|endpoint)'s maximum context length|the input token count.*exceeds"
)
_POLICY = re.compile(
    r"content_filter|content_policy_violation|invalid_prompt|moderation_blocked"
    r"|output blocked by content filtering|content exists risk|.{0,200} requires moderation"
)
_BY_STATUS: dict[int, FailureKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    408: "timeout",
    413: "context_length",
    429: "rate_limit",
}


def of_response(status: int, body: bytes) -> Failure:
    said: Any = None
    with suppress(orjson.JSONDecodeError):
        said = orjson.loads(body)
    return Failure(kind=_named(_error_in(said)) or _by_status(status), status=status)


def of_error_in_success(said: Any) -> Failure:
    """The status said that all was well, and then the body did not."""
    error = _error_in(said)
    if kind := _named(error):
        return Failure(kind=kind)
    if isinstance(code := error.get("code"), int) and 400 <= code < 600:
        return Failure(kind=_by_status(code))
    return Failure(kind="request" if error.get("type") == "invalid_request_error" else "server")


def _error_in(said: Any) -> dict[str, Any]:
    if isinstance(said, list) and said:  # Gemini's
        said = said[0]
    if not isinstance(said, dict):
        return {}
    error = said.get("error") or said
    return error if isinstance(error, dict) else {"message": error}


def _named(error: dict[str, Any]) -> FailureKind | None:
    fields = (error.get(name) for name in ("code", "type", "message"))
    texts = [text.lower() for text in fields if isinstance(text, str)]
    patterns: dict[FailureKind, re.Pattern[str]] = {
        "content_policy": _POLICY,
        "context_length": _CONTEXT,
        "quota": _QUOTA,
    }
    return next((kind for kind, each in patterns.items() if any(map(each.match, texts))), None)


def _by_status(status: int) -> FailureKind:
    if status >= 500:
        return "server"
    # A redirect would take the key along, so it is not followed, and the URL is to be mended.
    return _BY_STATUS.get(status, "request" if status >= 400 else "not_found")
