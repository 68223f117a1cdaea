"""Sends requests to providers, on connections that are kept from turn to turn."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from functools import cache, partial
from math import inf
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio
import httpx2

from ..blocking.background import leave_to_parent
from .answers import Json, serialized
from .provider import Provider
from .vendors import Api

_T = TypeVar("_T")

HttpClient = httpx2.Client | httpx2.AsyncClient
PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/v1/messages",
}
NETWORK_ERRORS = (httpx2.RequestError, TimeoutError, ssl.SSLError)
CONNECT_TIMEOUT = 5.0  # seconds, as in the SDKs

_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=30)
_NOT_THE_CALLERS = ("host", "content-length", "authorization", "x-api-key", "api-key")

_pools: dict[asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[Any]]] = {}


def addressed(
    provider: Provider,
    path: str,
    body: Json | None,
    given: httpx2.Request,
    before_body: Callable[[], None] = lambda: None,
) -> httpx2.Request:
    """The request to send: the caller's own headers, query and timeouts, with the provider's key.

    `before_body` is called once there is a connection. If it raises, the provider gets no request.
    """
    name, key = provider.key_header
    content = b"" if body is None else serialized(body)
    headers = {name: key} | {name.lower(): v for name, v in provider.environment_headers.items()}
    headers |= {name: v for name, v in given.headers.items() if name not in _NOT_THE_CALLERS}
    query = given.url.query.decode()
    if needed := {name: v for name, v in provider.query.items() if f"{name}=" not in query}:
        query = "&".join(filter(None, [urlencode(needed), query]))
    timeouts = given.extensions.get("timeout", {})
    connect = min(timeouts.get("connect") or inf, CONNECT_TIMEOUT)
    request = httpx2.Request(
        given.method,
        provider.url_for(path) + (f"?{query}" if query else ""),
        headers=headers,
        content=content,
        extensions={"timeout": timeouts | {"connect": connect}},
    )
    request.stream = _Body(content, before_body)
    return request


async def send(request: httpx2.Request, through: HttpClient | None = None) -> httpx2.Response:
    """Returns once the headers have come. `through` is the agent's own client, if any."""
    # A redirect would take the key along, and the client's own login would replace the key.
    options: Any = {"stream": True, "follow_redirects": False, "auth": None}
    if not isinstance(through, httpx2.Client):
        return await (through or await _pool()).send(request, **options)
    response = await _on_thread(partial(through.send, request, **options))
    return httpx2.Response(response.status_code, headers=response.headers, stream=_Read(response))


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, content: bytes, before: Callable[[], None]) -> None:
        self._content = content
        self._before = before

    def __iter__(self) -> Iterator[bytes]:
        self._before()
        yield self._content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._before()
        yield self._content


class _Read(httpx2.AsyncByteStream):
    """The body of a blocking client's response, read on a thread so that a wait can be given up."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._response.iter_raw()
        while (chunk := await _on_thread(partial(next, chunks, None))) is not None:
            yield chunk

    async def aclose(self) -> None:
        self._response.close()


async def _on_thread(job: Callable[[], _T]) -> _T:
    unlimited = anyio.CapacityLimiter(inf)
    return await anyio.to_thread.run_sync(job, abandon_on_cancel=True, limiter=unlimited)


async def _pool() -> httpx2.AsyncClient:
    """The running event loop's own."""
    event_loop = asyncio.get_running_loop()
    if event_loop not in _pools:
        for closed in [each for each in [*_pools] if each.is_closed()]:
            _pools.pop(closed, None)
        keeping = _until_shutdown(event_loop)
        _pools[event_loop] = await anext(keeping), keeping
    return _pools[event_loop][0]


async def _until_shutdown(
    event_loop: asyncio.AbstractEventLoop,
) -> AsyncGenerator[httpx2.AsyncClient]:
    """An event loop closes its generators as it shuts down, and has no other hook for that."""
    pool = httpx2.AsyncClient(verify=_tls(), limits=_LIMITS)
    try:
        yield pool
    finally:
        _pools.pop(event_loop, None)
        await pool.aclose()


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _after_fork() -> None:
    leave_to_parent(_pools.copy())
    _pools.clear()


os.register_at_fork(after_in_child=_after_fork)
