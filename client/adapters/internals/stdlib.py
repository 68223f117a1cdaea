"""Wraps Python's ways to start work elsewhere, so that the work stays in its starter's block."""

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

from ..belonging import CoroutineInBlock, carried, context_in, current_block, held_block
from .wrapping import Plain, once_imported, wrap

_POOL_MAPS = ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_SCHEDULERS = ("call_soon", "call_soon_threadsafe", "call_later", "call_at")

_users = Counter[object]()
_undo: dict[object, ExitStack] = {}
_counting = threading.RLock()  # the garbage collector may end a generator's block at any time


def install() -> None:
    wrap(threading.Thread, "start", _start_thread)
    wrap(_WorkItem, "__init__", _queue_job)
    wrap(Future, "add_done_callback", lambda plain, future, fn: plain(future, carried(fn)))
    wrap(asyncio.Runner, "run", _run_main_task)
    once_imported("multiprocessing.pool", _wrap_thread_pool)


def event_loops_wrapped() -> AbstractContextManager[None]:
    """For a generator's block, which new tasks and callbacks cannot get from the context."""

    def set_up(undo: ExitStack) -> None:
        for kind in (asyncio.BaseEventLoop, uvloop.Loop):
            for name in ("create_task", *_SCHEDULERS):
                before = vars(kind).get(name)
                wrap(kind, name, _schedule if name in _SCHEDULERS else _create_task)
                undo.callback(_unwrap, kind, name, vars(kind)[name], before)
        # From Python 3.12, LangGraph calls this factory itself, and so passes the event loop by.
        if eager := vars(asyncio).get("eager_task_factory"):
            vars(asyncio)["eager_task_factory"] = ours = _carrying(eager)
            undo.callback(_unwrap, asyncio, "eager_task_factory", ours, eager)

    return _while_used("every event loop", set_up)


def task_factory_set(event_loop: asyncio.AbstractEventLoop) -> AbstractContextManager[None]:
    """For any other block, which a task that is given a context of its own would miss."""

    def set_up(undo: ExitStack) -> None:
        before = event_loop.get_task_factory()
        ours = _carrying(before or (lambda loop, coro, **how: asyncio.Task(coro, loop=loop, **how)))
        event_loop.set_task_factory(ours)
        undo.callback(
            lambda: event_loop.get_task_factory() is ours and event_loop.set_task_factory(before)
        )

    return _while_used(event_loop, set_up)


def _carrying(factory: Plain) -> Any:
    """The task factory, for tasks that stay in their block. A proxy, since anyio inspects it."""
    return FunctionWrapper(factory, lambda plain, _, args, how: _create_task(plain, *args, **how))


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


def _unwrap(kind: object, name: str, ours: Plain, before: Plain | None) -> None:
    if vars(kind).get(name) is not ours:
        return  # another library has wrapped it since, and would lose its wrapper
    if before:
        setattr(kind, name, before)
    else:
        delattr(kind, name)


def _start_thread(plain: Plain, thread: threading.Thread) -> None:
    if current_block() and thread.ident is None:
        run = carried(thread.run, is_shared=True)

        def run_once() -> None:
            vars(thread).pop("run", None)  # or the thread would keep itself alive
            run()

        vars(thread)["run"] = run_once
    plain(thread)


def _queue_job(plain: Plain, item: Any, /, *args: Any) -> None:
    """Wraps an executor's queue item, and not its `submit`, which may have been bound earlier.

    The job itself stays as it is, so an InterpreterPoolExecutor can still pickle it.
    """
    plain(item, *args)
    item.run = partial(carried(type(item).run), weakref.proxy(item))


def _wrap_thread_pool(module: Any) -> None:
    for name in ("apply_async", *_POOL_MAPS):
        wrap(module.ThreadPool, name, _give_to_pool)


def _give_to_pool(plain: Plain, /, *args: Any, **options: Any) -> Any:
    call = inspect.signature(plain).bind(*args, **options)
    for name in ("func", "callback", "error_callback"):
        if (job := call.arguments.get(name)) is not None:
            call.arguments[name] = carried(job)
    return plain(*call.args, **call.kwargs)


def _run_main_task(plain: Plain, runner: asyncio.Runner, coro: Any, **options: Any) -> Any:
    """A Runner gives each task the context that it copied once, maybe before the block."""
    return plain(runner, _in_block(coro), **options)


def _create_task(plain: Plain, event_loop: object, coro: Any, **options: Any) -> Any:
    if options.get("context") is not None:
        coro = _in_block(coro)
    elif block := held_block():
        options["context"] = context_in(block)
    return plain(event_loop, coro, **options)


def _in_block(coro: Any) -> Any:
    block = current_block()
    return CoroutineInBlock(coro, block) if block and asyncio.iscoroutine(coro) else coro


def _schedule(plain: Plain, /, *args: Any, context: Any = None, **options: Any) -> Any:
    # A callback that comes with a context is usually some other task being woken.
    if context is None and (block := held_block()):
        context = context_in(block)
    return plain(*args, context=context, **options)
