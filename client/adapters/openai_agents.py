"""Makes OpenAI Agents SDK agents obey a loop:

async with steered(loop):
    result = await Runner.run(agent, "Refund order 7")
"""

from collections.abc import AsyncIterator, Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any

from agents import (
    AgentBase,
    FunctionTool,
    Model,
    ModelResponse,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Tool,
)
from agents.run import DEFAULT_MAX_TURNS, AgentRunner
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI
from openai.types.shared import Reasoning
from pydantic_core import to_json

from .belonging import current_block
from .frameworks import reach_every_run
from .governed import Governed
from .provider import CannotEnforce, beyond_reach
from .steering import steered

__all__ = ["steered"]


class _PinnedModel(Model):
    def __init__(self, governed: Governed) -> None:
        provider = governed.provider
        if provider.api == "anthropic":
            raise CannotEnforce(
                "the OpenAI Agents SDK does not speak Anthropic's API; "
                'give the model an OpenAI-compatible base_url and api_format = "openai"'
            )
        client = AsyncOpenAI(
            api_key=provider.key, base_url=provider.url, http_client=governed.http()
        )
        kind = OpenAIResponsesModel if provider.api == "responses" else OpenAIChatCompletionsModel
        self._model: Model = kind(provider.model.name, client)
        self._governed = governed
        self._own_items: set[str] = set()

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        response = await self._model.get_response(**self._request(args, options))
        self._count(response.output, response.usage)
        return response

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        async for event in self._model.stream_response(**self._request(args, options)):
            if event.type == "response.completed":
                self._count(event.response.output, event.response.usage)
            yield event

    def _request(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        self._governed.require_open()
        request = dict(zip(_PARAMETERS, args, strict=False)) | options
        for tool in request["tools"]:
            if not isinstance(getattr(tool, "on_invoke_tool", None), _Limited):
                raise beyond_reach(tool.name)
        texts = self._governed.turn.system, request["system_instructions"]
        request["system_instructions"] = "\n\n".join(filter(None, texts)) or None
        request["model_settings"] = self._settings(request["model_settings"])
        if not isinstance(request["input"], str):
            request["input"] = [*self._portable(request["input"])]
        return request

    def _settings(self, own: ModelSettings) -> ModelSettings:
        provider = self._governed.provider
        sampling, reasoning = provider.model.sampling, None
        if provider.effort:
            reasoning = (own.reasoning or Reasoning()).model_copy(
                update={"effort": provider.effort}
            )
        pinned = ModelSettings(
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=sampling.max_tokens,
            include_usage=True,
            extra_args={"stop": list(sampling.stop)} if sampling.stop else None,
        )
        if sampling.stop and provider.api == "responses":
            raise CannotEnforce(
                "the Responses API has no stop sequences; take them out of the model's sampling"
            )
        return replace(own.resolve(pinned), reasoning=reasoning)

    def _portable(self, items: Iterable[Any]) -> Iterable[Any]:
        """Reasoning from another run may be another endpoint's, which this one cannot read."""
        for item in items:
            if item.get("id") in self._own_items:
                yield item
            elif item.get("type") in ("message", "function_call"):
                yield {key: value for key, value in item.items() if key != "id"}
            elif item.get("type") != "reasoning":
                yield item

    def _count(self, output: Iterable[Any], usage: Any) -> None:
        turn = self._governed.turn
        tokens = (
            {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
            if usage
            else {}
        )
        turn.record(usage={"requests": 1, **tokens})
        self._own_items.update(item.id for item in output if item.id)
        if any(item.type == "function_call" for item in output):
            turn.budget.begin_round()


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
        budget = self._governed.turn.budget
        async with self._governed.admit(self._tool.name):
            result = await self._tool.on_invoke_tool(context, arguments)
        if not self._governed.turn.tool_limits.result_bytes:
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
    limited = copy(tool)
    limited.on_invoke_tool = _Limited(governed, tool)
    return limited


def _pinned(governed: Governed, options: dict[str, Any]) -> dict[str, Any]:
    given = options.get("run_config") or RunConfig()
    config = RunConfig(**given) if isinstance(given, dict) else given
    pinned = replace(
        config,
        model=_PinnedModel(governed),
        tool_not_found_behavior="return_error_to_model",
        tracing_disabled=config.tracing_disabled or not governed.tracing,
    )
    # The SDK's default of 10 turns would cut in ahead of `iterations`.
    max_turns = options.get("max_turns")
    return options | {
        "run_config": pinned,
        "max_turns": None if max_turns == DEFAULT_MAX_TURNS else max_turns,
    }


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
        options = _pinned(governed, options)
        try:
            return await run(runner, *args, **options)
        except Exception:
            governed.require_open()  # the SDK would report the block's end as some other fault
            raise

    @wraps(run_streamed)
    def governed_run_streamed(runner: AgentRunner, *args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None:
            return run_streamed(runner, *args, **options)
        result = run_streamed(runner, *args, **_pinned(governed, options))
        # It runs in a task of its own, which an interrupt would not reach.
        governed.at_end(lambda: None if result.is_complete else result.cancel())
        return result

    @wraps(get_all_tools)
    async def governed_tools(agent: AgentBase[Any], *args: Any, **options: Any) -> list[Tool]:
        tools = await get_all_tools(agent, *args, **options)
        if (governed := current_block()) is None:
            return tools
        return [
            _limited(governed, tool) for tool in tools if governed.turn.budget.allows(tool.name)
        ]

    AgentRunner.run = governed_run  # type: ignore[method-assign, assignment]
    AgentRunner.run_streamed = governed_run_streamed  # type: ignore[method-assign, assignment]
    AgentBase.get_all_tools = governed_tools  # type: ignore[method-assign, assignment]


def _untraced(create: Callable[..., Any]) -> Callable[..., Any]:
    """For the traces and spans that a program makes by hand, outside any run."""
    parameters = signature(create)

    @wraps(create)
    def governed_create(*args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None or governed.tracing:
            return create(*args, **options)
        call = parameters.bind(*args, **options)
        call.arguments["disabled"] = True
        return create(*call.args, **call.kwargs)

    return governed_create


def _govern_tracing() -> None:
    for name in ("create_trace", "create_span"):
        setattr(DefaultTraceProvider, name, _untraced(getattr(DefaultTraceProvider, name)))


_govern_every_run()
_govern_tracing()
reach_every_run()
