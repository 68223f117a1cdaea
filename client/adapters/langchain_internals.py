"""All that we wrap in LangChain and LangGraph, so that a block holds however a graph is wired.

A module is wrapped once the program has imported it, and this file imports none of them. Graphs
bind their middleware's hooks when they are built, which may be before the first block, so the
wrappers go on what those hooks call. test_langchain_internals.py fails when one of these moves.
"""

from collections.abc import Callable
from contextlib import aclosing
from copy import copy
from functools import partial, wraps
from importlib import import_module
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from types import ModuleType
from typing import Any
from warnings import warn

from wrapt import register_post_import_hook

from ..wire.governed import Governed, warn_of_own_fallback
from ..wire.provider import CannotEnforce
from .belonging import current_block

_Plain = Callable[..., Any]


def wrap_langchain() -> None:
    for module, owner, names, in_block in WRAPPED:
        for name in names:
            register_post_import_hook(partial(_wrap, owner, name, in_block), module)


def _wrap(owner_name: str, name: str, in_block: _Plain, module: ModuleType) -> None:
    owner = getattr(module, owner_name, None) if owner_name else module
    if (plain := getattr(owner, name, None)) is None:
        return  # a program on another adapter may have a LangChain that our extra does not cap

    def wrapper(*args: Any, **options: Any) -> Any:
        if (block := current_block()) is None:
            return plain(*args, **options)
        return in_block(block, plain, *args, **options)

    setattr(owner, name, wraps(plain)(_of_same_kind(plain, wrapper)))


def _of_same_kind(plain: _Plain, wrapper: _Plain) -> _Plain:
    """LangChain treats a function that it is given by its kind, such as a generator's."""

    async def coroutine(*args: Any, **options: Any) -> Any:
        return await wrapper(*args, **options)

    def generator(*args: Any, **options: Any) -> Any:
        yield from wrapper(*args, **options)

    async def async_generator(*args: Any, **options: Any) -> Any:
        async with aclosing(wrapper(*args, **options)) as items:
            async for item in items:
                yield item

    if isasyncgenfunction(plain):
        return async_generator
    if isgeneratorfunction(plain):
        return generator
    return coroutine if iscoroutinefunction(plain) else wrapper


def _tool_run(block: Governed, plain: _Plain, run: _Plain, **call: Any) -> Any:
    from .langchain_tools import ToolRun

    tool_run = ToolRun(block, **call)
    return tool_run.awaited(run) if iscoroutinefunction(plain) else tool_run.blocking(run)


def _run_call(
    block: Governed, plain: _Plain, node: Any, call: Any, /, *args: Any, **more: Any
) -> Any:
    """A ToolNode's call, ahead of middleware, which may answer it without any tool."""
    run = partial(plain, node, call, *args, **more)
    return _tool_run(block, plain, run, name=call["name"], call_id=call["id"], is_new=True)


def _run_tool(block: Governed, plain: _Plain, tool: Any, /, *args: Any, **options: Any) -> Any:
    run = partial(plain, tool, *args, **options)
    return _tool_run(block, plain, run, name=tool.name, call_id=options.get("tool_call_id"))


def _require_in_mode(
    block: Governed, plain: _Plain, tool: Any, /, *args: Any, **options: Any
) -> Any:
    """Catches a `tool.run` that was bound before the first block, and so has no wrapper."""
    block.run.budget.require_allowed(tool.name)
    return plain(tool, *args, **options)


def _steered_model() -> Any:
    try:
        return import_module(".langchain_model", __package__).SteeredModel
    except ImportError as error:
        raise CannotEnforce(
            "a chat model of LangChain cannot obey the turn, since its adapter does not "
            f"load ({error}); install loopsteer[langchain]"
        ) from error


def _ask_turns_model(_: Governed, plain: _Plain, model: Any, /, *args: Any, **options: Any) -> Any:
    return plain(_steered_model().for_call(model, options), *args, **options)


def _should_stream(_: Governed, plain: _Plain, model: Any, /, **options: Any) -> Any:
    """A `model.stream` that has no wrapper then goes through `generate`, which has one."""
    return isinstance(model, _steered_model()) and plain(model, **options)


def _refuse_text_model(_: Governed, __: _Plain, model: Any, /, *args: Any, **options: Any) -> Any:
    raise CannotEnforce(
        f"{type(model).__name__} is no chat model, so the turn's model cannot take its place; "
        "use a SteeredModel instead"
    )


def _new_request(_: Governed, plain: _Plain, request: Any, /, **fields: Any) -> None:
    """An agent picks its way to a structured answer by the profile of the request's model."""
    if fields.get("response_format") is not None:
        fields["model"] = _steered_model().in_place_of(
            fields["model"], with_tools=bool(fields.get("tools"))
        )
    plain(request, **fields)


def _should_cache(block: Governed, plain: _Plain, middleware: Any, request: Any) -> Any:
    """The turn's model decides. A move away from Claude is no mistake to warn of or raise."""
    model = _steered_model().in_place_of(request.model).turns_model()
    is_claude = "anthropic" in block.provider(block.run.turn).apis
    return is_claude and plain(middleware, _with_model(request, model))


def _add_cache_key(_: Governed, plain: _Plain, middleware: Any, request: Any) -> Any:
    model = _steered_model().in_place_of(request.model).turns_model()
    keyed = plain(middleware, _with_model(request, model))
    return request.override(model_settings=keyed.model_settings)


def _with_model(request: Any, model: Any) -> Any:
    """`override` would go through `_new_request`, which puts a SteeredModel back."""
    changed = copy(request)
    vars(changed)["model"] = model
    return changed


def _window(block: Governed, plain: _Plain, middleware: Any, model: Any = None) -> Any:
    """The summarizer's window is that of the turn's model, if it is known."""
    turns = _steered_model().in_place_of(model or middleware.model)
    if (tokens := plain(middleware, turns) or plain(middleware, model)) is None:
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

# The module, the class if there is one, its functions, and what runs in their place in a block.
WRAPPED: tuple[tuple[str, str, tuple[str, ...], _Plain], ...] = (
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
