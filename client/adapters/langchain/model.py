"""A LangChain chat model that is, at each call, the model of the run's present turn."""

import json
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Self

from langchain_core.caches import BaseCache
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import StructuredTool
from pydantic import ConfigDict

from ...wire.governed import Governed
from ...wire.provider import CannotEnforce, Provider
from ..belonging import current_block
from ..framework_call import FrameworkCall
from .options import Options
from .request import Origin, Unbound, name_of, speaks, thinks_unlike, turns_model, written

# The fields that a stand-in copies from the agent's own model, whatever its class.
_KEPT = (
    *("callbacks", "tags", "metadata", "verbose", "rate_limiter", "custom_get_token_ids"),
    *("streaming", "disable_streaming", "output_version"),
)
_STANDS_FOR = "loopsteer_stands_for"

# True during a model call under `Steering`, which will then check that call's tool calls.
tools_are_steered = ContextVar("loopsteer_tools_are_steered", default=False)


class SteeredModel(BaseChatModel):
    """The chat model of the present turn. It works only inside a `steered` block.

    Other keywords, such as `temperature`, go in each call. Without the `Steering` middleware, a
    call to a tool that the mode lacks, or past the limit of `calls`, raises here, before a node can
    run it.
    """

    model_config = ConfigDict(extra="allow")

    cache: BaseCache | bool | None = False  # a cache would answer for another turn's model
    streaming: bool = False

    _origin: Origin = Origin()
    _answer_tools: Sequence[str] = ()
    _with_tools: bool = False

    @classmethod
    def in_place_of(cls, model: Any, *, with_tools: bool = False) -> Self:
        """A new stand-in for a model of the agent's own, which keeps that model's settings."""
        if isinstance(model, cls):
            stand_in = model.model_copy()
        elif isinstance(model, BaseChatModel):
            kept = {name: getattr(model, name) for name in _KEPT if name in model.model_fields_set}
            stand_in = cls(name=model.get_name(), **kept)
            stand_in._origin = Origin(own=model)
        else:
            stand_in = cls()
        stand_in._with_tools = with_tools
        return stand_in

    @classmethod
    def for_call(cls, model: BaseChatModel, options: Options) -> Self:
        """The stand-in that answers a call to `model`, which has already written `options`."""
        structured = options.get("ls_structured_output_format")
        if isinstance(model, cls) and not structured:
            return model
        stand_in = cls.in_place_of(vars(model).get(_STANDS_FOR, model))
        if not isinstance(model, cls):
            stand_in._origin = Origin(own=stand_in._origin.own, binder=model)
        if structured and not str(structured.get("kwargs", {}).get("method")).startswith("json"):
            stand_in._answer_tools = [*map(name_of, options.get("tools") or ())]
        return stand_in

    def turns_model(self) -> BaseChatModel:
        provider = _provider()
        return turns_model(provider, provider.apis[0], self._origin.own)

    def __getattribute__(self, name: str) -> Any:
        """Works out `profile` at each read. A field of the base class cannot be a property."""
        value = super().__getattribute__(name)
        return self._turns_profile() | (value or {}) if name == "profile" else value

    def _turns_profile(self) -> Options:
        if current_block() is None:
            # A summarizer cannot be built without a window. It reads the real one in each run.
            return {"max_input_tokens": sys.maxsize}
        model = _provider().model
        caps, limits = model.caps, model.limits
        declared = {
            "max_input_tokens": limits.max_input_tokens or limits.window_tokens,
            "max_output_tokens": limits.max_output_tokens,
            "image_inputs": caps.accepts_images,
            "tool_calling": caps.tools,
            "reasoning_output": caps.thinking,
            "structured_output": caps.structured_output_with_tools
            or (caps.structured_output and not self._with_tools),
        }
        known, own = self.turns_model().profile, self._origin.own
        if own and model.name in (vars(own).get("model_name"), vars(own).get("model")):
            known = own.profile
        return {**(known or {}), **{name: value for name, value in declared.items() if value}}

    @property
    def model_name(self) -> str:
        return _provider().model.name if current_block() else ""

    @property
    def _llm_type(self) -> str:
        return self.turns_model()._llm_type if current_block() else "loopsteer"

    def _get_ls_params(self, stop: list[str] | None = None, **options: Any) -> Any:
        if current_block() is None:
            return super()._get_ls_params(stop=stop, **options)
        return self.turns_model()._get_ls_params(stop=stop, **options)

    def get_num_tokens_from_messages(self, *args: Any, **options: Any) -> int:
        with FrameworkCall(_block()).attempt():
            return self.turns_model().get_num_tokens_from_messages(*args, **options)

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Keeps the tools as given. Each call converts them, once it knows its API."""
        unbound = [*map(Unbound, tools)]
        return self.bind(tools=unbound, tool_choice=tool_choice, unbound=True, **options)

    def with_structured_output(self, schema: Any = None, **options: Any) -> Any:
        """Takes the options of the turn's own LangChain model, such as `method` and `strict`."""

        def chain(_: LanguageModelInput) -> Any:
            model = self.turns_model().model_copy()
            vars(model)[_STANDS_FOR] = self
            # Many servers of OpenAI's API have no `json_schema`, which is ChatOpenAI's default.
            is_native = (self.profile or {}).get("structured_output")
            default: Options = {} if is_native else {"method": "function_calling"}
            return model.with_structured_output(schema, **default | options)

        async def async_chain(given: LanguageModelInput) -> Any:
            return chain(given)

        return RunnableLambda(chain, async_chain, name="with_structured_output")

    def _generate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        call = self._call(options)
        while True:
            with call.attempt():
                model, request = self._written(call, messages, stop, options)
                return self._completed(model, options, model._generate(**request))

    async def _agenerate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        call = self._call(options)
        while True:
            with call.attempt():
                model, request = self._written(call, messages, stop, options)
                return self._completed(model, options, await model._agenerate(**request))

    def _stream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        call, seen = self._call(options), list[ChatGenerationChunk]()
        while not seen:
            with call.attempt():
                model, request = self._written(call, messages, stop, options)
                seen.append(next(chunks := model._stream(**request)))
        yield seen[0]
        for chunk in chunks:
            seen.append(chunk)
            yield chunk
        yield from self._chunks_for_parser(model, options, seen)

    async def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        call, seen = self._call(options), list[ChatGenerationChunk]()
        while not seen:
            with call.attempt():
                model, request = self._written(call, messages, stop, options)
                seen.append(await anext(chunks := model._astream(**request)))
        yield seen[0]
        async for chunk in chunks:
            seen.append(chunk)
            yield chunk
        for chunk in self._chunks_for_parser(model, options, seen):
            yield chunk

    def _call(self, options: Options) -> FrameworkCall:
        answers = [tool["name"] for tool in options.get("tools") or () if _runs_nothing(tool)]
        return FrameworkCall(
            _block(),
            answer_tools=[*answers, *self._answer_tools],
            guards_tools=not tools_are_steered.get(),
        )

    def _written(
        self, call: FrameworkCall, messages: list[BaseMessage], stop: Any, options: Options
    ) -> tuple[BaseChatModel, Options]:
        given = (self.model_extra or {}) | options | ({"stop": stop} if stop else {})
        return written(call, self._origin, messages, given)

    def _completed(self, model: BaseChatModel, options: Options, result: ChatResult) -> ChatResult:
        answer = result.generations[0].message
        answer.additional_kwargs |= self._for_parser(model, options, answer)
        return result

    def _for_parser(self, model: BaseChatModel, options: Options, answer: Any) -> Options:
        """The fields that the own model's parser expects, and the turn's model did not set."""
        if not self._is_for_other_parser(model, options) or answer.tool_calls:
            return {}
        if self._answer_tools:
            raise OutputParserException(
                "the turn's model gave no structured answer; Claude cannot be made to call a tool "
                'while it thinks, so use method="json_schema"'
            )
        return {"parsed": json.loads(answer.text)}

    def _chunks_for_parser(
        self, model: BaseChatModel, options: Options, seen: list[ChatGenerationChunk]
    ) -> Iterator[ChatGenerationChunk]:
        if self._is_for_other_parser(model, options):
            lacking = self._for_parser(model, options, (seen[0] + seen[1:]).message)
            yield ChatGenerationChunk(message=AIMessageChunk(content="", additional_kwargs=lacking))

    def _is_for_other_parser(self, model: BaseChatModel, options: Options) -> bool:
        """Whether the output's parser was chosen by a model that answers in another form."""
        if (binder := self._origin.binder) is None or not speaks(model, "anthropic"):
            return False
        if self._answer_tools:
            return thinks_unlike(binder, model) or not speaks(binder, "anthropic")
        return speaks(binder, "chat") and isinstance(options.get("response_format"), type)


def _block() -> Governed:
    if (block := current_block()) is None:
        raise CannotEnforce("a SteeredModel has no model outside a `steered` block")
    return block


def _provider() -> Provider:
    block = _block()
    return block.provider(block.run.turn)


def _runs_nothing(bound: object) -> bool:
    """Whether the tool has no function, which marks one that carries a structured answer."""
    tool = bound.tool if isinstance(bound, Unbound) else None
    return type(tool) is StructuredTool and not (tool.func or tool.coroutine)
