"""Connections to providers, kept from turn to turn. Each event loop has its own.

They are aiohttp's, which takes less CPU than the SDKs' own HTTP client does.
"""

import asyncio
import atexit
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from concurrent.futures import wait
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from ...events.value import EMPTY
from ..blocking.background import leave_to_parent
from .answers import Json, serialized
from .provider import Provider
from .vendors import Api

PATHS: dict[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/v1/messages",
}
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)

_CONNECT_TIMEOUT = 5.0
_IDLE_TIMEOUT = 30.0
_CLOSE_WAIT = 1.0
_NOT_THE_CALLERS = {
    *("host", "connection", "content-length", "accept-encoding"),
    *("authorization", "x-api-key", "api-key"),
}

_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[Any]]] = {}
_on_connected: ContextVar[Callable[[], None] | None] = ContextVar("loopsteer_on_connected")


class Timeouts(NamedTuple):
    """In seconds: for a connection, and then for each byte."""

    connect: float
    read: float

    @classmethod
    def of(cls, ours: float, own: Mapping[str, float | None] = EMPTY) -> "Timeouts":
        """The caller's `own` timeouts count where they are shorter."""
        connect = min(ours, _CONNECT_TIMEOUT)
        return cls(min(own.get("connect") or connect, connect), min(own.get("read") or ours, ours))


class Outgoing(NamedTuple):
    url: str
    headers: dict[str, str]
    content: bytes | None


def addressed(
    provider: Provider,
    path: str,
    body: Json | None,
    own_headers: Iterable[tuple[str, str]],
    own_query: bytes = b"",
) -> Outgoing:
    """With the caller's own headers and query, but with the key that is the provider's."""
    name, key = provider.key_header
    headers = {name: key} | {name.lower(): v for name, v in provider.environment_headers.items()}
    headers |= {name: value for name, value in own_headers if name not in _NOT_THE_CALLERS}
    query = own_query.decode()
    if needed := {name: v for name, v in provider.query.items() if f"{name}=" not in query}:
        query = "&".join(filter(None, [urlencode(needed), query]))
    url = provider.url_for(path) + (f"?{query}" if query else "")
    return Outgoing(url, headers, None if body is None else serialized(body))


async def send(
    outgoing: Outgoing,
    timeouts: Timeouts,
    method: str = "POST",
    on_connected: Callable[[], None] | None = None,
) -> aiohttp.ClientResponse:
    """Returns once the headers have come. `on_connected` may raise, and then nothing is sent."""
    event_loop = asyncio.get_running_loop()
    if event_loop not in _pools:
        for closed in [each for each in [*_pools] if each.is_closed()]:
            _pools.pop(closed, None)
        keeping = _until_shutdown(event_loop)
        _pools[event_loop] = await anext(keeping), keeping
    token = _on_connected.set(on_connected)
    try:
        async with asyncio.timeout(sum(timeouts)):  # a provider may not even take the request
            return await _pools[event_loop][0].request(
                method,
                outgoing.url,
                headers=outgoing.headers,
                data=outgoing.content,
                allow_redirects=False,  # a redirect would take the key along
                proxy=_proxy_for(outgoing.url),
                timeout=aiohttp.ClientTimeout(connect=timeouts.connect, sock_read=timeouts.read),
            )
    finally:
        _on_connected.reset(token)


def for_sdks(error: Exception) -> httpx2.RequestError:
    """The same error as the SDKs know it."""
    kind: type[httpx2.RequestError] = httpx2.ReadError
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        kind = httpx2.ConnectTimeout
    elif isinstance(error, TimeoutError):
        kind = httpx2.ReadTimeout
    elif isinstance(error, aiohttp.ClientConnectorError):
        kind = httpx2.ConnectError
    return kind(str(error))


async def _until_shutdown(
    event_loop: asyncio.AbstractEventLoop,
) -> AsyncGenerator[aiohttp.ClientSession]:
    """An event loop closes its generators as it shuts down, and has no other hook for that."""
    pool = aiohttp.ClientSession(
        connector=_Connector(ssl=_tls(), limit=0, keepalive_timeout=_IDLE_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    try:
        yield pool
    finally:
        _pools.pop(event_loop, None)
        await pool.close()


class _Connector(aiohttp.TCPConnector):
    """aiohttp's tracing could tell of a connection too, but slows every step of a request."""

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **options)
        try:
            if on_connected := _on_connected.get():
                on_connected()
        except BaseException:
            connection.close()
            raise
        return connection


@lru_cache(1024)
def _proxy_for(url: str) -> str | None:
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _tls() -> ssl.SSLContext:
    """It trusts what the SDKs do."""
    return httpx2.create_ssl_context()


@atexit.register
def _close_pools() -> None:
    """The background thread's event loop never shuts down, and aiohttp would complain of that."""

    async def close(keeping: AsyncGenerator[Any]) -> None:
        await keeping.aclose()

    for event_loop, (_, keeping) in [*_pools.items()]:
        if event_loop.is_running():
            wait([asyncio.run_coroutine_threadsafe(close(keeping), event_loop)], _CLOSE_WAIT)


def _after_fork() -> None:
    leave_to_parent(_pools.copy())
    _pools.clear()


os.register_at_fork(after_in_child=_after_fork)
