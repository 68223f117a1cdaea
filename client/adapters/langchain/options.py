"""Rewrites a LangChain call's options and messages for the API that the call goes to."""

from inspect import signature
from typing import Any

from anthropic.resources.beta.messages import Messages
from langchain_core.messages import AIMessage, BaseMessage
from openai.resources.chat import Completions
from openai.resources.responses import Responses

from ...wire.vendors import Api

Options = dict[str, Any]

_EVERY_API = {"temperature", "top_p", "max_tokens", "stop", "response_format", "strict"}
_EVERY_API |= {"parallel_tool_calls", "stream_usage"}  # LangChain itself reads or renames these
_BOTH_OF_OPENAI = {"max_completion_tokens", "verbosity", "_leave_strict_unset"}
_TAKEN: dict[Api, set[str]] = {
    "chat": {*signature(Completions.create).parameters, *_EVERY_API, *_BOTH_OF_OPENAI},
    "responses": {*signature(Responses.create).parameters, *_EVERY_API, *_BOTH_OF_OPENAI},
    "anthropic": {*signature(Messages.create).parameters, *_EVERY_API, "top_k", "output_format"},
}
KNOWN = set().union(*_TAKEN.values())
_SYNONYMS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
}
_SET_BY_THE_TURN = ("model", "reasoning_effort", "effort")
_ANTHROPIC_TIERS = ("auto", "standard_only")


def without_effort(options: Options) -> Options:
    """Drops the model and the effort, but keeps the options for how reasoning is shown."""
    options = {name: value for name, value in options.items() if name not in _SET_BY_THE_TURN}
    for name in ("reasoning", "thinking", "output_config"):
        within = (options.pop(name, None) or {}).items()
        if rest := {k: v for k, v in within if k not in ("effort", "type", "budget_tokens")}:
            options[name] = rest
    return options


def for_api(api: Api, given: Options) -> Options:
    """Renames options to what `api` calls them, and drops those that only other APIs take."""
    options = {_SYNONYMS.get(name, name): value for name, value in given.items()}
    if api != "anthropic" and (form := options.get("output_config", {}).get("format")):
        schema = {"name": form["schema"].get("title", "answer"), "schema": form["schema"]}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    if api == "anthropic" and options.get("response_format") == {"type": "json_object"}:
        del options["response_format"]  # Claude has no JSON mode; the prompt asks for JSON anyway
    return {name: value for name, value in options.items() if _takes(api, name, value)}


def _takes(api: Api, name: str, value: Any) -> bool:
    """Whether `api` takes this option. Two APIs may share a name but differ in its values."""
    if name not in _TAKEN[api]:
        return name not in KNOWN
    if name == "service_tier":
        return value in _ANTHROPIC_TIERS if api == "anthropic" else value != "standard_only"
    if name == "context_management":
        return isinstance(value, dict) == (api == "anthropic")
    return name != "metadata" or api != "anthropic" or set(value or ()) <= {"user_id"}


def tool_choice_for(api: Api, choice: Any) -> Options:
    """Gives the arguments of `bind_tools` for a `tool_choice` in any API's form."""
    options = {}
    if isinstance(choice, dict) and choice.get("type") != "allowed_tools":
        if "disable_parallel_tool_use" in choice:
            options["parallel_tool_calls"] = not choice["disable_parallel_tool_use"]
        choice = choice.get("function", choice).get("name") or choice["type"]
    if choice in ("required", True):
        choice = "any"
    if choice == "none" and api == "anthropic":
        choice = {"type": "none"}
    return options | {"tool_choice": choice}


def portable(api: Api, message: BaseMessage) -> BaseMessage:
    """Reduces another API's answer to its text and tool calls, which every API can read."""
    if not isinstance(message, AIMessage) or not message.response_metadata:
        return message
    maker = message.response_metadata.get("model_provider")
    is_from_there = maker == ("anthropic" if api == "anthropic" else "openai")
    if is_from_there and (api != "chat" or isinstance(message.content, str)):
        return message
    return AIMessage(
        str(message.text),
        name=message.name,
        tool_calls=message.tool_calls,
        invalid_tool_calls=message.invalid_tool_calls,
    )


def without_cache_marks(message: BaseMessage) -> BaseMessage:
    """Removes Anthropic's `cache_control` from content blocks, since OpenAI refuses it."""
    if isinstance(message.content, str):
        return message
    blocks = [
        {k: v for k, v in block.items() if k != "cache_control"}
        if isinstance(block, dict)
        else block
        for block in message.content
    ]
    return message.model_copy(update={"content": blocks})
