"""Writes a turn's setting into a request's body, in the form that the provider takes."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ...events.errors import quoted
from ...events.model import NO_EFFORT
from . import vendors
from .answers import Json
from .conversation import Conversation
from .history import thread_continued
from .provider import CannotEnforce, Provider, unsteerable_tool
from .vendors import Api

# With these a provider runs tools of its own, swaps in a stored prompt, or picks another model.
_PROVIDER_SIDE = ("web_search_options", "mcp_servers", "prompt")
_OTHER_MODELS = ("models", "fallbacks")
_OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_RUN_BY_CALLER = re.compile(
    r"function|custom|tool_reference|local_shell|apply_patch|computer(_use_preview)?"
    r"|(bash|text_editor|memory|computer|wait|(computer|browser)_toolset)_\d+"
)
_VERSION = re.compile(r"(_toolset_\d+|_use_preview)$")
_API_NAMES = {
    "chat": "Chat Completions",
    "responses": "the Responses API",
    "anthropic": "Anthropic's API",
}


def require_api(provider: Provider, api: Api) -> None:
    if api not in provider.apis:
        raise CannotEnforce(
            f"{quoted(provider.model.name)} is reached through {_API_NAMES[provider.apis[0]]}, and "
            f"this call is for {_API_NAMES[api]}; give the loop a model whose api_format fits"
        )


def require_as_told(provider: Provider, body: Json) -> None:
    """Refuses a framework's request whose model or effort is not the one that we gave it."""
    if body.get("model") != provider.model.name:
        raise CannotEnforce(
            f"the turn is pinned to {quoted(provider.model.name)}, but another model was asked for"
        )
    thinking = (body.get("thinking") or {}).get("type")
    efforts = {
        body.get("reasoning_effort"),
        (body.get("reasoning") or {}).get("effort"),
        (body.get("output_config") or {}).get("effort"),
        {"disabled": NO_EFFORT, "adaptive": provider.effort}.get(thinking or "", thinking),
    }
    if others := efforts - {None, provider.effort}:
        raise CannotEnforce(
            f"the turn is pinned to the effort {provider.effort or NO_EFFORT}, but the request has "
            f"{others.pop()}; take any effort out of the agent's own settings"
        )


def pin_model(provider: Provider, api: Api, body: Json) -> None:
    """Writes the turn's model, effort, sampling and output cap into the body."""
    if field := next((name for name in _OTHER_MODELS if name in body), None):
        raise CannotEnforce(
            f"with {quoted(field)} the provider may pick another model; "
            "declare `fallbacks` in the definition instead"
        )
    if api == "chat" and body.get("tools") and provider.tools_need_responses:
        raise CannotEnforce(
            f"{quoted(provider.model.name)} takes tools together with reasoning only through the "
            'Responses API; call that, with api_format = "openai-responses", or use the effort none'
        )
    body["model"] = provider.model.name
    _pin_effort(provider, api, body)
    _drop_thinking_edits(body)
    _pin_sampling(provider, api, body)
    _pin_output_cap(provider, api, body)


def add_system(api: Api, body: Json, text: str) -> None:
    """Puts the text before the agent's own, in one message, as some servers take only one."""
    if thread_continued(body) and "system" not in body:
        return  # the thread has kept it
    holder, field = body, "instructions" if api == "responses" else "system"
    if api == "chat":
        messages = body.setdefault("messages", [])
        if not messages or messages[0].get("role") not in ("system", "developer"):
            messages.insert(0, {"role": "system"})
        holder, field = messages[0], "content"
    if isinstance(own := holder.get(field), list):
        holder[field] = [{"type": "text", "text": text}, *own]
    else:
        holder[field] = f"{text}\n\n{own}" if own else text


def offer_only(allows: Callable[[str], bool], body: Json) -> None:
    """Removes the tools that the mode lacks, and refuses those that the provider would run."""
    if hosted := next((name for name in _PROVIDER_SIDE if name in body), None):
        raise unsteerable_tool(hosted)
    if "functions" in body:
        raise CannotEnforce("`functions` is not steered; pass them as `tools`")
    conversation = Conversation(partial(_offered, allows))
    conversation.hold(body)
    if own := body.get("tools"):
        body["tools"] = _offered(allows, own)
    if body.get("tools") or conversation.has_tools or thread_continued(body):
        _hold_choice(allows, body)
    else:
        _require_allowed(allows, body.pop("tool_choice", None))
        body.pop("parallel_tool_calls", None)
    if own and not body["tools"]:
        del body["tools"]


def tool_name(tool: Json) -> str:
    """A tool's name or, if it has none, its type, which is what its calls go by."""
    return _name_in(tool) or _VERSION.sub("", str(tool.get("type")))


def runs_here(tool: Json) -> bool:
    """Whether it is the caller who runs the tool, and not the provider."""
    kind = tool.get("type") or "function"
    if kind == "shell":
        return (tool.get("environment") or {}).get("type") in (None, "local")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return bool(_RUN_BY_CALLER.fullmatch(kind))


def ask_for_usage(provider: Provider, api: Api, body: Json) -> bool:
    """Asks a chat stream to report usage. Returns True if the caller had not asked for it."""
    if api != "chat" or not body.get("stream"):
        return False
    options = body.pop("stream_options", None) or {}
    if not provider.vendor.takes_stream_options:
        return False
    body["stream_options"] = options | {"include_usage": True}
    return not options.get("include_usage")


