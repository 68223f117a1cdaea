"""Makes OpenAI Agents SDK agents obey a loop:

async with steered(loop):
    result = await Runner.run(agent, "Refund order 7")
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from inspect import signature
from typing import Any, cast

from agents import (
    AgentBase,
    FunctionTool,
    Model,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunResultStreaming,
    Tool,
)
from agents.models import get_default_model_settings
from agents.run import DEFAULT_MAX_TURNS
from openai.types.shared import Reasoning
from pydantic_core import to_json

from ..threads import call_on
from ..turns.budget import ToolNotAllowed
from ..wire.governed import Governed
from ..wire.provider import CannotEnforce, Provider, unsteerable_tool
from ..wire.vendors import Api
from .framework_call import FrameworkCall
from .internals import openai_agents as internals
from .internals.wrapping import Function
from .openai import shared_client
from .steering import SteeredBlock

__all__ = ["steered"]

_Request = dict[str, Any]
_PARAMETERS = [*signature(Model.get_response).parameters][1:]  # after `self`


class steered(SteeredBlock):
    """If the fleet has failed over to a model on Anthropic's API, takes the next fallback."""

    speaks = ("chat", "responses")


class _PinnedModel(internals.KeyedLikeTurnsModel, Model):
    """Sends a run's requests to the turn's model. `chosen` is the one in the run's config."""

    def __init__(self, block: Governed, chosen: str | Model | None) -> None:
        self._block = block
        self._chosen = chosen
        self.agent: AgentBase[Any] | None = None  # the agent that is taking the present step

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self.turns_model().get_retry_advice(request)

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        call, request = self._call(args, options)
        while True:
            with call.attempt():
                model, written = self._written(call, request)
                return await model.get_response(**written)

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        (call, request), first = self._call(args, options), None
        while first is None:
            with call.attempt():
                model, written = self._written(call, request)
                events = cast(AsyncGenerator[Any], model.stream_response(**written))
                first = await anext(events)
        async with aclosing(events):
            yield first
            async for event in events:
                yield event

    def _call(self, args: tuple[Any, ...], options: _Request) -> tuple[FrameworkCall, _Request]:
        request = dict(zip(_PARAMETERS, args, strict=False)) | options
        handoffs = [handoff.tool_name for handoff in request["handoffs"]]
        return FrameworkCall(self._block, own_tools=handoffs, speaks=steered.speaks), request

    def turns_model(self) -> Model:
        provider = self._block.provider(self._block.run.turn)
        return _model(provider.apis[0], provider.url, provider.model.name)

    def _written(self, call: FrameworkCall, request: _Request) -> tuple[Model, _Request]:
        provider, items = call.provider, request["input"]
        tools = [tool for tool in request["tools"] if call.offers(tool.name)]
        for tool in tools:
            if not isinstance(getattr(tool, "on_invoke_tool", None), _Limited):
                raise unsteerable_tool(tool.name)
        api = provider.api(with_tools=bool(tools or request["handoffs"]))
        stored = request.get("previous_response_id"), request.get("conversation_id")
        call.require_stored(api, *stored)
        own = self._chosen or getattr(self.agent, "model", None)
        model = internals.with_options_of(own, _model(api, provider.url, provider.model.name))
        settings = _settings(provider, model, request["model_settings"])
        if isinstance(own, str) and self.agent and internals.has_default_settings(self.agent):
            defaults = get_default_model_settings(provider.model.name)
            settings.verbosity = settings.verbosity or defaults.verbosity
        return model, request | {
            "tools": tools,
            "input": items if isinstance(items, str) else _readable(call, items),
            "model_settings": settings,
        }


_running: ContextVar[_PinnedModel] = ContextVar("loopsteer_agents_model")


def _settings(provider: Provider, model: Model, own: ModelSettings) -> ModelSettings:
    reasoning = (own.reasoning or Reasoning()).model_copy(update={"effort": provider.effort})
    extra = dict(own.extra_args or {})
    is_sdks_key = str(extra.get("prompt_cache_key")).startswith("agents-sdk:")
    if is_sdks_key and not internals.takes_cache_key(model):
        del extra["prompt_cache_key"]  # the SDK made it for OpenAI, before the run moved
    return replace(
        own, reasoning=reasoning if provider.effort else None, include_usage=True, extra_args=extra
    )


