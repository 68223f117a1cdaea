"""What we wrap in the OpenAI Agents SDK, and the private parts of it that the adapter uses."""

from copy import copy
from functools import cache
from inspect import signature
from typing import Any

from ...turns.frames import callers
from ...wire.governed import Governed
from .wrapping import Function, Row, adapter, once_imported, wrap_once_imported

_signature = cache(signature)


class ChosenTurns(int):
    """Marks a `max_turns` that the program gave, to tell it from the SDK's default."""


class KeyedLikeTurnsModel:
    """Tells the SDK whether the turn's model takes a key for OpenAI's prompt cache."""

    def _supports_default_prompt_cache_key(self: Any) -> bool:
        return takes_cache_key(self.turns_model())


def takes_cache_key(model: Any) -> bool:
    return bool(model._supports_default_prompt_cache_key())


def has_default_settings(agent: Any) -> bool:
    """Whether the SDK picks the agent's settings by the name of its model."""
    return bool(agent._uses_implicit_model_settings())


def with_options_of(own: Any, model: Any) -> Any:
    """The turn's `model`, with the options that the agent's `own` was made with."""
    if own.__class__ is not model.__class__:
        return model
    alike = copy(own)
    vars(alike).update(model=model.model, _client=model._client)
    return alike


def install() -> None:
    once_imported("agents", _wrap_sdk)


def _wrap_sdk(agents: object) -> None:
    if hasattr(agents, "RunHooks"):  # otherwise `agents` is the program's own package
        wrap_once_imported(WRAPPED)


def _mark_chosen_turns(_: Governed, original: Function, /, *args: Any, **options: Any) -> Any:
    call = _signature(original).bind(*args, **options)
    if (turns := call.arguments.get("max_turns")) is not None and not _is_default_of_as_tool():
        call.arguments["max_turns"] = ChosenTurns(turns)
    return original(*call.args, **call.kwargs)


def _is_default_of_as_tool() -> bool:
    """Whether `as_tool` filled in `max_turns` itself, which only its frame shows."""
    caller = next(each for each in callers() if each.f_globals.get("__package__") != __package__)
    return caller.f_code.co_name == "_run_agent_impl" and caller.f_locals["max_turns"] is None


def _in_adapter(name: str) -> Function:
    return lambda *args, **options: getattr(adapter("openai_agents"), name)(*args, **options)


def _untraced(block: Governed, original: Function, /, *args: Any, **options: Any) -> Any:
    """Disables the traces and spans that a program makes by hand, outside any run."""
    call = _signature(original).bind(*args, **options)
    if not block.tracing:
        call.arguments["disabled"] = True
    return original(*call.args, **call.kwargs)


# Handoffs and nested runs inherit no config, but they all pass through these functions.
WRAPPED: tuple[Row, ...] = (
    ("agents.run", "Runner", ("run", "run_sync", "run_streamed"), _mark_chosen_turns),
    ("agents.run", "AgentRunner", ("run",), _in_adapter("run")),
    ("agents.run", "AgentRunner", ("run_streamed",), _in_adapter("run_streamed")),
    ("agents.agent", "AgentBase", ("get_all_tools",), _in_adapter("get_all_tools")),
    ("agents.tracing.provider", "DefaultTraceProvider", ("create_trace", "create_span"), _untraced),
)
