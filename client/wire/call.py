"""One call to a model, which a handover or a fallback may send more than once."""

import asyncio
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import httpx2

from ...events.errors import quoted
from ...events.turn import Failure
from ..turns.request import Request
from . import connections, origins, setting
from .answers import Answer, Json, answer_in, parsed
from .connections import HttpClient
from .exchange import Exchange
from .governed import Governed
from .history import History
from .provider import CannotEnforce, Provider
from .vendors import Api
from .waiting import WaitCancelled

_R = TypeVar("_R", Request, Request | None)


class Call:
    """Sends a request under the run's setting, and again in each turn that the run moves to.

    With `guards_tools`, no adapter will see the tools run. So their calls are counted, or refused,
    as the model asks for them. `answer_tools` carry a structured answer, and use no round. A call
    can move to a model on any API that it `speaks`; by default only the request's own.
    """

    def __init__(
        self,
        block: Governed,
        *,
        guards_tools: bool,
        answer_tools: Collection[str] = (),
        speaks: Collection[Api] = (),
    ) -> None:
        block.require_open()
        self.block = block
        self.turn = block.run.turn
        self._guards_tools = guards_tools
        self._answer_tools = answer_tools
        self._speaks = speaks
        self._stored_at: str | None = None
        self._round_begun = False
        self._calls_seen = 0

    @property
    def provider(self) -> Provider:
        return self.block.provider(self.turn)

    def offers(self, tool: str) -> bool:
        return tool in self.turn.tools or tool in self._answer_tools

    def require_stored(self, api: Api, *ids: object) -> None:
        """Refuses ids of stored history, unless this is the endpoint and the API that keep it."""
        endpoint = self.provider.endpoint
        for id in filter(None, ids):
            self._stored_at = self._stored_at or endpoint
            if (
                api != "responses"
                or self._stored_at != endpoint
                or origins.is_foreign(id, endpoint)
            ):
                raise CannotEnforce(
                    f"{quoted(self.provider.model.name)} cannot reach the history that another "
                    f"endpoint or API keeps as {quoted(str(id))}; send the whole history instead"
                )

    async def send(self, api: Api, given: httpx2.Request, through: HttpClient | None) -> Exchange:
        """Gives the exchange that answered, or the last one that failed."""
        request, may_forget, access = None, True, self.block.access
        access.speaks, access.only_at = self._speaks or (api,), self._stored_at
        while True:
            request = await self._next_request(request)
            try:
                exchange, history = await self._open(request, api, given, through)
            except WaitCancelled:
                self.block.require_open()
                request = None
                continue
            if (failure := exchange.failure) is None:
                await exchange.deliver()
                return exchange
            is_refusal = failure.kind in ("request", "not_found")
            if is_refusal and may_forget and history.forget_if_blamed(exchange.content):
                request.abandoned()
                request, may_forget = None, False
                continue
            access.only_at = self._stored_at
            instead = request.failed(failure, exchange.retry_after)
            if (request := await self._wait_for(instead)) is None:
                self.turn.fails_quietly = failure.status is None and not exchange.error
                self.block.require_open()
                return exchange

    async def _next_request(self, request: Request | None) -> Request:
        """Returns the given retry, or else a new request, and moves the call to its turn."""
        request = request or await self._wait_for(self.block.run.request())
        self.turn = request.turn
        return request

    async def _wait_for(self, coming: Future[_R]) -> _R:
        if coming.done():
            return coming.result()
        try:
            return await asyncio.shield(asyncio.wrap_future(coming))
        except BaseException:
            coming.add_done_callback(_abandon)
            if coming.cancelled():
                self.block.require_open()
            raise

    async def _open(
        self, request: Request, api: Api, given: httpx2.Request, through: HttpClient | None
    ) -> tuple[Exchange, History]:
        turn, answer = request.turn, answer_in(api)
        try:
            self.block.require_open()
            provider, body = self.provider, parsed(given.content)
            request.streamed, request.url = body.get("stream") is True, provider.url
            history = History(provider, turn, self.block.answers)
            self._shape(api, body, history)
            hides_usage = setting.ask_for_usage(provider, api, body)
            outgoing = connections.addressed(provider, connections.PATHS[api], body, given)
        except Exception:
            request.failed(Failure(kind="agent"))
            raise
        turn.note(sent_effort=provider.effort or "unset")
        count_tools = partial(self._count_tools, answer)
        learn = partial(_learn, history, answer, provider, _conversation_in(body))
        exchange = Exchange(self.block, request, body, answer, count_tools, learn, hides_usage)
        self._round_begun, self._calls_seen = False, 0
        await exchange.open(outgoing, through)
        return exchange, history

    def _shape(self, api: Api, body: Json, history: History) -> None:
        provider, turn = self.provider, self.turn
        setting.require_api(provider, api)
        self.require_stored(api, body.get("previous_response_id"), _conversation_in(body))
        setting.offer_only(self.offers, body)
        setting.pin_model(provider, api, body)
        history.adapt(api, body, turn.budget.clip if turn.tool_limits.result_bytes else None)
        if turn.system:
            setting.add_system(api, body, turn.system)

    def _count_tools(self, answer: Answer) -> None:
        budget = self.turn.budget
        for call in answer.calls[self._calls_seen :]:
            if not call.name:
                return  # the name is still to be streamed
            self._calls_seen += 1
            if call.name in self._answer_tools:
                continue
            if not self._round_begun:
                self._round_begun = True
                budget.begin_round()
            if self._guards_tools:
                budget.expect(call.name)


def _conversation_in(body: Json) -> str | None:
    conversation = body.get("conversation")
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def _learn(history: History, answer: Answer, provider: Provider, conversation: str | None) -> None:
    history.learn(answer)
    origins.remember(filter(None, [answer.stored_as, conversation]), provider.endpoint)


def _abandon(coming: Future[_R]) -> None:
    if not coming.cancelled() and not coming.exception() and (request := coming.result()):
        request.abandoned()
