"""Starts the threads on which the client runs event loops of its own.

Under gevent a thread is a greenlet, and all of them share one real thread. asyncio notes the
running event loop for each real thread, so ours would seem to run in every greenlet. It is
therefore swapped in and out as gevent switches.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

# For each greenlet of ours, the event loop and generator hooks that are swapped out at present.
_swapped_out: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


def start_thread(run_event_loop: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            _isolate_event_loop(sys.modules["gevent"])
        run_event_loop()

    thread = threading.Thread(target=run, name="loopsteer", daemon=True)
    Context().run(thread.start)  # it must not inherit the caller's context variables
    return thread


def call_on(event_loop: asyncio.AbstractEventLoop, job: Callable[[], object]) -> None:
    """Runs the job at once if this is that event loop, else soon, and never if it has closed."""
    if event_loop is asyncio._get_running_loop():
        job()
    else:
        with suppress(RuntimeError):
            event_loop.call_soon_threadsafe(job)


def _isolate_event_loop(gevent: Any) -> None:
    _follow_switches(gevent.get_hub())
    _swapped_out[gevent.getcurrent()] = None, (None, None)
    _swap(gevent.getcurrent())


@cache
def _follow_switches(hub: object) -> None:
    """Swaps event loops at each greenlet switch. Runs once for each real thread's `hub`."""

    def on_switch(event: str, origin_and_target: tuple[Any, Any]) -> None:
        for greenlet in origin_and_target:
            if greenlet in _swapped_out:
                _swap(greenlet)
        if earlier:
            earlier(event, origin_and_target)

    earlier = sys.modules["greenlet"].settrace(on_switch)


def _swap(greenlet: object) -> None:
    event_loop, hooks = _swapped_out[greenlet]
    _swapped_out[greenlet] = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    asyncio._set_running_loop(event_loop)
    sys.set_asyncgen_hooks(*hooks)


def _halt_inherited() -> None:
    """Blocks our greenlets in a forked child, where they would read the parent's connections."""
    for event_loop, _ in _swapped_out.values():
        if event_loop:
            event_loop.call_soon(threading.Event().wait)


os.register_at_fork(after_in_child=_halt_inherited)