def _name_in(tool: Json) -> str | None:
    name: str | None = (tool.get("function") or tool.get("custom") or tool).get("name")
    return name


def _offered(allows: Callable[[str], bool], tools: list[Json]) -> list[Json]:
    offered = []
    for entry in tools:
        tool = entry.get("definition") or entry.get("reference") or entry
        if tool.get("type") == "namespace":
            if "tools" in tool:
                tool["tools"] = _offered(allows, tool["tools"])
            offered += [entry] if tool.get("tools") != [] else []
        elif allows(tool_name(tool)):
            if not runs_here(tool):
                raise unsteerable_tool(tool_name(tool))
            offered.append(entry)
    return offered


def _hold_choice(allows: Callable[[str], bool], body: Json) -> None:
    _require_allowed(allows, choice := body.get("tool_choice"))
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        among = choice.get("allowed_tools") or choice
        among["tools"] = [tool for tool in among["tools"] if allows(tool_name(tool))]
        if not among["tools"]:
            body["tool_choice"] = "none"


def _require_allowed(allows: Callable[[str], bool], choice: object) -> None:
    if isinstance(choice, dict) and (name := _name_in(choice)) and not allows(name):
        raise CannotEnforce(
            f"tool_choice names {quoted(name)}, which the turn's mode does not have"
        )


def _pin_effort(provider: Provider, api: Api, body: Json) -> None:
    effort, vendor = provider.effort, provider.model.provider
    thinking = body.pop("thinking", None) or {}
    body.pop("reasoning_effort", None)
    _set_within(body, "output_config", "effort", None)
    _set_within(body, "reasoning", "effort", None)
    if effort is None:
        if not vendors.OPENAI_REASONING.search(provider.model.name):
            body.pop("reasoning", None)  # a model that cannot reason refuses even a summary
    elif api == "anthropic" and effort == NO_EFFORT:
        between = vendors.CLAUDE_THINKING_BETWEEN_TOOLS.search(provider.model.name)
        body["thinking"] = {"type": "between_tools" if between else "disabled"}
    elif api == "anthropic":
        thinking.pop("budget_tokens", None)
        body["thinking"] = thinking | {"type": "adaptive"}
        _set_within(body, "output_config", "effort", effort)
    elif api == "responses" or vendor == "openrouter":
        _set_within(body, "reasoning", "effort", effort)
    elif vendor == "deepseek" and effort == NO_EFFORT:
        body["thinking"] = {"type": "disabled"}
    else:
        body["reasoning_effort"] = effort


def _drop_thinking_edits(body: Json) -> None:
    """Drops rules for clearing thinking, which Anthropic refuses when thinking is off."""
    management = body.get("context_management")
    if isinstance(management, dict) and (body.get("thinking") or {}).get("type") != "adaptive":
        edits = [e for e in management.get("edits") or () if "clear_thinking" not in e["type"]]
        _set_within(body, "context_management", "edits", edits or None)


def _set_within(body: Json, outer: str, name: str, value: Any) -> None:
    inner = (body.pop(outer, None) or {}) | {name: value}
    if inner := {key: each for key, each in inner.items() if each is not None}:
        body[outer] = inner


def _pin_sampling(provider: Provider, api: Api, body: Json) -> None:
    """Writes the pinned sampling, and drops or refuses what the model does not take."""
    name, sampling = provider.model.name, provider.model.sampling
    if api == "anthropic":
        takes_none = provider.reasons or bool(vendors.CLAUDE_WITHOUT_SAMPLING.search(name))
    else:
        takes_none = provider.reasons and _is_openai_reasoner(provider)
    pinned = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": None}
    for field, value in pinned.items():
        if takes_none and value is not None:
            raise CannotEnforce(
                f"{quoted(name)} takes no {field} at the effort {provider.effort or NO_EFFORT}; "
                "take it out of the model's sampling"
            )
        if takes_none:
            body.pop(field, None)
        elif value is not None:
            body[field] = value
    if sampling.stop and api == "responses":
        raise CannotEnforce(
            "the Responses API has no stop sequences; take them out of the model's sampling"
        )
    if sampling.stop:
        body["stop_sequences" if api == "anthropic" else "stop"] = list(sampling.stop)


def _pin_output_cap(provider: Provider, api: Api, body: Json) -> None:
    caps = [provider.model.sampling.max_tokens, *(body.pop(name, None) for name in _OUTPUT_CAPS)]
    if (cap := next((each for each in caps if each is not None), None)) is None:
        return
    cap = min(cap, provider.model.limits.max_output_tokens or cap)  # the cap may be another model's
    if api != "chat":
        body["max_tokens" if api == "anthropic" else "max_output_tokens"] = cap
    elif provider.vendor is vendors.UNKNOWN and _is_openai_reasoner(provider):
        body["max_completion_tokens"] = cap
    else:
        body[provider.vendor.output_cap] = cap


def _is_openai_reasoner(provider: Provider) -> bool:
    """Whether the model may be one of OpenAI's reasoners. On Azure, its name does not tell."""
    model = provider.model
    return model.provider == "azure" or bool(vendors.OPENAI_REASONING.search(model.name))
