"""Makes pydantic-ai agents obey a loop:

async with steered(loop):
    result = await agent.run("Refund order 7")
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, cast

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai import Agent, ModelRetry, RunContext, ToolDefinition, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings
from pydantic_core import to_json

from ...events.model import NO_EFFORT
from ..turns.budget import ToolNotAllowed
from .belonging import current_block, known_to_context
from .frameworks import reach_every_run
from .governed import Governed
from .provider import beyond_reach
from .steering import steered

__all__ = ["steered"]

_EFFORT_SETTINGS = ("thinking", "openai_reasoning_effort", "anthropic_effort", "anthropic_thinking")


@dataclass
class _Obey(AbstractCapability[Any]):
    governed: Governed
    model: Model

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_instructions(self) -> str | None:
        return self.governed.turn.system or None

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        return [tool for tool in tool_defs if self.governed.turn.budget.allows(tool.name)]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.governed.require_open()
        budget, parameters = self.governed.turn.budget, request_context.model_request_parameters
        beyond = [tool.kind for tool in parameters.native_tools]
        beyond += [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        if allowed := next(filter(budget.allows, beyond), None):
            raise beyond_reach(allowed)
        offered = [tool for tool in parameters.function_tools if budget.allows(tool.name)]
        request_context.model = self.model
        request_context.model_settings = self._settings(request_context.model_settings)
        request_context.model_request_parameters = replace(
            parameters, function_tools=offered, native_tools=[]
        )
        request_context.messages = [self._portable(message) for message in request_context.messages]
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        turn, usage = self.governed.turn, response.usage
        turn.record(
            usage={
                "requests": 1,
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
            }
        )
        outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
        if any(call.tool_name not in outputs for call in response.tool_calls):
            turn.budget.begin_round()
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        self.governed.require_open()  # the SDKs report the block's end as a lost connection
        raise error

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        budget = self.governed.turn.budget
        try:
            async with self.governed.admit(tool_def.name):
                result = await handler(args)
        except (ToolNotAllowed, ModelRetry) as refusal:
            raise ModelRetry(budget.clip(str(refusal))) from None
        if not self.governed.turn.tool_limits.result_bytes:
            return result
        text = (
            result
            if isinstance(result, str)
            else to_json(result, bytes_mode="base64", fallback=str).decode()
        )
        return result if (clipped := budget.clip(text)) is text else clipped

    def _settings(self, own: ModelSettings | None) -> ModelSettings:
        """The providers' own settings: the unified `thinking` is silently bent to fit a model."""
        provider = self.governed.provider
        settings = {
            name: value for name, value in (own or {}).items() if name not in _EFFORT_SETTINGS
        }
        sampling, effort = provider.model.sampling, provider.effort
        pinned = {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "max_tokens": sampling.max_tokens,
            "stop_sequences": list(sampling.stop) or None,
        }
        settings |= {name: value for name, value in pinned.items() if value is not None}
        if provider.api != "anthropic":
            settings |= {"openai_reasoning_effort": effort} if effort else {}
        elif effort == NO_EFFORT:
            settings |= {"anthropic_thinking": {"type": "disabled"}}
        elif effort:
            settings |= {"anthropic_thinking": {"type": "adaptive"}, "anthropic_effort": effort}
        return cast(ModelSettings, settings)

    def _portable(self, message: ModelMessage) -> ModelMessage:
        """Another endpoint cannot read encrypted reasoning, nor the ids that point to it."""
        if not isinstance(message, ModelResponse) or message.provider_url == self.model.base_url:
            return message
        parts = [
            replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
            for part in message.parts
            if not isinstance(part, ThinkingPart)
        ]
        return replace(message, parts=parts, provider_response_id=None)


def _model(governed: Governed) -> Model:
    provider, name = governed.provider, governed.provider.model.name
    client: dict[str, Any] = {
        "api_key": provider.key,
        "base_url": provider.url,
        "http_client": governed.http(),
    }
    if provider.api == "anthropic":
        return AnthropicModel(
            name, provider=AnthropicProvider(anthropic_client=AsyncAnthropic(**client))
        )
    kind = OpenAIResponsesModel if provider.api == "responses" else OpenAIChatModel
    return kind(name, provider=OpenAIProvider(openai_client=AsyncOpenAI(**client)))


@asynccontextmanager
async def _contained(run: AbstractAsyncContextManager[Any], block: Governed) -> AsyncIterator[Any]:
    """Keeps a generator's block from reaching its consumer.

    As a run starts, the library copies to its caller each variable that differs in its own task.
    """
    async with AsyncExitStack() as stack:
        with known_to_context(block):
            started = await stack.enter_async_context(run)
        yield started


def _govern_every_run() -> None:
    """A nested agent inherits no capability, and every way to run an agent goes through `iter`."""
    plain = Agent.iter

    @wraps(plain)
    def governed_iter(agent: Agent[Any, Any], *args: Any, **options: Any) -> Any:
        if (governed := current_block()) is None:
            return plain(agent, *args, **options)
        options["model"] = _model(governed)
        options["capabilities"] = [
            *(options.get("capabilities") or ()),
            _Obey(governed, options["model"]),
        ]
        # The library's default of 50 requests would cut in ahead of a higher `iterations`.
        options["usage_limits"] = options.get("usage_limits") or UsageLimits(request_limit=None)
        return _contained(plain(agent, *args, **options), governed)

    Agent.iter = governed_iter  # type: ignore[method-assign, assignment]


_govern_every_run()
reach_every_run()
