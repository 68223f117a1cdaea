"""Makes OpenAI Agents SDK agents obey a loop:

async with steered(loop):
    result = await Runner.run(agent, "Refund order 7")
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial, wraps
from inspect import signature, unwrap
from typing import Any, cast

import agents.run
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
    Runner,
    RunResultStreaming,
    Tool,
)
from agents.models import get_default_model_settings
from agents.run import AgentRunner
from agents.tracing.provider import DefaultTraceProvider
from openai.types.shared import Reasoning
from pydantic_core import to_json

from ..turns.budget import ToolNotAllowed
from ..wire.governed import Governed
from ..wire.provider import CannotEnforce, Provider, beyond_reach
from ..wire.vendors import Api
from .belonging import current_block
from .framework_call import FrameworkCall
from .frameworks import reach_every_run
from .openai_clients import shared_client
from .steering import steered

__all__ = ["steered"]


class _Unchosen(int):
    """The SDK's default for `max_turns`, which can be told from a 10 that the program chose."""


class _PinnedModel(Model):
    """One run's model. `chosen` is the model that the run's config had in its place."""

    def __init__(self, governed: Governed, chosen: str | Model | None) -> None:
        self._governed = governed
        self._chosen = chosen
        self.agent: AgentBase[Any] | None = None  # the one whose step it is

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self._turns_model().get_retry_advice(request)

    def _supports_default_prompt_cache_key(self) -> bool:
        """The SDK asks this before it gives a run a key for OpenAI's prompt cache."""
        return _takes_cache_key(self._turns_model())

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

    def _call(
        self, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[FrameworkCall, dict[str, Any]]:
        request = dict(zip(_PARAMETERS, args, strict=False)) | options
        handoffs = [handoff.tool_name for handoff in request["handoffs"]]
        return FrameworkCall(
            self._governed, own_tools=handoffs, speaks=("chat", "responses")
        ), request

    def _turns_model(self) -> Model:
        provider = self._governed.provider(self._governed.run.turn)
        return _model(provider.apis[0], provider.url, provider.model.name)

    def _written(
        self, call: FrameworkCall, request: dict[str, Any]
    ) -> tuple[Model, dict[str, Any]]:
        provider, items = call.provider, request["input"]
        tools = [tool for tool in request["tools"] if call.offers(tool.name)]
        for tool in tools:
            if not isinstance(getattr(tool, "on_invoke_tool", None), _Limited):
                raise beyond_reach(tool.name)
        api = provider.api(with_tools=bool(tools or request["handoffs"]))
        stored = request.get("previous_response_id"), request.get("conversation_id")
        call.require_stored(api, *stored)
        own = self._chosen or getattr(self.agent, "model", None)
        model = _like(own, _model(api, provider.url, provider.model.name))
        settings = _settings(provider, model, request["model_settings"])
        if isinstance(own, str) and self.agent and _has_default_settings(self.agent):
            defaults = get_default_model_settings(provider.model.name)
            settings.verbosity = settings.verbosity or defaults.verbosity
        return model, request | {
            "tools": tools,
            "input": items if isinstance(items, str) else _readable(call, items),
            "model_settings": settings,
        }


_running: ContextVar[_PinnedModel] = ContextVar("loopsteer_agents_model")


def _like(own: Any, model: Any) -> Any:
    """The turn's model, with the options that the agent's own was made with."""
    if own.__class__ is not model.__class__:
        return model
    alike = copy(own)
    vars(alike).update(model=model.model, _client=model._client)
    return alike


def _has_default_settings(agent: Any) -> bool:
    """The SDK then picks the settings by the name of the model."""
    return bool(agent._uses_implicit_model_settings())


def _takes_cache_key(model: Any) -> bool:
    return bool(model._supports_default_prompt_cache_key())


def _settings(provider: Provider, model: Model, own: ModelSettings) -> ModelSettings:
    reasoning = (own.reasoning or Reasoning()).model_copy(update={"effort": provider.effort})
    extra = dict(own.extra_args or {})
    if str(extra.get("prompt_cache_key")).startswith("agents-sdk:") and not _takes_cache_key(model):
        del extra["prompt_cache_key"]  # the SDK made it for OpenAI, before the run moved
    return replace(
        own, reasoning=reasoning if provider.effort else None, include_usage=True, extra_args=extra
    )


def _readable(call: FrameworkCall, items: Iterable[Any]) -> list[Any]:
    """The SDK would rewrite another API's reasoning for this one, where none could tell."""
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


_PARAMETERS = (
    *("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs"),
    "tracing",
)


class _Limited:
    """A tool's `on_invoke_tool`, within the turn's limits."""

    def __init__(self, governed: Governed, tool: FunctionTool) -> None:
        self._governed = governed
        self._tool = tool

    async def __call__(self, context: Any, arguments: str) -> Any:
        budget = self._governed.run.budget
        try:
            async with self._governed.admit(self._tool.name):
                result = await self._tool.on_invoke_tool(context, arguments)
        except ToolNotAllowed as refusal:
            result = str(refusal)
        if not self._governed.run.tool_limits.result_bytes:
            return result
        # The SDK sends a result as its `str`, but images and files as JSON.
        texts = (
            [result]
            if isinstance(result, str)
            else [str(result), to_json(result, fallback=str).decode()]
        )
        return result if all(budget.clip(text) is text for text in texts) else budget.clip(texts[0])


def _limited(governed: Governed, tool: Tool) -> Tool:
    if not isinstance(tool, FunctionTool):
        raise beyond_reach(tool.name)
    limited = object.__new__(type(tool))  # `copy` would check and copy its schema at every step
    vars(limited).update(vars(tool))
    limited.on_invoke_tool = _Limited(governed, tool)
    return limited


def _cancel(event_loop: asyncio.AbstractEventLoop, result: RunResultStreaming) -> None:
    if event_loop is asyncio._get_running_loop():
        if not result.is_complete:
            result.cancel()
    elif event_loop.is_running():
        with suppress(RuntimeError):  # it has closed since
            event_loop.call_soon_threadsafe(_cancel, event_loop, result)


@contextmanager
def _pinned(governed: Governed, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    governed.require_open()
    given = options.get("run_config") or RunConfig()
    config = RunConfig(**given) if isinstance(given, dict) else given
    model = _PinnedModel(governed, config.model)
    pinned = replace(
        config,
        model=model,
        tool_not_found_behavior="return_error_to_model",
        tracing_disabled=config.tracing_disabled or not governed.tracing,
    )
    # The SDK's default of 10 turns would cut in ahead of `iterations`.
    max_turns = options.get("max_turns")
    token = _running.set(model)
    try:
        yield options | {
            "run_config": pinned,
            "max_turns": None if isinstance(max_turns, _Unchosen) else max_turns,
        }
    finally:
        _running.reset(token)


def _govern_every_run() -> None:
    """Handoffs and nested runs inherit nothing, but all pass through these three."""
    run, run_streamed, get_all_tools = (
        AgentRunner.run,
        AgentRunner.run_streamed,
        AgentBase.get_all_tools,
    )

    @wraps(run)
    async def governed_run(runner: AgentRunner, *args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None:
            return await run(runner, *args, **options)
        try:
            with _pinned(governed, options) as pinned:
                return await run(runner, *args, **pinned)
        except Exception:
            governed.require_open()  # the SDK would report the block's end as some other fault
            raise

    @wraps(run_streamed)
    def governed_run_streamed(runner: AgentRunner, *args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None:
            return run_streamed(runner, *args, **options)
        with _pinned(governed, options) as pinned:
            result = run_streamed(runner, *args, **pinned)
        # It runs in a task of its own, which an interrupt would not reach.
        governed.at_end(partial(_cancel, asyncio.get_running_loop(), result))
        return result

    @wraps(get_all_tools)
    async def governed_tools(agent: AgentBase[Any], *args: Any, **options: Any) -> list[Tool]:
        tools = await get_all_tools(agent, *args, **options)
        if (governed := current_block()) is None:
            return tools
        if model := _running.get(None):
            model.agent = agent  # each step begins here, and the SDK does not tell its model
        # Functions stay, as a handover may allow them. Each request offers only its turn's.
        allows = governed.run.budget.allows
        kept = [tool for tool in tools if isinstance(tool, FunctionTool) or allows(tool.name)]
        return [_limited(governed, tool) for tool in kept]

    AgentRunner.run = governed_run  # type: ignore[method-assign, assignment]
    AgentRunner.run_streamed = governed_run_streamed  # type: ignore[method-assign, assignment]
    AgentBase.get_all_tools = governed_tools  # type: ignore[method-assign, assignment]


def _mark_default_max_turns() -> None:
    unchosen = agents.run.DEFAULT_MAX_TURNS = _Unchosen(agents.run.DEFAULT_MAX_TURNS)
    for entry in (Runner.run, Runner.run_sync):
        unwrap(entry).__kwdefaults__["max_turns"] = unchosen
    streamed = unwrap(vars(Runner)["run_streamed"])
    streamed.__defaults__ = tuple(
        unchosen if each == unchosen else each for each in streamed.__defaults__
    )


def _untraced(create: Callable[..., Any]) -> Callable[..., Any]:
    """For the traces and spans that a program makes by hand, outside any run."""
    place = [*signature(create).parameters].index("disabled")

    @wraps(create)
    def governed_create(*args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None or governed.tracing:
            return create(*args, **options)
        if len(args) > place:
            return create(*args[:place], True, *args[place + 1 :], **options)
        return create(*args, **options | {"disabled": True})

    return governed_create


def _govern_tracing() -> None:
    for name in ("create_trace", "create_span"):
        setattr(DefaultTraceProvider, name, _untraced(getattr(DefaultTraceProvider, name)))


_govern_every_run()
_mark_default_max_turns()
_govern_tracing()
reach_every_run()
