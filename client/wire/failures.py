"""Classifies a failed request, by its status and the provider's error."""

import json
import re
from contextlib import suppress
from typing import Any

from ...events.turn import Failure, FailureKind

# Causes that count whatever the status. The first that matches a code or a message wins.
# An error may quote the prompt, so a message counts only by how it begins.
_CAUSES: dict[FailureKind, re.Pattern[str]] = {
    "content_policy": re.compile(
        r"content_filter|invalid_prompt|moderation_blocked|\w+_policy(_violation)?$"
        r"|output blocked by content filtering|content exists risk|.{0,200} requires moderation"
    ),
    "context_length": re.compile(
        r"context_length_exceeded|exceed_context_size_error|request_too_large|prompt is too long"
        r"|this (model|endpoint)'s maximum (context|prompt) length|the input token count.*exceeds"
        r"|prompt contains \d+ tokens.{0,200}too large|input length and `max_tokens` exceed"
        r"|(litellm\.)?contextwindowexceedederror|please reduce the length of the messages"
        r"|your input exceeds the context window"
    ),
    "quota": re.compile(
        r"insufficient_quota|billing_(hard_limit_reached|not_active|error)|\w+_spend_limit_reached"
        r"|(your )?credit balance (is )?too low|insufficient (balance|credits)|key limit exceeded"
        r"|you have reached your specified (workspace )?api usage limits"
        r"|.{0,200}credit balance is too low to access the anthropic api"
    ),
    "rate_limit": re.compile(r"rate_limit_exceeded$"),
    "server": re.compile(r"capacity_exceeded$"),
    "auth": re.compile(
        r"api_key_invalid$|api key (not valid|expired)|please pass a valid api key"
        r"|incorrect api key provided"
    ),
}
_BY_STATUS: dict[int, FailureKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    408: "timeout",
    413: "context_length",
    429: "rate_limit",
    498: "server",  # Groq is out of capacity
}
# Inside a 200 there is no status to go by, and these codes stand for one.
_BY_CODE: dict[str, FailureKind] = {
    "api_error": "server",
    "internal_error": "server",
    "internal_server_error": "server",
    "overloaded_error": "server",
    "server_error": "server",
    "server_is_overloaded": "server",
    "service_unavailable": "server",
    "service_unavailable_error": "server",
    "timeout_error": "timeout",
    "vector_store_timeout": "timeout",
    "rate_limit_error": "rate_limit",
    "too_many_requests": "rate_limit",
    "authentication_error": "auth",
    "invalid_api_key": "auth",
    "permission_error": "auth",
    "model_not_found": "not_found",
    "not_found_error": "not_found",
}


def of_response(status: int, body: bytes) -> Failure:
    said: Any = None
    with suppress(ValueError):
        said = json.loads(body)
    return Failure(kind=_cause_of(_error_in(said)) or _by_status(status), status=status)


def of_error_in_success(said: Any) -> Failure:
    """Classifies an error that came under the status 200.

    An unknown code may be a refusal of the prompt, which must then go to no other provider.
    """
    error = _error_in(said)
    if kind := _cause_of(error):
        return Failure(kind=kind)
    code = str(error.get("code") or error.get("type") or "error").lower()
    if code == "error":  # the type of the event itself, so no cause is given
        return Failure(kind="server")
    if re.fullmatch(r"[45]\d\d", code):
        return Failure(kind=_by_status(int(code)))
    return Failure(kind=_BY_CODE.get(code, "request"))


def _error_in(said: Any) -> dict[str, Any]:
    if isinstance(said, list) and said:  # Gemini wraps its error in a list
        said = said[0]
    if not isinstance(said, dict):
        return {}
    error = said.get("error") or said
    return error if isinstance(error, dict) else {"code": said.get("code"), "message": error}


def _cause_of(error: dict[str, Any]) -> FailureKind | None:
    fields = [error.get(name) for name in ("code", "type", "message")]
    details = error.get("details")  # Anthropic gives one, and Gemini a list
    for detail in details if isinstance(details, list) else [details]:
        if isinstance(detail, dict):
            fields += [detail.get("error_code"), detail.get("reason")]
    texts = [text.lower() for text in fields if isinstance(text, str)]
    return next((kind for kind, each in _CAUSES.items() if any(map(each.match, texts))), None)


def _by_status(status: int) -> FailureKind:
    if status >= 500:
        return "server"
    # A redirect would take the key along, so it is not followed, and the URL is to be mended.
    return _BY_STATUS.get(status, "request" if status >= 400 else "not_found")
