"""Makes pydantic-ai agents obey a loop:

async with steered(loop):
    result = await agent.run("Refund order 7")
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, cast

from pydantic_ai import Agent, MemoryTool, ModelRetry, RunContext, ToolDefinition, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ModelFallback
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.profiles import ModelProfile, merge_profile
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from ...events.model import NO_EFFORT
from ..turns.budget import ToolNotAllowed
from ..wire.credentials import same_endpoint
from ..wire.governed import Governed, warn_of_own_fallback
from ..wire.provider import CannotEnforce, Provider, unsteerable_tool
from ..wire.vendors import Api
from . import anthropic, openai
from .framework_call import FrameworkCall
from .steering import steered

__all__ = ["steered"]

_EFFORT_SETTINGS = ("thinking", "openai_reasoning_effort", "anthropic_effort", "anthropic_thinking")
_FOR_ONE_ENDPOINT = ("extra_headers", "extra_body")

_Request = tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]


class _PinnedModel(WrapperModel):
    """Wraps the model of the run's present turn, with the settings of the agent's `own` model."""

    def __init__(self, block: Governed, own: object) -> None:
        provider = block.provider(block.run.turn)
        super().__init__(_model(provider.apis[0], provider.url, provider.model.name))
        self._block = block
        self._own = own if isinstance(own, Model) else None
        self._wrap(provider, provider.apis[0])

    @property
    def settings(self) -> ModelSettings | None:
        own = (self._own and self._own.settings) or {}
        return cast(ModelSettings, {k: v for k, v in own.items() if k not in _FOR_ONE_ENDPOINT})

    async def __aenter__(self) -> Self:
        return self  # other runs share the wrapped model

    async def __aexit__(self, *_: object) -> None:
        pass

    def prepare_messages(self, messages: list[ModelMessage], *_: Any, **__: Any) -> Any:
        return messages  # `_written` prepares them, once it knows the model

    async def request(self, *request: Any) -> ModelResponse:
        call = self._call(*request)
        while True:
            with call.attempt():
                written = self._written(call, *request)
                return await self.wrapped.request(*written)

    async def count_tokens(self, *request: Any) -> RequestUsage:
        call = self._call(*request)
        with call.attempt():
            written = self._written(call, *request)
            return await self.wrapped.count_tokens(*written)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        request = messages, model_settings, model_request_parameters
        call, stream = self._call(*request), None
        async with AsyncExitStack() as stack:
            while stream is None:
                with call.attempt():
                    written = self._written(call, *request)
                    opening = self.wrapped.request_stream(*written, run_context)
                    stream = await stack.enter_async_context(opening)
            yield stream

    def _wrap(self, provider: Provider, api: Api) -> None:
        """Wraps the turn's model, with the profile of the agent's own if they are the same."""
        model, own = _model(api, provider.url, provider.model.name), self._own
        if isinstance(own, type(model)) and own.model_name == model.model_name:
            model = _new_model(api, provider.url, model.model_name, own.profile)
        self.wrapped = model

    def _settings_for_endpoint(self, provider: Provider) -> dict[str, Any]:
        """The own model's headers and body, if this is its endpoint. They may hold secrets."""
        if not (self._own and same_endpoint(self._own.base_url or "", provider.url)):
            return {}
        return {k: v for k, v in (self._own.settings or {}).items() if k in _FOR_ONE_ENDPOINT}

    def _call(self, _: object, __: object, parameters: ModelRequestParameters) -> FrameworkCall:
        answer_tools = [tool.name for tool in parameters.output_tools]
        return FrameworkCall(self._block, answer_tools=answer_tools)

    def _written(
        self,
        call: FrameworkCall,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> _Request:
        native = [tool for tool in parameters.native_tools if call.offers(tool.kind)]
        # Anthropic defines the memory tool, and a function of the agent's runs it.
        beyond = [tool.kind for tool in native if not isinstance(tool, MemoryTool)]
        beyond += [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        if allowed := next(filter(call.offers, beyond), None):
            raise unsteerable_tool(allowed)
        offered = [tool for tool in parameters.function_tools if call.offers(tool.name)]
        parameters = replace(parameters, function_tools=offered, native_tools=native)
        provider = call.provider
        api = provider.api(with_tools=bool(offered or parameters.output_tools))
        own = self._settings_for_endpoint(provider) | dict(settings or {})
        stored = own.get("openai_previous_response_id"), own.get("openai_conversation_id")
        call.require_stored(api, *(id for id in stored if id != "auto"))
        self._wrap(provider, api)
        messages = [self._portable(call, message) for message in messages]
        messages = self.wrapped.prepare_messages(messages, parameters)
        return messages, _settings(provider, api, own), parameters

    def _portable(self, call: FrameworkCall, message: ModelMessage) -> ModelMessage:
        """Drops another model's reasoning, which the library would send on as ordinary text."""
        if not isinstance(message, ModelResponse):
            return message
        thoughts = [part for part in message.parts if isinstance(part, ThinkingPart)]
        pieces = (piece for part in thoughts for piece in (part.id, part.signature, part.content))
        if message.provider_url == self.wrapped.base_url and not any(map(call.is_foreign, pieces)):
            return message
        parts = [
            replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
            for part in message.parts
            if not isinstance(part, ThinkingPart)
        ]
        return replace(message, parts=parts, provider_response_id=None)


@dataclass
class _Obey(AbstractCapability[Any]):
    """Keeps a run on the turn's model, and its tools within the mode and limits."""

    block: Governed
    model: Model

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        """Drops forbidden tools that the caller would run. Functions stay, for a handover."""
        allows = self.block.run.budget.allows
        return [tool for tool in tool_defs if tool.kind == "function" or allows(tool.name)]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.model = self.model
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if request_context.attempt > 1 and request_context.model is not self.model:
            raise CannotEnforce(
                "a capability would send the request to a model of its own; "
                "declare `fallbacks` in the loop's definition instead"
            )
        return request_context

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        budget = self.block.run.budget
        try:
            async with self.block.admit(tool_def.name):
                result = await handler(args)
        except (ToolNotAllowed, ModelRetry) as refusal:
            raise ModelRetry(budget.clip(str(refusal))) from None
        if not self.block.run.tool_limits.result_bytes:
            return result
        text = (
            result
            if isinstance(result, str)
            else to_json(result, bytes_mode="base64", fallback=str).decode()
        )
        return result if (clipped := budget.clip(text)) is text else clipped


def _settings(provider: Provider, api: Api, own: dict[str, Any]) -> ModelSettings:
    """Sets the effort in each provider's own terms, since the library may alter `thinking`."""
    settings = {name: value for name, value in own.items() if name not in _EFFORT_SETTINGS}
    if api != "anthropic":
        settings |= {"openai_reasoning_effort": provider.effort} if provider.effort else {}
    elif provider.reasons:
        shown = {k: v for k, v in own.get("anthropic_thinking", {}).items() if k != "budget_tokens"}
        settings |= {"anthropic_thinking": shown | {"type": "adaptive"}}
    elif provider.effort == NO_EFFORT:
        settings |= {"anthropic_thinking": {"type": "disabled"}}
    return cast(ModelSettings, settings)


def _new_model(api: Api, url: str, name: str, profile: ModelProfile | None = None) -> Model:
    if api == "anthropic":
        client = anthropic.shared_client(url, blocking=False)
        claude = AnthropicProvider(anthropic_client=client)
        return AnthropicModel(name, provider=claude, profile=profile)
    provider = OpenAIProvider(openai_client=openai.shared_client(url, blocking=False))
    if api == "responses":
        return OpenAIResponsesModel(name, provider=provider, profile=profile)
    # The library refuses tools with reasoning for some names, but a gateway may take both.
    with_both = OpenAIModelProfile(openai_chat_function_tools_require_reasoning_off=False)
    return OpenAIChatModel(name, provider=provider, profile=merge_profile(profile, with_both))


_model = lru_cache(256)(_new_model)


def pinned(block: Governed, agent: Agent[Any, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options of a run, changed so that the run obeys the block."""
    own, capabilities = options.get("model") or agent.model, options.get("capabilities") or ()
    if any(isinstance(each, _Obey) and each.block is block for each in capabilities):
        return options  # an outer wrapper has changed them
    block.require_open()
    parts: list[object] = [own, *capabilities]
    agent.root_capability.apply(parts.append)
    for part in parts:
        if isinstance(part, FallbackModel | ModelFallback):
            warn_of_own_fallback(type(part).__name__)
    model = _PinnedModel(block, own)
    return options | {
        "model": model,
        "capabilities": [*capabilities, _Obey(block, model)],
        # The library's default of 50 requests would end a run before a higher `iterations`.
        "usage_limits": options.get("usage_limits") or UsageLimits(request_limit=None),
    }
