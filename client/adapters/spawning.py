"""Wraps the ways to start work elsewhere, so that the work stays in its starter's block."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import wraps
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from .belonging import carried, context_in, current_block, held_block

_Method = Callable[..., Any]


def follow_spawned_work() -> None:
    _wrap(threading.Thread, _starting_thread, "start")
    _wrap(ThreadPoolExecutor, _giving_job, "submit")
    _wrap(Future, _giving_callback, "add_done_callback")
    _follow_event_loop(asyncio.BaseEventLoop)
    register_post_import_hook(lambda uvloop: _follow_event_loop(uvloop.Loop), "uvloop")
    register_post_import_hook(_follow_thread_pool, "multiprocessing.pool")
    register_post_import_hook(_follow_anyio, "anyio._backends._asyncio")


def _follow_event_loop(kind: type) -> None:
    _wrap(kind, _creating_task, "create_task")
    _wrap(kind, _scheduling, "call_soon", "call_soon_threadsafe", "call_later", "call_at")


def _follow_thread_pool(module: ModuleType) -> None:
    maps = "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"
    _wrap(module.ThreadPool, _giving_named_jobs, "apply_async", *maps)


def _follow_anyio(module: ModuleType) -> None:
    backend = module.AsyncIOBackend
    plain = backend.run_sync_in_worker_thread.__func__
    backend.run_sync_in_worker_thread = classmethod(wraps(plain)(_giving_job(plain)))


def _wrap(owner: type, wrapper: Callable[[_Method], _Method], *names: str) -> None:
    for name in names:
        plain = getattr(owner, name)
        setattr(owner, name, wraps(plain)(wrapper(plain)))


def _starting_thread(plain: _Method) -> _Method:
    def start(thread: threading.Thread) -> None:
        if current_block() and thread.ident is None:
            run = carried(thread.run)

            def run_once() -> None:
                vars(thread).pop("run", None)  # or the thread would keep itself alive
                run()

            vars(thread)["run"] = run_once
        plain(thread)

    return start


def _giving_job(plain: _Method) -> _Method:
    def give(pool: object, job: _Method, /, *args: Any, **kwargs: Any) -> Any:
        return plain(pool, carried(job), *args, **kwargs)

    return give


def _giving_callback(plain: _Method) -> _Method:
    return lambda future, fn: plain(future, carried(fn))


def _giving_named_jobs(plain: _Method) -> _Method:
    signature = inspect.signature(plain)

    def give(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        for name in ("func", "callback", "error_callback"):
            if (job := call.arguments.get(name)) is not None:
                call.arguments[name] = carried(job)
        return plain(*call.args, **call.kwargs)

    return give


def _creating_task(plain: _Method) -> _Method:
    def create_task(*args: Any, **options: Any) -> Any:
        # A task that is given no context copies the present one, which lacks only a held block.
        context = options.get("context")
        if block := held_block() if context is None else current_block():
            options["context"] = context_in(block, context)
        return plain(*args, **options)

    return create_task


def _scheduling(plain: _Method) -> _Method:
    def schedule(*args: Any, context: Context | None = None, **options: Any) -> Any:
        # With a context, this is mostly some other task being woken.
        if context is None and (block := held_block()):
            context = context_in(block, None)
        return plain(*args, context=context, **options)

    return schedule
