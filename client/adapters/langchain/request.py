"""Writes one LangChain call for the turn's model, keeping what the agent's own model chose."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import langchain_anthropic
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI

from ....events.errors import listed, quoted
from ...wire.credentials import same_endpoint
from ...wire.history import thread_continued
from ...wire.provider import NO_KEY, CannotEnforce, Provider, unsteerable_tool
from ...wire.setting import runs_here, tool_name
from ...wire.vendors import ANTHROPIC, CLAUDE_WITHOUT_SAMPLING, Api
from .. import anthropic, openai
from ..framework_call import FrameworkCall
from .options import (
    KNOWN,
    Options,
    for_api,
    portable,
    tool_choice_for,
    without_cache_marks,
    without_effort,
)

_SAMPLING = ("temperature", "top_p", "max_tokens", "stop", "stop_sequences")
# ChatAnthropic sets these headers on the clients that it builds, so we set them on ours.
_CLAUDE_HEADERS = {
    "anthropic-version": "2023-06-01",
    "User-Agent": f"langchain-anthropic/{langchain_anthropic.__version__}",
}
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls", "strict")
# Fields of the agent's own model that are no options of a request, but change how one is made.
_BEHAVIOUR = (
    *("use_previous_response_id", "include_response_headers", "disabled_params"),
    *("reuse_last_container", "stream_chunk_timeout", "output_version", "tiktoken_model_name"),
)


class Unbound(dict[str, Any]):
    """A tool as `bind_tools` got it. LangGraph expects a bound tool to be a dict with a name."""

    def __init__(self, tool: Any) -> None:
        super().__init__(name=name_of(tool))
        self.tool = tool


@dataclass(frozen=True)
class Origin:
    """The agent's `own` model, and the `binder`, whose `bind_tools` wrote the options."""

    own: BaseChatModel | None = None
    binder: BaseChatModel | None = None


def written(
    call: FrameworkCall, origin: Origin, messages: list[BaseMessage], given: Options
) -> tuple[BaseChatModel, Options]:
    """Gives the model to ask, and all the arguments for it."""
    provider, options = call.provider, without_effort(given)
    is_unbound = options.pop("unbound", False)
    tools = [tool for tool in options.pop("tools", None) or () if call.offers(name_of(tool))]
    tools = [tool.tool if isinstance(tool, Unbound) else tool for tool in tools]
    api = provider.api(with_tools=bool(tools))
    _require_history(call, api, getattr(origin.own, "model_kwargs", {}) | options)
    _require_run_here(api, tools)
    is_native = speaks(origin.binder, api)
    if origin.binder and not is_native and (unknown := sorted(options.keys() - KNOWN)):
        raise CannotEnforce(
            f"the turn's model does not take {listed(unknown)}, which "
            f"{type(origin.binder).__name__} does; use a SteeredModel in its place"
        )
    model, options = turns_model(provider, api, origin.own), for_api(api, options)
    if is_native and not is_unbound and not thinks_unlike(origin.binder, model):
        options["tools"] = tools
    else:
        options = _bound(model, api, tools, options, is_unbound)
    if not tools and given.get("tools") != []:
        del options["tools"]  # some servers refuse an empty list
    options = _joined(_own_options(provider, api, origin.own), options)
    model = _with_effort(provider, api, model, options)
    if api != "responses" and (instructions := given.get("instructions")):
        messages = [SystemMessage(instructions), *messages]
    return model, options | {"messages": _readable(provider, api, origin, messages)}


def _with_effort(
    provider: Provider, api: Api, model: BaseChatModel, options: Options
) -> BaseChatModel:
    """Sets the turn's effort in `options` or on the model, since LangChain adapts to it."""
    reasoning, thinking = options.pop("reasoning", {}), options.pop("thinking", {})
    if api == "responses" and provider.effort:
        options["reasoning"] = reasoning | {"effort": provider.effort}
    if api != "anthropic":
        return model
    if provider.reasons or CLAUDE_WITHOUT_SAMPLING.search(provider.model.name):
        for field in ("temperature", "top_p", "top_k"):
            options.pop(field, None)  # or the library would raise
    if provider.reasons and thinking:
        return model.model_copy(update={"thinking": thinking | {"type": "adaptive"}})
    return model


def _readable(
    provider: Provider, api: Api, origin: Origin, messages: list[BaseMessage]
) -> list[BaseMessage]:
    messages = [portable(api, message) for message in messages]
    if api == "anthropic" or provider.model.provider == "openrouter" or speaks(origin.own, api):
        return messages
    return [*map(without_cache_marks, messages)]


def _require_history(call: FrameworkCall, api: Api, options: Options) -> None:
    """Refuses a call that continues a stored history which the turn's model cannot reach."""
    call.require_stored(api, options.get("previous_response_id"), options.get("conversation"))
    if api != "anthropic" and thread_continued(options):
        raise CannotEnforce(
            f"{quoted(call.provider.model.name)} cannot reach a thread that Anthropic keeps; "
            "send the whole history instead"
        )


