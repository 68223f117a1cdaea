"""The one event loop of a process that works for blocking callers, on a thread of its own."""

import asyncio
import ctypes
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

_T = TypeVar("_T")

_event_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    global _event_loop
    with _starting:
        if _event_loop is None:
            _event_loop = asyncio.new_event_loop()  # uvloop does not survive a fork
            thread = threading.Thread(target=_event_loop.run_forever, name="loopsteer", daemon=True)
            Context().run(thread.start)  # it outlives whatever its first caller is in the midst of
        return _event_loop


def submit(work: Coroutine[Any, Any, _T]) -> Future[_T]:
    """For a caller that will block until it is done."""
    if asyncio._get_running_loop() is event_loop():
        work.close()
        raise RuntimeError("a callback that loopsteer runs cannot make a blocking call to it")
    return asyncio.run_coroutine_threadsafe(work, event_loop())


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    """Cancels the work if the caller stops waiting, as on Ctrl-C."""
    done = submit(work)
    try:
        return done.result()
    finally:
        done.cancel()


def leave_to_parent(inherited: object) -> None:
    """After a fork, keeps it from being collected, even as the process exits.

    It would take its sockets out of the selector, which the parent shares.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _after_fork() -> None:
    global _event_loop, _starting
    if _event_loop:
        leave_to_parent((_event_loop, asyncio.all_tasks(_event_loop)))
    _event_loop, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
