"""Wraps Python's ways to start threads and tasks, so that they stay in the starter's block."""

import asyncio
import inspect
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.thread import _WorkItem
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import uvloop
from wrapt import FunctionWrapper

from ..belonging import CoroutineInBlock, bound_to_block, context_in, current_block, held_block
from .wrapping import Function, once_imported, wrap

_POOL_MAPS = ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_SCHEDULERS = ("call_soon", "call_soon_threadsafe", "call_later", "call_at")

_users = Counter[object]()
_undo: dict[object, ExitStack] = {}
_counting = threading.RLock()  # the garbage collector may end a generator's block at any time


def install() -> None:
    wrap(threading.Thread, "start", _start_thread)
    wrap(_WorkItem, "__init__", _queue_job)
    wrap(
        Future,
        "add_done_callback",
        lambda original, future, fn: original(future, bound_to_block(fn)),
    )
    wrap(asyncio.Runner, "run", _run_main_task)
    once_imported("multiprocessing.pool", _wrap_thread_pool)


def event_loops_wrapped() -> AbstractContextManager[None]:
    """Passes a generator's block, which no context names, on to new tasks and callbacks."""

    def set_up(undo: ExitStack) -> None:
        for kind in (asyncio.BaseEventLoop, uvloop.Loop):
            for name in ("create_task", *_SCHEDULERS):
                before = vars(kind).get(name)
                wrap(kind, name, _schedule if name in _SCHEDULERS else _create_task)
                undo.callback(_unwrap, kind, name, vars(kind)[name], before)
        # From Python 3.12, LangGraph calls this factory directly, bypassing `create_task`.
        if eager := vars(asyncio).get("eager_task_factory"):
            vars(asyncio)["eager_task_factory"] = ours = _carrying(eager)
            undo.callback(_unwrap, asyncio, "eager_task_factory", ours, eager)

    return _while_used("every event loop", set_up)


def task_factory_set(event_loop: asyncio.AbstractEventLoop) -> AbstractContextManager[None]:
    """Passes the current block on to tasks that are created with a context of their own."""

    def set_up(undo: ExitStack) -> None:
        before = event_loop.get_task_factory()
        ours = _carrying(before or (lambda loop, coro, **how: asyncio.Task(coro, loop=loop, **how)))
        event_loop.set_task_factory(ours)
        undo.callback(
            lambda: event_loop.get_task_factory() is ours and event_loop.set_task_factory(before)
        )

    return _while_used(event_loop, set_up)


def _carrying(factory: Function) -> Any:
    """Wraps a task factory to keep tasks in their block. It is a proxy, as anyio inspects it."""
    return FunctionWrapper(
        factory, lambda original, _, args, how: _create_task(original, *args, **how)
    )


@contextmanager
def _while_used(key: object, set_up: Callable[[ExitStack], None]) -> Iterator[None]:
    """The first user of `key` calls `set_up`, and the last one to leave undoes that."""
    with _counting:
        _users[key] += 1
        if key not in _undo:
            set_up(_undo.setdefault(key, ExitStack()))
    try:
        yield
    finally:
        with _counting:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _undo.pop(key).close()


def _unwrap(kind: object, name: str, ours: Function, before: Function | None) -> None:
    if vars(kind).get(name) is not ours:
        return  # another library has wrapped it since, and would lose its wrapper
    if before:
        setattr(kind, name, before)
    else:
        delattr(kind, name)


def _start_thread(original: Function, thread: threading.Thread) -> None:
    if current_block() and thread.ident is None:
        run = bound_to_block(thread.run, is_shared=True)

        def run_once() -> None:
            vars(thread).pop("run", None)  # break the reference cycle
            run()

        vars(thread)["run"] = run_once
    original(thread)


def _queue_job(original: Function, item: Any, /, *args: Any) -> None:
    """Wraps an executor's queue item, and not its `submit`, which may have been bound earlier.

    The job itself stays as it is, so an InterpreterPoolExecutor can still pickle it.
    """
    original(item, *args)
    item.run = partial(bound_to_block(type(item).run), weakref.proxy(item))


def _wrap_thread_pool(module: Any) -> None:
    for name in ("apply_async", *_POOL_MAPS):
        wrap(module.ThreadPool, name, _give_to_pool)


def _give_to_pool(original: Function, /, *args: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*args, **options)
    for name in ("func", "callback", "error_callback"):
        if (job := call.arguments.get(name)) is not None:
            call.arguments[name] = bound_to_block(job)
    return original(*call.args, **call.kwargs)


def _run_main_task(original: Function, runner: asyncio.Runner, coro: Any, **options: Any) -> Any:
    """Runs the task in the current block. The Runner's own context may predate that block."""
    return original(runner, _in_block(coro), **options)


def _create_task(original: Function, event_loop: object, coro: Any, **options: Any) -> Any:
    if options.get("context") is not None:
        coro = _in_block(coro)
    elif block := held_block():
        options["context"] = context_in(block)
    return original(event_loop, coro, **options)


def _in_block(coro: Any) -> Any:
    block = current_block()
    return CoroutineInBlock(coro, block) if block and asyncio.iscoroutine(coro) else coro


def _schedule(original: Function, /, *args: Any, context: Any = None, **options: Any) -> Any:
    # A callback that comes with a context is usually some other task being woken.
    if context is None and (block := held_block()):
        context = context_in(block)
    return original(*args, context=context, **options)
