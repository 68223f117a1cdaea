"""What we wrap in LangChain and LangGraph, so that a block holds however a graph is wired.

Graphs bind their middleware's hooks when they are built, which may be before the first block, so
the wrappers go on what those hooks call.
"""

from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from typing import Any
from warnings import warn

from ...wire.governed import Governed, warn_of_own_fallback
from ...wire.provider import CannotEnforce
from .wrapping import Function, Row, adapter, wrap_once_imported


def install() -> None:
    wrap_once_imported(WRAPPED)


def _tool_run(block: Governed, original: Function, run: Function, **call: Any) -> Any:
    from .langchain_tools import ToolRun  # it imports LangChain

    tool_run = ToolRun(block, **call)
    return tool_run.awaited(run) if iscoroutinefunction(original) else tool_run.blocking(run)


def _run_call(
    block: Governed, original: Function, node: Any, call: Any, /, *args: Any, **more: Any
) -> Any:
    """Counts a ToolNode's call before any middleware, which may answer it without the tool."""
    run = partial(original, node, call, *args, **more)
    return _tool_run(block, original, run, name=call["name"], call_id=call["id"], is_new=True)


def _run_tool(block: Governed, original: Function, tool: Any, /, *args: Any, **options: Any) -> Any:
    run = partial(original, tool, *args, **options)
    return _tool_run(block, original, run, name=tool.name, call_id=options.get("tool_call_id"))


def _require_in_mode(
    block: Governed, original: Function, tool: Any, /, *args: Any, **options: Any
) -> Any:
    """Catches a `tool.run` that was bound before the first block, and so has no wrapper."""
    block.run.budget.require_allowed(tool.name)
    return original(tool, *args, **options)


def _steered_model() -> Any:
    return adapter("langchain").SteeredModel


def _ask_turns_model(
    _: Governed, original: Function, model: Any, /, *args: Any, **options: Any
) -> Any:
    return original(_steered_model().for_call(model, options), *args, **options)


def _should_stream(_: Governed, original: Function, model: Any, /, **options: Any) -> Any:
    """Makes a `model.stream` that was bound before the first block call wrapped `generate`."""
    return isinstance(model, _steered_model()) and original(model, **options)


def _refuse_text_model(_: Governed, __: Function, model: Any, /, *args: Any, **options: Any) -> Any:
    raise CannotEnforce(
        f"{type(model).__name__} is no chat model, so the turn's model cannot take its place; "
        "use a SteeredModel instead"
    )


def _new_request(_: Governed, original: Function, request: Any, /, **fields: Any) -> None:
    """Puts in the turn's model, whose profile decides how an agent gets a structured answer."""
    if fields.get("response_format") is not None:
        fields["model"] = _steered_model().in_place_of(
            fields["model"], with_tools=bool(fields.get("tools"))
        )
    original(request, **fields)


def _should_cache(block: Governed, original: Function, middleware: Any, request: Any) -> Any:
    """Caches only while the turn's model is Claude. The middleware would warn of any other."""
    model = _steered_model().in_place_of(request.model).turns_model()
    is_claude = "anthropic" in block.provider(block.run.turn).apis
    return is_claude and original(middleware, _with_model(request, model))


def _add_cache_key(_: Governed, original: Function, middleware: Any, request: Any) -> Any:
    model = _steered_model().in_place_of(request.model).turns_model()
    keyed = original(middleware, _with_model(request, model))
    return request.override(model_settings=keyed.model_settings)


def _with_model(request: Any, model: Any) -> Any:
    """A copy with that model. `override` would call `_new_request`, which replaces the model."""
    changed = copy(request)
    vars(changed)["model"] = model
    return changed


def _window(block: Governed, original: Function, middleware: Any, model: Any = None) -> Any:
    """Gives the summarizer the context window of the turn's model, and warns if it is unknown."""
    turns = _steered_model().in_place_of(model or middleware.model)
    if (tokens := original(middleware, turns) or original(middleware, model)) is None:
        warn(
            f"the window of {turns.model_name} is unknown, so no fraction of it can be "
            "summarized; declare limits.max_input_tokens on that model",
            stacklevel=2,
        )
    return tokens


def _never_fall_back(*_: Any) -> bool:
    warn_of_own_fallback("ModelFallbackMiddleware")
    return False


_ENTRIES = ("generate", "agenerate", "stream", "astream")
_V3_ENTRIES = ("_chat_model_stream_v3", "_achat_model_stream_v3")
_TOOLS = "langchain_core.tools.base"
_MODELS = "langchain_core.language_models"
_MIDDLEWARE = "langchain.agents.middleware"

WRAPPED: tuple[Row, ...] = (
    ("langgraph.prebuilt.tool_node", "ToolNode", ("_run_one", "_arun_one"), _run_call),
    (_TOOLS, "BaseTool", ("run", "arun"), _run_tool),
    (_TOOLS, "BaseTool", ("_to_args_and_kwargs",), _require_in_mode),
    (f"{_MODELS}.chat_models", "BaseChatModel", (*_ENTRIES, *_V3_ENTRIES), _ask_turns_model),
    (f"{_MODELS}.chat_models", "BaseChatModel", ("_should_stream",), _should_stream),
    (f"{_MODELS}.llms", "BaseLLM", _ENTRIES, _refuse_text_model),
    (f"{_MIDDLEWARE}.types", "ModelRequest", ("__init__",), _new_request),
    (f"{_MIDDLEWARE}.summarization", "SummarizationMiddleware", ("_get_profile_limits",), _window),
    (f"{_MIDDLEWARE}.model_fallback", "", ("should_fallback_on",), _never_fall_back),
    (
        "langchain_anthropic.middleware.prompt_caching",
        "AnthropicPromptCachingMiddleware",
        ("_should_apply_caching",),
        _should_cache,
    ),
    (
        "langchain_openai.middleware.prompt_caching",
        "OpenAIPromptCachingMiddleware",
        ("_with_cache_key",),
        _add_cache_key,
    ),
)
