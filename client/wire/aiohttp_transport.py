"""An httpx transport on aiohttp's connections.

httpx's own takes three times the CPU for a request, and more with each one that is under way.
"""

import ssl
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
import httpx2
from yarl import URL

_on_connected: ContextVar[Callable[[], None]] = ContextVar("loopsteer_on_connected")


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """A request's extension `on_connected` is called before it is sent, and may raise."""

    def __init__(self, tls: ssl.SSLContext, idle_timeout: float) -> None:
        self._session = aiohttp.ClientSession(
            connector=_Connector(ssl=tls, limit=0, keepalive_timeout=idle_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,  # httpx does that
            skip_auto_headers=["accept-encoding"],
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        connect, read = map(request.extensions["timeout"].get, ("connect", "read"))
        token = _on_connected.set(request.extensions["on_connected"])
        try:
            response = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=request.headers.multi_items(),
                data=request.content or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=connect, sock_read=read),
            )
        except aiohttp.ClientError as error:
            raise _as_httpx(error) from error
        finally:
            _on_connected.reset(token)
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=_Body(response)
        )

    async def aclose(self) -> None:
        await self._session.close()


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **options)
        try:
            _on_connected.get()()
        except BaseException:
            connection.close()
            raise
        return connection


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except aiohttp.ClientError as error:
            raise _as_httpx(error) from error

    async def aclose(self) -> None:
        self._response.close()


def _as_httpx(error: aiohttp.ClientError) -> httpx2.RequestError:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return httpx2.ConnectTimeout(str(error))
    if isinstance(error, TimeoutError):
        return httpx2.ReadTimeout(str(error))
    is_connecting = isinstance(error, aiohttp.ClientConnectorError)
    return (httpx2.ConnectError if is_connecting else httpx2.ReadError)(str(error))
