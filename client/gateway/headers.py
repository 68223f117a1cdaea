"""Decides which headers cross the gateway, in each direction."""

import re
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes

import httpx2
from aiohttp import web

from ...events.record import TRACEPARENT
from ..turns.turn import Turn

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"content-encoding", b"content-length", b"proxy-authenticate", b"proxy-authorization"),
}
_NOT_TO_THE_PROVIDER = {*_HOP_BY_HOP, b"accept-encoding", b"content-type", b"cookie", b"expect"}
# An agent that followed a redirect would take its token along.
_NOT_TO_THE_AGENT = {*_HOP_BY_HOP, b"alt-svc", b"location", b"set-cookie"}
_SHORTEST_SECRET = 12  # a shorter one may be part of a word by chance


@lru_cache
def pattern_of(secret: str) -> re.Pattern[bytes]:
    """Finds a token or a key. A short one, as local servers take, counts only as a whole word."""
    text = re.escape(secret.encode())
    return re.compile(text if len(secret) >= _SHORTEST_SECRET else rb"(?<![\w-])%s(?![\w-])" % text)


def for_provider(request: web.BaseRequest, body: bytes, token: str) -> httpx2.Request:
    """The agent's request, without the gateway's token and the `Loopsteer-` headers."""
    holds_token = pattern_of(token).search
    headers = [
        (name, value)
        for name, value in request.raw_headers
        if name.lower() not in _NOT_TO_THE_PROVIDER
        and not name.lower().startswith(b"loopsteer-")
        and not holds_token(value)
    ]
    headers.append((b"content-type", b"application/json"))
    parameters = request.rel_url.raw_query_string.split("&")
    query = "&".join(each for each in parameters if not holds_token(unquote_to_bytes(each)))
    return httpx2.Request("POST", f"/?{query}", headers=headers, content=body)


def for_agent(response: httpx2.Response) -> list[tuple[str, str]]:
    return [
        (name.decode(), value.decode(errors="replace"))
        for name, value in response.headers.raw
        if name.lower() not in _NOT_TO_THE_AGENT
    ]


def naming(turn: Turn) -> dict[str, str]:
    """The headers that tell the agent which turn served its request."""
    return {
        "Loopsteer-Turn": turn.id,
        "Loopsteer-Version": str(turn.version),
        "Loopsteer-Model": quote(turn.model.name if turn.model else "", safe="/:@+"),
    }


def trace_id_of(request: web.BaseRequest) -> str | None:
    found = TRACEPARENT.fullmatch(request.headers.get("traceparent", ""))
    return found["trace_id"] if found else None


def text_of(request: web.BaseRequest, name: str) -> str | None:
    """A header's text, whether it came as UTF-8 or, as JavaScript sends it, as Latin-1."""
    if (value := request.headers.get(name)) is None:
        return None
    data = value.strip().encode(errors="surrogateescape")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