def _require_run_here(api: Api, tools: list[Any]) -> None:
    """Refuses a provider's tool, unless the caller runs it and `api` is the one that defines it."""
    for tool in tools:
        kind = tool.get("type") if isinstance(tool, dict) else None
        if kind in (None, "function", "custom", "object"):
            continue
        home = "anthropic" if kind[-1].isdigit() else "responses"  # Anthropic's types end in a date
        if not runs_here(tool) or api != home:
            raise unsteerable_tool(name_of(tool))


def _bound(
    model: BaseChatModel, api: Api, tools: list[Any], options: Options, is_unbound: bool
) -> Options:
    for_tools = {name: options.pop(name) for name in _TOOL_OPTIONS if name in options}
    if not tools:
        for_tools = {"strict": for_tools.get("strict")}
    elif "tool_choice" in for_tools:
        for_tools |= tool_choice_for(api, for_tools["tool_choice"])
    if is_unbound and "response_format" in options:
        for_tools["response_format"] = options.pop("response_format")
    binding: Any = model.bind_tools(tools, **for_tools)
    return {**options, **binding.kwargs}


def _own_options(provider: Provider, api: Api, own: BaseChatModel | None) -> Options:
    """The options that the agent's own model would send, as far as they suit the turn's."""
    if own is None:
        return {}
    fields = {name: value for name, value in vars(own).items() if value is not None}
    if fields.get("max_tokens") == (own.profile or {}).get("max_output_tokens"):
        fields.pop("max_tokens", None)  # ChatAnthropic's default, which another model may refuse
    names = KNOWN - {"metadata", "extra_body", "stream_usage"} if speaks(own, api) else _SAMPLING
    options = {name: fields[name] for name in fields if name in names}
    if speaks(own, api):
        options |= fields.get("model_kwargs", {})
    elif api == "anthropic" and "temperature" in options:
        options.pop("top_p", None)  # Claude takes only one of the two, and a temperature up to 1
        options["temperature"] = min(options["temperature"], 1)
    if same_endpoint(_url_of(own), provider.url):  # secrets go to no other endpoint
        options["extra_headers"] = fields.get("default_headers")
        options["extra_query"] = fields.get("default_query")
        options["extra_body"] = without_effort(dict(fields.get("extra_body", {}))) or None
    options["timeout"] = fields.get("request_timeout") or fields.get("default_request_timeout")
    options = {name: value for name, value in options.items() if value is not None}
    return for_api(api, without_effort(options))


def _joined(own: Options, given: Options) -> Options:
    nested = {"extra_headers", "extra_query", "output_config"} & own.keys() & given.keys()
    return own | given | {name: {**own[name], **(given[name] or {})} for name in nested}


def speaks(model: BaseChatModel | None, api: Api) -> bool:
    return isinstance(model, ChatAnthropic if api == "anthropic" else BaseChatOpenAI)


def thinks_unlike(binder: BaseChatModel | None, model: BaseChatModel) -> bool:
    """Whether `binder` may have forced a tool call, which a Claude that thinks does not allow."""
    asked = getattr(binder, "thinking", None) or {}
    return bool(getattr(model, "thinking", None)) and asked.get("type") in (None, "disabled")


def _url_of(model: BaseChatModel) -> str:
    if isinstance(model, ChatAnthropic):
        return model.anthropic_api_url or ANTHROPIC.home
    return str(getattr(getattr(model, "root_async_client", None), "base_url", ""))


def name_of(tool: Any) -> str:
    if isinstance(tool, BaseTool):
        return tool.name
    if isinstance(tool, dict):
        return str(tool.get("title") or tool_name(tool))
    return tool_name(convert_to_openai_tool(tool))


def turns_model(provider: Provider, api: Api, own: BaseChatModel | None) -> BaseChatModel:
    """The plain LangChain model for the provider, whose requests go through the turn."""
    model = _plain_model(api, provider.url, provider.model.name, provider.reasons)
    if own is None or not speaks(own, api):
        return model
    return model.model_copy(update={n: each for n, each in vars(own).items() if n in _BEHAVIOUR})


@lru_cache(256)
def _plain_model(api: Api, url: str, name: str, reasons: bool) -> BaseChatModel:
    sdk = anthropic if api == "anthropic" else openai
    blocking, awaited = (sdk.shared_client(url, blocking=each) for each in (True, False))
    options: dict[str, Any] = {"model": name, "api_key": NO_KEY, "base_url": url}
    if api == "anthropic":
        # If told that the model thinks, the library drops the options that conflict.
        options |= {"thinking": {"type": "adaptive"}} if reasons else {}
        return ChatAnthropic(
            **options,
            client=blocking.with_options(default_headers=_CLAUDE_HEADERS),
            async_client=awaited.with_options(default_headers=_CLAUDE_HEADERS),
        )
    return ChatOpenAI(
        **options,
        use_responses_api=api == "responses",
        stream_usage=True,
        root_client=blocking,
        client=blocking.chat.completions,
        root_async_client=awaited,
        async_client=awaited.chat.completions,
    )
