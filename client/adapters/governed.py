"""What both adapters share: one turn, in force for every agent run inside its block."""

import asyncio
import json
import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from ..turns.budget import ToolNotAllowed
from ..turns.turn import Turn
from .provider import CannotEnforce, Provider

_PLAIN_HEADERS = re.compile(
    r"host|accept(-encoding)?|connection|content-(type|length)|user-agent|idempotency-key"
    r"|trace(parent|state)|anthropic-(version|beta)|openai-beta|x-stainless-.*"
)
_SERVED = re.compile(rb'"model"\s*:\s*"([^"\\]{1,256})"')


class Governed:
    """Its runs may be on any thread, each with an event loop of its own."""

    def __init__(self, turn: Turn, keys: Mapping[str, str], *, tracing: bool) -> None:
        self.turn = turn
        self.provider = Provider.of(turn, keys)
        self.tracing = tracing
        self._over = False
        self._at_end: list[tuple[asyncio.AbstractEventLoop, Callable[[], object]]] = []
        self._ending = threading.Lock()
        self._closing: list[asyncio.Task[None]] = []
        self._event_loop = asyncio.get_running_loop()
        self._tls = httpx2.create_ssl_context()
        self._http = self._new_http()

    def require_open(self) -> None:
        if self._over:
            raise CannotEnforce(
                f"turn {self.turn.id} is over; finish each run inside its `steered` block"
            )

    @asynccontextmanager
    async def admit(self, tool: str) -> AsyncIterator[None]:
        try:
            async with self.turn.budget.admit(tool):
                yield
        except ToolNotAllowed:
            self.require_open()
            raise

    def http(self) -> httpx2.AsyncClient:
        """A client for one run, on the running event loop."""
        self.require_open()
        if asyncio.get_running_loop() is self._event_loop:
            return self._http
        # That loop may be gone when the block ends, so no connection outlasts its request.
        return self._new_http(limits=httpx2.Limits(max_keepalive_connections=0))

    def at_end(self, stop: Callable[[], object]) -> None:
        """Has `stop` called on the running event loop, if that still runs when the block ends."""
        with self._ending:
            if not self._over:
                self._at_end.append((asyncio.get_running_loop(), stop))
                return
        stop()

    def end(self) -> None:
        """Refuses every further request and tool call, and stops what is under way."""
        with self._ending:
            self._over = True
            stops, self._at_end = self._at_end, []
        self.turn.budget.close()
        for event_loop, stop in stops:
            if event_loop is self._event_loop:
                stop()
            elif event_loop.is_running():
                with suppress(RuntimeError):  # it has closed since
                    event_loop.call_soon_threadsafe(stop)

    async def aclose(self) -> None:
        self.end()
        await asyncio.gather(
            *(task for task in self._closing if task.get_loop() is self._event_loop)
        )

    def _new_http(self, **options: Any) -> httpx2.AsyncClient:
        http = httpx2.AsyncClient(
            verify=self._tls,
            timeout=httpx2.Timeout(600, connect=5),
            follow_redirects=False,  # a redirect would take the key along
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
            **options,
        )
        self.at_end(lambda: self._closing.append(asyncio.create_task(http.aclose())))
        return http

    async def _on_progress(self, step: str, _: object) -> None:
        """The block may have ended while the request was waiting for its connection."""
        if step.endswith("send_request_headers.started"):
            self.require_open()

    async def _on_request(self, request: httpx2.Request) -> None:
        self.require_open()
        request.extensions["trace"] = self._on_progress
        provider = self.provider
        if request.method == "POST":
            provider.check(json.loads(request.content))
            self.turn.record(sent_effort=provider.effort or "unset")
        if not provider.takes_environment:
            # The SDKs add headers from the environment, and those are meant for another endpoint.
            for name in [name for name in request.headers if not _PLAIN_HEADERS.fullmatch(name)]:
                del request.headers[name]
        if not (provider.is_home and provider.takes_environment):
            if provider.api == "anthropic":
                request.headers.setdefault("x-api-key", provider.key)
            else:
                request.headers.setdefault("authorization", f"Bearer {provider.key}")

    async def _on_response(self, response: httpx2.Response) -> None:
        """Notes the model that the provider names; frameworks often report the one asked for."""
        read = response.aiter_bytes

        async def noting(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            tail, noted = b"", not response.is_success
            async for chunk in read(chunk_size):
                if not noted and (served := _SERVED.search(tail := tail[-300:] + chunk)):
                    self.turn.record(served_model=served[1].decode(errors="replace"))
                    noted = True
                yield chunk

        response.aiter_bytes = noting  # type: ignore[method-assign, assignment]
