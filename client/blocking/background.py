"""The background event loop that serves all the blocking callers of a process, on one thread."""

import asyncio
import ctypes
import os
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ..threads import start_thread

_T = TypeVar("_T")

_event_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    global _event_loop
    with _starting:
        if _event_loop:
            return _event_loop
        _event_loop = asyncio.new_event_loop()  # uvloop does not survive a fork
    start_thread(_event_loop.run_forever)  # gevent switches here, so the lock must be free
    return _event_loop


def submit(work: Coroutine[Any, Any, _T]) -> Future[_T]:
    """Starts `work`, for a caller that will block on it. Raises if that wait could never end."""
    if sys.is_finalizing():  # the thread has been stopped
        work.close()
        raise RuntimeError("the program is exiting, so loopsteer takes no more calls")
    if (running := event_loop()) is asyncio._get_running_loop():
        work.close()
        raise RuntimeError("a callback that loopsteer runs cannot make a blocking call to it")
    return asyncio.run_coroutine_threadsafe(work, running)


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    """Returns the result of `work`, and cancels it if the caller stops waiting, as on Ctrl-C."""
    result = submit(work)
    try:
        return result.result()
    finally:
        result.cancel()


def leave_to_parent(inherited: object) -> None:
    """Keeps an object that a fork inherited from being collected, even at exit.

    Its finalizer would take its sockets out of the selector, which the parent shares.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _after_fork() -> None:
    global _event_loop, _starting
    if _event_loop:
        leave_to_parent((_event_loop, asyncio.all_tasks(_event_loop)))
    _event_loop, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
