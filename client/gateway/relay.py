"""Sends one of an agent's requests to its run's model, and the answer back."""

import httpx2
from aiohttp import web

from ...transport.retry import retry_after
from ..wire.call import Call
from ..wire.exchange import Exchange
from ..wire.provider import NO_KEY, Provider
from . import headers
from .refusals import Refusal, reading_the_body, refusal_for
from .runs import RETRY_WITHIN, Incoming, Runs

_ENDS_THE_RUN = ("tool_limit_exceeded", "spend_limit")
_LONGEST_RETRY_AFTER = 60.0  # seconds. The SDKs ignore a longer Retry-After


class Relay:
    def __init__(self, runs: Runs, incoming: Incoming, request: web.BaseRequest) -> None:
        self._runs = runs
        self._incoming = incoming
        self._request = request
        self._run = runs.join(incoming)
        self._call: Call | None = None
        self._exchange: Exchange | None = None
        self._retry_within: float | None = RETRY_WITHIN  # stays so if the agent hangs up early

    async def answer(self, given: httpx2.Request) -> web.StreamResponse:
        try:
            self._call = Call(await self._run.block(), guards_tools=True)
            with reading_the_body():
                exchange = self._exchange = await self._call.send(self._incoming.api, given, None)
            if exchange.error:
                raise exchange.error
            assert exchange.response
            if exchange.is_stream:
                return await self._stream(exchange, exchange.response, self._call)
            self._pass_on(exchange)
            return self._named(whole(exchange.response, exchange.content, self._call.provider))
        except Exception as error:
            return self._named(self._refusal(error).response(self._incoming.api))
        finally:
            if self._exchange:
                self._exchange.close()
            self._runs.leave(self._run, self._incoming, self._retry_within)

    async def _stream(
        self, exchange: Exchange, head: httpx2.Response, call: Call
    ) -> web.StreamResponse:
        response = self._named(web.StreamResponse(headers=headers.for_agent(head)))
        self._retry_within = 0  # an agent that hangs up now wants no more
        try:
            await response.prepare(self._request)
            async for event in exchange.events():
                if event:
                    if refusal := self._run.refusal:
                        raise refusal_for(refusal)
                    self._pass_on(exchange)
                    await response.write(
                        _without_key(event, call.provider) if exchange.failure else event
                    )
        except ConnectionError:  # the agent hung up; a provider's error would be httpx's
            pass
        except Exception as error:
            await response.write(self._refusal(error).events(self._incoming.api))
        return response

    def _pass_on(self, exchange: Exchange) -> None:
        if exchange.failure is None:
            self._runs.passing_on(self._run, self._incoming, exchange.answer)
            if exchange.answer.finished:
                self._retry_within = None
        elif exchange.response and (exchange.failure.is_providers or exchange.retry_after):
            asked_for = retry_after(exchange.response.headers) or 0
            self._retry_within = RETRY_WITHIN + min(asked_for, _LONGEST_RETRY_AFTER)
        else:
            self._retry_within = 0

    def _refusal(self, error: Exception) -> Refusal:
        refusal = self._run.refusal or refusal_for(error)
        self._retry_within = 0 if refusal.is_final else RETRY_WITHIN
        if refusal.code in _ENDS_THE_RUN:
            self._run.has_failed = True
            self._run.end(refusal)
        return refusal

    def _named(self, response: web.StreamResponse) -> web.StreamResponse:
        if self._call:
            response.headers.update(headers.naming(self._call.turn))
        return response


def whole(response: httpx2.Response, content: bytes, provider: Provider) -> web.Response:
    if response.is_redirect:
        raise Refusal(400, "provider_moved", "the provider redirects; mend the model's base_url")
    if response.is_error:
        content = _without_key(content, provider)
    return web.Response(
        status=response.status_code, body=content, headers=headers.for_agent(response)
    )


def _without_key(error: bytes, provider: Provider) -> bytes:
    """Masks the key in an error's body. Some providers quote a key that they refuse."""
    return (
        error if provider.key == NO_KEY else headers.pattern_of(provider.key).sub(b"[key]", error)
    )
