"""The transport that an SDK's `http_client` is given. Every request through it obeys a run.

A request runs on its block's event loop if it is made there, and else on the background thread.
So one that blocks can be cancelled too, and no connection is left with a short-lived event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx2

from ..blocking import background
from ..blocking.items import items_from, items_of
from . import connections
from .answers import parsed
from .call import Call
from .connections import HttpClient
from .exchange import Exchange
from .governed import Governed
from .provider import CannotEnforce, Provider

_APIS = {path: api for api, path in connections.PATHS.items()}
_COUNTING = ("/v1/messages/count_tokens", "/responses/input_tokens")
_OF_THE_ENCODED_BODY = (b"content-encoding", b"content-length", b"transfer-encoding")


class SteeredTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """`new_call` gives the Call for each request to `base_url`.

    Requests go out `through` that client if there is one, and else as their block says.
    """

    def __init__(
        self, base_url: str, new_call: Callable[[], Call], through: HttpClient | None = None
    ) -> None:
        self._base = unquote(urlsplit(base_url).path).rstrip("/")
        self._new_call = new_call
        self._through = through

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        call = self._new_call()
        if call.block.event_loop and call.block.event_loop is asyncio._get_running_loop():
            raise CannotEnforce(
                "a blocking call would stop the event loop that keeps the turn; "
                "await the async one, or make it on a thread"
            )
        request.read()
        return background.wait_for(self._send(call, request))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        call = self._new_call()
        await request.aread()
        if call.block.event_loop is asyncio.get_running_loop():
            return await self._send(call, request)
        elsewhere = background.event_loop()
        sending = asyncio.run_coroutine_threadsafe(self._send(call, request), elsewhere)
        return await asyncio.wrap_future(sending)

    async def _send(self, call: Call, request: httpx2.Request) -> httpx2.Response:
        path, block = request.url.path.removeprefix(self._base), call.block
        through = self._through or block.http_client
        is_at_home = block.event_loop in (None, asyncio.get_running_loop())
        if isinstance(through, httpx2.AsyncClient) and not is_at_home:
            raise CannotEnforce(
                "an async http_client serves only its own event loop; "
                "for requests from other threads, give the block a blocking one"
            )
        if request.method == "POST" and path in _APIS:
            exchange = await call.send(_APIS[path], request, through)
            if exchange.error or exchange.response is None:
                raise exchange.error or CannotEnforce("the provider gave no answer")
            if exchange.is_stream:
                return _like(exchange.response, stream=_Events(exchange, block))
            return _like(exchange.response, content=exchange.content)
        if request.method in ("GET", "DELETE") or path in _COUNTING:
            return await pass_on(call.provider, path, request, block.run.timeout, through)
        raise CannotEnforce(
            f"{path} is no call to the turn's model; make it with a client of your own"
        )


async def pass_on(
    provider: Provider,
    path: str,
    given: httpx2.Request,
    timeout: float,
    through: HttpClient | None = None,
) -> httpx2.Response:
    """Forwards a request that generates nothing. It is not billed, and has no fallback."""
    body = parsed(given.content) | {"model": provider.model.name} if given.content else None
    request = connections.addressed(provider, path, body, given)
    timeouts = request.extensions["timeout"]
    timeouts["read"] = timeouts.get("read") or timeout
    response = await connections.send(request, through)
    return _like(response, content=await response.aread())


def _like(response: httpx2.Response, **body: Any) -> httpx2.Response:
    headers = [each for each in response.headers.raw if each[0].lower() not in _OF_THE_ENCODED_BODY]
    return httpx2.Response(response.status_code, headers=headers, **body)


class _Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A stream's events. After the stream or its block is closed, buffered ones are withheld."""

    def __init__(self, exchange: Exchange, block: Governed) -> None:
        self._exchange = exchange
        self._block = block
        self._closed = False
        self._event_loop = asyncio.get_running_loop()

    def __iter__(self) -> Iterator[bytes]:
        events = items_of(self._exchange.events())
        while not self._closed and (event := next(events, None)):
            self._block.require_open()
            yield event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        events = self._exchange.events()
        if self._event_loop is not asyncio.get_running_loop():
            events = items_from(self._event_loop, events)
        async for event in events:
            if event:
                self._block.require_open()
                yield event
            if self._closed:
                return

    def close(self) -> None:
        self._closed = True
        self._exchange.close()

    async def aclose(self) -> None:
        self.close()
