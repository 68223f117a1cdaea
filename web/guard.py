"""What every request must pass, and what every response carries."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from yarl import URL

from ..events import limits
from ..events.errors import ChangeError, quoted
from ..events.model import LOOPBACK
from .statuses import refusal

_BODY_WITHIN = 30  # seconds
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    """Refuses requests from other sites. Checks Host against DNS rebinding, and Origin."""

    def __init__(self, app: ASGIApp, address: str, public_url: str | None) -> None:
        self._app = app
        self._public = public_url
        self._hosts = {*LOOPBACK, address, urlsplit(public_url or "").hostname or address}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Only a static file has an ETag. A browser may keep it, and asks if it has changed.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        app = self._app
        if why := self._why_foreign(Headers(scope=scope)):
            app = refusal(ChangeError("forbidden", why))
        await app(scope, receive, send_guarded)

    def _why_foreign(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in self._hosts:
            return f"this server is not known as {quoted(host)}; start it with --public-url"
        if origin is not None and origin not in (f"http://{host}", self._public):
            return f"a page at {quoted(origin)} may not use this server"
        return None


def origin_of(public_url: str) -> str:
    """Returns the origin as a browser sends it: lower-case ASCII, no default port, no slash."""
    with suppress(ValueError):
        url = URL(public_url.strip())
        if url.scheme in ("http", "https") and url.host and url.path == "/":
            return str(url.origin())
    message = f"{quoted(public_url)} is no public URL; write https://host[:port]"
    raise ChangeError("bad_request", message, field="public_url")


async def read_body(request: Request, limit: int) -> bytes:
    """Reads a request's body, up to the limit, whatever Content-Length says."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_WITHIN):
            async for chunk in request.stream():
                body += chunk
                limits.check_size("the body", len(body), limit)
    except (TimeoutError, ClientDisconnect):
        raise ChangeError("bad_request", "the body did not arrive whole") from None
    return bytes(body)
