"""Replaces a library's function with one that calls ours, and passes us the original."""

from collections.abc import Callable
from contextlib import aclosing
from functools import cache, partial, wraps
from importlib import import_module
from inspect import getattr_static, isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from ...wire.provider import CannotEnforce
from ..belonging import current_block

Function = Callable[..., Any]
# A module, its class or "", the functions' names, and what runs in their place inside a block.
Row = tuple[str, str, tuple[str, ...], Function]


def wrap(owner: Any, name: str, ours: Function) -> None:
    """From now on, `owner.name(...)` calls `ours(original, ...)`."""
    found = getattr_static(owner, name)
    original = found.__func__ if isinstance(found, classmethod) else found
    wrapper = wraps(original)(_of_same_kind(original, partial(ours, original)))
    setattr(owner, name, wrapper if original is found else classmethod(wrapper))


def once_imported(module: str, hook: Callable[[ModuleType], object]) -> None:
    # `import_module` waits if another thread is still in the middle of that import.
    register_post_import_hook(lambda _: hook(import_module(module)), module)


def wrap_once_imported(rows: tuple[Row, ...]) -> None:
    """Inside a block, each row's functions then call `ours(block, original, ...)`."""
    for module, owner, names, ours in rows:
        once_imported(module, partial(_wrap_row, owner, names, ours))


@cache
def adapter(name: str) -> Any:
    """Imports a module of the adapters. Refuses the run if its extra is not installed in full."""
    try:
        return import_module(f"..{name}", __package__)
    except Exception as error:
        extra = name.partition(".")[0].replace("_", "-")
        raise CannotEnforce(
            f"an agent or model of {extra} cannot obey the turn, since its adapter does not load "
            f"({error}); install loopsteer[{extra}]"
        ) from error


def _wrap_row(owner_name: str, names: tuple[str, ...], ours: Function, module: ModuleType) -> None:
    def in_blocks(original: Function, /, *args: Any, **options: Any) -> Any:
        block = current_block()
        return ours(block, original, *args, **options) if block else original(*args, **options)

    owner = getattr(module, owner_name, None) if owner_name else module
    for name in names:
        if hasattr(owner, name):  # without that framework's extra, its version is not capped
            wrap(owner, name, in_blocks)


def _of_same_kind(original: Function, call: Function) -> Function:
    """Makes `call` a coroutine or a generator if the original is, since libraries check."""

    def function(*args: Any, **options: Any) -> Any:
        return call(*args, **options)

    async def coroutine(*args: Any, **options: Any) -> Any:
        return await call(*args, **options)

    def generator(*args: Any, **options: Any) -> Any:
        yield from call(*args, **options)

    async def async_generator(*args: Any, **options: Any) -> Any:
        async with aclosing(call(*args, **options)) as items:
            async for item in items:
                yield item

    if isasyncgenfunction(original):
        return async_generator
    if isgeneratorfunction(original):
        return generator
    return coroutine if iscoroutinefunction(original) else function
