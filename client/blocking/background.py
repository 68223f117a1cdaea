"""The one event loop of a process that works for blocking callers, on a thread of its own."""

import asyncio
import ctypes
import os
import queue  # gevent may replace its classes later
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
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
    """For a caller that will block until it is done."""
    return asyncio.run_coroutine_threadsafe(work, _event_loop_for(work))


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    """Cancels the work if the caller stops waiting, as on Ctrl-C.

    Every blocking call comes through here, so it does without the futures that `submit` chains.
    """
    running = _event_loop_for(work)
    ended: queue.SimpleQueue[asyncio.Task[_T]] = queue.SimpleQueue()
    task: asyncio.Task[_T]

    def start() -> None:
        nonlocal task
        task = running.create_task(work)
        task.add_done_callback(ended.put)

    running.call_soon_threadsafe(start)
    try:
        return ended.get().result()
    except asyncio.CancelledError:
        raise CancelledError from None  # or a task that makes this call would seem cancelled
    except BaseException:
        running.call_soon_threadsafe(lambda: task.cancel())
        raise


def _event_loop_for(work: Coroutine[Any, Any, Any]) -> asyncio.AbstractEventLoop:
    if sys.is_finalizing():  # the thread has been stopped, and would never answer
        work.close()
        raise RuntimeError("the program is exiting, so loopsteer takes no more calls")
    if (running := event_loop()) is asyncio._get_running_loop():
        work.close()
        raise RuntimeError("a callback that loopsteer runs cannot make a blocking call to it")
    return running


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
