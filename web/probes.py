"""/healthz and /readyz. They take any Host, since a kubelet sends the pod's address."""

import asyncio
from contextlib import suppress

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..transport.endpoint import Endpoint
from .logins import Logins

_CONNECTS_WITHIN = 2.0  # seconds


class Probes:
    def __init__(self, app: ASGIApp, logins: Logins, endpoint: Endpoint) -> None:
        self._app, self._logins, self._endpoint = app, logins, endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] in ("/healthz", "/readyz"):
            why = scope["path"] == "/readyz" and await self._why_not_ready()
            app = PlainTextResponse(f"{why or 'ok'}\n", 503 if why else 200)
        await app(scope, receive, send)

    async def _why_not_ready(self) -> str | None:
        if anyone := self._logins.anyone:
            return None if await anyone.steer.ping() else "loopsteer cannot be reached"
        # With no login of our own we cannot ask the service, and NATS would log each refusal.
        nodes = await asyncio.gather(*(_listens(*node) for node in self._endpoint.nodes))
        return None if any(nodes) else "NATS cannot be reached"


async def _listens(host: str, port: int) -> bool:
    with suppress(OSError):
        _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), _CONNECTS_WITHIN)
        writer.close()
        return True
    return False
