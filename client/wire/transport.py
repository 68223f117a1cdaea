"""The HTTP clients that the SDKs are given. They hold no connection, and hand each request on.

A request runs on its block's event loop if it is made there, and else on the background thread.
So one that blocks can be cancelled too, and no connection is left with a short-lived event loop.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from copy import copy
from datetime import timedelta
from time import perf_counter
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import aiohttp
import httpx2

from ..blocking import background
from ..blocking.items import items_from, items_of
from . import connections
from .answers import parsed
from .call import Call, current_call
from .connections import NETWORK_ERRORS, Timeouts
from .exchange import Exchange
from .governed import Governed
from .provider import NO_KEY, CannotEnforce
from .vendors import Api

_T = TypeVar("_T")

_APIS = {path: api for api, path in connections.PATHS.items()}
_COUNTING = ("/v1/messages/count_tokens", "/responses/input_tokens")
_OF_THE_ENCODED_BODY = (b"content-encoding", b"content-length", b"transfer-encoding")


def sdk_options(url: str, *, blocking: bool, block: Governed | None = None) -> dict[str, Any]:
    """For an SDK's client: that of one `block`, or else one that frameworks share."""
    return {
        "api_key": NO_KEY,  # each request gets that of the endpoint that it goes to
        "base_url": url,
        "http_client": _http_client(url, blocking, block),
        "max_retries": 0,
        "timeout": None,
    }


def _http_client(url: str, blocking: bool, block: Governed | None) -> Any:
    """A copy, since each block has its own, and httpx is slow to make one."""
    client = copy(_BLOCKING if blocking else _ASYNC)
    client.relay = _Relay(url, block)
    return client


class _Relay:
    def __init__(self, url: str, block: Governed | None) -> None:
        self._base = unquote(urlsplit(url).path).rstrip("/")
        self._block = block

    def call(self) -> Call:
        if self._block:
            return Call(self._block, guards_tools=True)
        if call := current_call.get(None):
            return call
        raise CannotEnforce("this client is a turn's, and serves only the requests of its agents")

    async def send(self, call: Call, request: httpx2.Request) -> httpx2.Response:
        began, path = perf_counter(), request.url.path.removeprefix(self._base)
        if request.method == "POST" and path in _APIS:
            response = await _ask(call, _APIS[path], request)
        elif request.method in ("GET", "DELETE") or path in _COUNTING:
            response = await _pass_on(call, path, request)
        else:
            raise CannotEnforce(
                f"{path} is no call to the turn's model; make it with a client of your own"
            )
        response.request, response.elapsed = request, timedelta(seconds=perf_counter() - began)
        return response


async def _ask(call: Call, api: Api, request: httpx2.Request) -> httpx2.Response:
    exchange = await call.send(api, request)
    if exchange.error or exchange.response is None:
        raise exchange.error or CannotEnforce("the provider gave no answer")
    if exchange.is_stream:
        return _like(exchange.response, stream=_Events(exchange, call.block))
    return _like(exchange.response, content=exchange.content)


async def _pass_on(call: Call, path: str, request: httpx2.Request) -> httpx2.Response:
    """It makes the model say nothing, so it is not counted, and is sent nowhere else."""
    provider = call.provider
    body = parsed(request.content) | {"model": provider.model.name} if request.content else None
    outgoing = connections.addressed(
        provider, path, body, request.headers.items(), request.url.query
    )
    timeouts = Timeouts.of(call.block.run.timeout, request.extensions.get("timeout") or {})
    try:
        async with await connections.send(outgoing, timeouts, request.method) as response:
            return _like(response, content=await response.read())
    except NETWORK_ERRORS as error:
        raise connections.for_sdks(error) from error


def _like(response: aiohttp.ClientResponse, **body: Any) -> httpx2.Response:
    headers = [each for each in response.raw_headers if each[0].lower() not in _OF_THE_ENCODED_BODY]
    return httpx2.Response(response.status, headers=headers, **body)


class _Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """They may be read ahead, so each is withheld once the stream is closed or the block ends."""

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


async def _on(event_loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    if event_loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, event_loop))


class _Relaying:
    relay: _Relay

    def build_request(
        self, method: str, url: httpx2.URL | str, *, timeout: Any = None, **parts: Any
    ) -> httpx2.Request:
        """It has no headers, cookies or base URL of its own, which httpx is slow to merge."""
        request = httpx2.Request(method, url, **parts)
        timeout = None if timeout is httpx2.USE_CLIENT_DEFAULT else timeout
        request.extensions.setdefault("timeout", httpx2.Timeout(timeout).as_dict())
        return request


class _BlockingClient(_Relaying, httpx2.Client):
    def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        call = self.relay.call()
        if call.block.event_loop and call.block.event_loop is asyncio._get_running_loop():
            raise CannotEnforce(
                "a blocking call would stop the event loop that keeps the turn; "
                "await the async one, or make it on a thread"
            )
        request.read()
        response = background.wait_for(self.relay.send(call, request))
        if not stream:
            response.read()
        return response


class _AsyncClient(_Relaying, httpx2.AsyncClient):
    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **_: Any
    ) -> httpx2.Response:
        call, here = self.relay.call(), asyncio.get_running_loop()
        await request.aread()
        event_loop = here if here is call.block.event_loop else background.event_loop()
        response = await _on(event_loop, self.relay.send(call, request))
        if not stream:
            await response.aread()
        return response


_BLOCKING = _BlockingClient(transport=httpx2.BaseTransport(), trust_env=False, timeout=None)
_ASYNC = _AsyncClient(transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=None)
