"""The gateway's HTTP server: its bounds, its health, and finishing its streams before it stops."""

import asyncio
import logging
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address

from aiohttp import web

from ...events.model import LOOPBACK
from .refusals import Refusal, refusal_for
from .routes import Gateway, api_of

REQUESTS = 4096  # at once
CONNECTIONS = 2 * REQUESTS

_KEEP_ALIVE = 120.0  # seconds, which is longer than agents keep an idle connection

# aiohttp would log the bytes of a request that it cannot parse, and those may be a prompt's.
_SILENT = logging.Logger("loopsteer.gateway", logging.CRITICAL)


class Server(web.Server):
    def __init__(self, gateway: Gateway, listener: socket.socket) -> None:
        super().__init__(
            self._answer,
            handler_cancellation=True,  # so that the provider stops when the agent hangs up
            keepalive_timeout=_KEEP_ALIVE,
            access_log=None,
            logger=_SILENT,
        )
        host, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self._gateway = gateway
        self._listener = listener
        self._hosts = {*LOOPBACK, host} if ip_address(host).is_loopback else None
        self._under_way: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Server"]:
        """At its end, the requests under way are dropped, and the runs end."""
        self._accepting = await asyncio.get_running_loop().create_server(
            self, sock=self._listener, backlog=REQUESTS
        )
        try:
            yield self
        finally:
            self._accepting.close()
            for task in self._under_way:
                task.cancel()
            await self.shutdown(1)
            await self._gateway.runs.close()

    async def finish(self) -> None:
        """Takes no further request, and waits for those under way."""
        self._accepting.close()
        if self._under_way:
            await asyncio.wait(self._under_way)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._connections) > CONNECTIONS:
            transport.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in ("/healthz", "/readyz"):
            why = request.path == "/readyz" and await self._why_not_ready()
            return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)
        task = asyncio.current_task()
        assert task
        try:
            self._admit(request)
            self._under_way.add(task)
            return await self._gateway.answer(request)
        except Exception as error:
            return refusal_for(error).response(api_of(request))
        finally:
            task.add_done_callback(self._under_way.discard)  # once the reply is written too

    def _admit(self, request: web.BaseRequest) -> None:
        host = re.sub(r":\d+$", "", request.host).strip("[]").lower()
        is_foreign = self._hosts is not None and host not in self._hosts  # as by DNS rebinding
        if is_foreign or "Origin" in request.headers or "Sec-Fetch-Site" in request.headers:
            raise Refusal(403, "forbidden", "it comes from a browser, or is for another host")
        if not self._accepting.is_serving():
            request.protocol.close()
            raise Refusal(503, "unavailable", "the gateway is stopping")
        if len(self._under_way) >= REQUESTS:
            raise Refusal(503, "overloaded", f"the gateway has {REQUESTS:,} requests under way")

    async def _why_not_ready(self) -> str | None:
        if not self._accepting.is_serving():
            return "stopping"
        return None if await self._gateway.steer.ping() else "loopsteer cannot be reached"
