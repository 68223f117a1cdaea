"""A LangChain chat model that is, at each call, the model of the run's present turn."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from langchain_anthropic import ChatAnthropic
from langchain_core.caches import BaseCache
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI

from .belonging import current_block
from .provider import NO_KEY, CannotEnforce, beyond_reach
from .vendors import Api
from .wire import anthropic_clients, openai_clients
from .wire.call import Call
from .wire.setting import tool_name

_THE_TURNS = ("model", "reasoning_effort", "reasoning", "effort", "thinking")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls", "strict")
_API = "loopsteer_api"  # in an answer's metadata: the API whose content blocks it holds

# Set by the middleware for a model call whose tool calls it will see.
tools_are_steered = ContextVar("loopsteer_tools_are_steered", default=False)


class SteeredModel(BaseChatModel):
    """Works only inside a `steered` block.

    Unless the `Steering` middleware runs the tools, a call to one that the mode lacks, or past the
    limit of `calls`, raises here, before a node can run it.
    """

    cache: BaseCache | bool | None = False  # a cache would answer for another turn's model

    @property
    def _llm_type(self) -> str:
        return "loopsteer"

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        is_schema = "ls_structured_output_format" in options
        answers = [_name(tool) for tool in tools if is_schema or _runs_nothing(tool)]
        return self.bind(tools=tools, tool_choice=tool_choice, answer_tools=answers, **options)

    def _generate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        call = self._call(options)
        while True:
            with call.attempt():
                api, model, written = _written(call, messages, options)
                return _marked(api, model._generate(stop=stop, **written))

    async def _agenerate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        call = self._call(options)
        while True:
            with call.attempt():
                api, model, written = _written(call, messages, options)
                return _marked(api, await model._agenerate(stop=stop, **written))

    def _stream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        call, first = self._call(options), None
        while first is None:
            with call.attempt():
                api, model, written = _written(call, messages, options)
                first = next(chunks := model._stream(stop=stop, **written))
        first.message.response_metadata[_API] = api
        yield first
        yield from chunks

    async def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        call, first = self._call(options), None
        while first is None:
            with call.attempt():
                api, model, written = _written(call, messages, options)
                first = await anext(chunks := model._astream(stop=stop, **written))
        first.message.response_metadata[_API] = api
        yield first
        async for chunk in chunks:
            yield chunk

    def _call(self, options: dict[str, Any]) -> Call:
        if (governed := current_block()) is None:
            raise CannotEnforce("a SteeredModel has no model outside a `steered` block")
        answers = options.pop("answer_tools", ())
        return Call(governed, answer_tools=answers, guards_tools=not tools_are_steered.get())


def _written(
    call: Call, messages: list[BaseMessage], own: dict[str, Any]
) -> tuple[Api, BaseChatModel, dict[str, Any]]:
    provider = call.provider
    options = {name: value for name, value in own.items() if name not in _THE_TURNS}
    tools = [tool for tool in options.pop("tools", None) or () if call.offers(_name(tool))]
    for tool in tools:
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "object"):
            raise beyond_reach(_name(tool))
    for_tools = {name: options.pop(name) for name in _TOOL_OPTIONS if name in options}
    api = provider.api(with_tools=bool(tools))
    call.require_stored(api, options.get("previous_response_id"), options.get("conversation"))
    model = _model(api, provider.url, provider.model.name, provider.reasons)
    if tools:
        bound: Any = model.bind_tools(tools, **for_tools, **options)
        options = bound.kwargs
    return api, model, options | {"messages": [_portable(api, each) for each in messages]}


def _portable(api: Api, message: BaseMessage) -> BaseMessage:
    """One API's content blocks mean nothing to another, so only the text and the calls go."""
    made = message.response_metadata
    if not isinstance(message, AIMessage) or not made or made.get(_API) == api:
        return message
    return AIMessage(
        str(message.text),
        name=message.name,
        tool_calls=message.tool_calls,
        invalid_tool_calls=message.invalid_tool_calls,
    )


def _marked(api: Api, result: ChatResult) -> ChatResult:
    for generation in result.generations:
        generation.message.response_metadata[_API] = api
    return result


def _name(tool: Any) -> str:
    if isinstance(tool, BaseTool):
        return tool.name
    if isinstance(tool, dict):
        return str(tool.get("title") or tool_name(tool))
    return tool_name(convert_to_openai_tool(tool))


def _runs_nothing(tool: object) -> bool:
    """Such is the tool through which an agent gives its structured response."""
    return type(tool) is StructuredTool and not (tool.func or tool.coroutine)


@lru_cache(256)
def _model(api: Api, url: str, name: str, reasons: bool) -> BaseChatModel:
    clients = anthropic_clients if api == "anthropic" else openai_clients
    blocking, awaited = (clients.shared_client(url, blocking=each) for each in (True, False))
    options: dict[str, Any] = {"model": name, "api_key": NO_KEY, "base_url": url}
    if api == "anthropic":
        # Told that the model thinks, the library leaves out what does not go with that.
        options |= {"thinking": {"type": "adaptive"}} if reasons else {}
        return ChatAnthropic(**options, client=blocking, async_client=awaited)
    return ChatOpenAI(
        **options,
        use_responses_api=api == "responses",
        stream_usage=True,
        root_client=blocking,
        client=blocking.chat.completions,
        root_async_client=awaited,
        async_client=awaited.chat.completions,
    )
