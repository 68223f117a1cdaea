"""Sends requests to providers, on connections that are kept from turn to turn."""

import asyncio
import atexit
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import wait
from functools import cache, lru_cache, partial
from math import inf
from typing import Any, TypeVar
from urllib.parse import urlencode
from urllib.request import getproxies

import anyio
import httpx2

from ..blocking.background import leave_to_parent
from .aiohttp_transport import AiohttpTransport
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

_IDLE_TIMEOUT, _CLOSE_WAIT = 30.0, 1.0
_NOT_THE_CALLERS = ("host", "content-length", "authorization", "x-api-key", "api-key")

_Pool = AiohttpTransport | httpx2.AsyncClient
_pools: dict[asyncio.AbstractEventLoop, tuple[_Pool, AsyncGenerator[_Pool]]] = {}
_url = lru_cache(1024)(httpx2.URL)


def addressed(
    provider: Provider, path: str, body: Json | None, given: httpx2.Request
) -> httpx2.Request:
    """The request to send: the caller's own headers, query and timeouts, with the provider's key.

    If its extension `on_connected` is set to a function that raises, the provider gets no request.
    """
    name, key = provider.key_header
    headers = {name: key} | {name.lower(): v for name, v in provider.environment_headers.items()}
    headers |= {name: v for name, v in given.headers.items() if name not in _NOT_THE_CALLERS}
    query = given.url.query.decode()
    if needed := {name: v for name, v in provider.query.items() if f"{name}=" not in query}:
        query = "&".join(filter(None, [urlencode(needed), query]))
    timeouts = given.extensions.get("timeout", {})
    connect = min(timeouts.get("connect") or inf, CONNECT_TIMEOUT)
    return httpx2.Request(
        given.method,
        _url(provider.url_for(path) + (f"?{query}" if query else "")),
        headers=httpx2.Headers(headers, encoding="utf-8"),
        content=b"" if body is None else serialized(body),
        extensions={"timeout": timeouts | {"connect": connect}, "on_connected": lambda: None},
    )


async def send(request: httpx2.Request, through: HttpClient | None = None) -> httpx2.Response:
    """Returns once the headers have come. `through` is the agent's own client, if any."""
    sender = through or await _pool()
    if isinstance(sender, AiohttpTransport):
        return await sender.handle_async_request(request)
    request.stream = _Body(request.content, request.extensions["on_connected"])
    # A redirect would take the key along, and the client's own login would replace the key.
    options: Any = {"stream": True, "follow_redirects": False, "auth": None}
    if isinstance(sender, httpx2.AsyncClient):
        return await sender.send(request, **options)
    response = await _on_thread(partial(sender.send, request, **options))
    return httpx2.Response(response.status_code, headers=response.headers, stream=_Read(response))


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Calls `before` when httpx reads the body, which it does once it is connected."""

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
    """A blocking client's response body, read on a thread so that the wait can be cancelled."""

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


async def _pool() -> _Pool:
    """Returns the running event loop's pool of connections."""
    event_loop = asyncio.get_running_loop()
    if event_loop not in _pools:
        for closed in [each for each in [*_pools] if each.is_closed()]:
            _pools.pop(closed, None)
        keeping = _until_shutdown(event_loop)
        _pools[event_loop] = await anext(keeping), keeping
    return _pools[event_loop][0]


async def _until_shutdown(event_loop: asyncio.AbstractEventLoop) -> AsyncGenerator[_Pool]:
    """Holds a pool open. It is a generator, since an event loop closes those at shutdown."""
    pool: _Pool
    if getproxies().keys() & {"http", "https", "all"}:  # httpx knows every kind of proxy
        limits = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=_IDLE_TIMEOUT)
        pool = httpx2.AsyncClient(verify=_tls(), limits=limits)
    else:
        pool = AiohttpTransport(_tls(), _IDLE_TIMEOUT)
    try:
        yield pool
    finally:
        _pools.pop(event_loop, None)
        await pool.aclose()


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@atexit.register
def _close_pools() -> None:
    """Closes the background thread's pool, or aiohttp would warn of an unclosed session."""
    for event_loop, (pool, _) in [*_pools.items()]:
        if event_loop.is_running():
            wait([asyncio.run_coroutine_threadsafe(pool.aclose(), event_loop)], _CLOSE_WAIT)


def _after_fork() -> None:
    leave_to_parent(_pools.copy())
    _pools.clear()


os.register_at_fork(after_in_child=_after_fork)