def _readable(call: FrameworkCall, items: Iterable[Any]) -> list[Any]:
    """Drops another model's reasoning, before the SDK rewrites it beyond recognition."""
    return [
        item
        for item in items
        if item.get("type") != "reasoning" or not call.is_foreign(item.get("id"))
    ]


@lru_cache(256)
def _model(api: Api, url: str, name: str) -> Model:
    if api == "anthropic":
        raise CannotEnforce(
            "the OpenAI Agents SDK does not speak Anthropic's API; "
            'give the model an OpenAI-compatible base_url and api_format = "openai"'
        )
    kind = OpenAIResponsesModel if api == "responses" else OpenAIChatCompletionsModel
    return kind(name, shared_client(url, blocking=False))


class _Limited:
    """A tool's `on_invoke_tool`, within the turn's limits."""

    def __init__(self, block: Governed, tool: FunctionTool) -> None:
        self._block = block
        self._tool = tool

    async def __call__(self, context: Any, arguments: str) -> Any:
        budget = self._block.run.budget
        try:
            async with self._block.admit(self._tool.name):
                result = await self._tool.on_invoke_tool(context, arguments)
        except ToolNotAllowed as refusal:
            result = str(refusal)
        if not self._block.run.tool_limits.result_bytes:
            return result
        # The SDK sends a result as its `str`, but images and files as JSON.
        texts = [str(result)]
        if not isinstance(result, str):
            texts.append(to_json(result, fallback=str).decode())
        return result if all(budget.clip(text) is text for text in texts) else budget.clip(texts[0])


def _limited(block: Governed, tool: Tool) -> Tool:
    if not isinstance(tool, FunctionTool):
        raise unsteerable_tool(tool.name)
    limited = copy(tool)
    limited.on_invoke_tool = _Limited(block, tool)
    return limited


def _cancel(result: RunResultStreaming) -> None:
    if not result.is_complete:
        result.cancel()


@contextmanager
def _pinned(block: Governed, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    block.require_open()
    given = options.get("run_config") or RunConfig()
    config = RunConfig(**given) if isinstance(given, dict) else given
    model = _PinnedModel(block, config.model)
    pinned = replace(
        config,
        model=model,
        tool_not_found_behavior="return_error_to_model",
        tracing_disabled=config.tracing_disabled or not block.tracing,
    )
    # The SDK's default of 10 turns would end a run before a higher `iterations`.
    turns = options.get("max_turns")
    if turns == DEFAULT_MAX_TURNS and not isinstance(turns, internals.ChosenTurns):
        turns = None
    token = _running.set(model)
    try:
        yield options | {"run_config": pinned, "max_turns": turns and int(turns)}
    finally:
        _running.reset(token)


# Inside a block, these three run in place of the SDK's methods of the same names.


async def run(block: Governed, original: Function, /, *args: Any, **options: Any) -> Any:
    try:
        with _pinned(block, options) as pinned:
            return await original(*args, **pinned)
    except Exception:
        block.require_open()  # the SDK would report the block's end as some other fault
        raise


def run_streamed(block: Governed, original: Function, /, *args: Any, **options: Any) -> Any:
    with _pinned(block, options) as pinned:
        result = original(*args, **pinned)
    # The run has a task of its own, which an interrupt would not reach.
    block.at_end(partial(call_on, asyncio.get_running_loop(), partial(_cancel, result)))
    return result


async def get_all_tools(
    block: Governed, original: Function, agent: Any, run_context: Any
) -> list[Tool]:
    tools = await original(agent, run_context)
    if model := _running.get(None):
        model.agent = agent  # each step starts here, and the model is not told the agent
    # Functions stay, as a handover may allow them. Each request offers only its turn's.
    allows = block.run.budget.allows
    kept = [tool for tool in tools if isinstance(tool, FunctionTool) or allows(tool.name)]
    return [_limited(block, tool) for tool in kept]
