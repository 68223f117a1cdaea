"""Tracks which `steered` block the running code belongs to.

A context variable answers for most code, but not for a block in a generator. Set there, it would
stay behind with the consumer, and be missing in the task that fetches the next item. Such a block
is *held* by the generator's frame, and whatever runs under that frame belongs to it.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any

from ..turns.budget import lent_slot
from ..turns.frames import callers
from ..wire.governed import Governed


class _Thread(threading.local):
    """The generator's block that gave this thread its job, which the job's context may lack."""

    held: Governed | None = None
    is_shared = False  # whether an event loop on this thread may run other code's tasks


_block: ContextVar[Governed | None] = ContextVar("loopsteer_block", default=None)
_generators: dict[FrameType, list[Governed]] = {}
_thread = _Thread()


def current_block() -> Governed | None:
    """The innermost block that this code was started from, even if that block has ended."""
    return held_block() or _block.get()


def held_block() -> Governed | None:
    """The current block if a generator holds it, in which case the context does not name it."""
    held = (_generators.get(frame) for frame in callers()) if _generators else ()
    if blocks := next(filter(None, held), None):
        return blocks[-1]
    if asyncio._get_running_loop() and (_thread.is_shared or _block.get()):
        return None
    return _thread.held


@contextmanager
def held_by(generator: FrameType, block: Governed) -> Iterator[None]:
    held = _generators.setdefault(generator, [])
    held.append(block)
    try:
        yield
    finally:
        held.remove(block)
        if not held:
            del _generators[generator]


@contextmanager
def in_context(block: Governed | None) -> Iterator[None]:
    token = _block.set(block)
    try:
        yield
    finally:
        with suppress(ValueError):  # an exit stack may be closed by another task
            _block.reset(token)


@contextmanager
def on_thread(held: Governed | None, *, is_shared: bool = False) -> Iterator[None]:
    before, (_thread.held, _thread.is_shared) = (_thread.held, _thread.is_shared), (held, is_shared)
    try:
        yield
    finally:
        _thread.held, _thread.is_shared = before


def context_in(block: Governed) -> Context:
    """A copy of the present context, whose code belongs to `block`."""
    context = copy_context()
    context.run(_block.set, block)
    return context


def bound_to_block(job: Callable[..., Any], *, is_shared: bool = False) -> Callable[..., Any]:
    """Makes `job` run in the caller's block, or in none, on whichever thread calls it.

    The rest of the caller's context stays behind, as the program expects.
    """
    held, slot = held_block(), lent_slot.get()
    block = held or _block.get()

    def run(*args: Any, **options: Any) -> Any:
        token = lent_slot.set(slot)
        try:
            with on_thread(held, is_shared=is_shared), in_context(block):
                return job(*args, **options)
        finally:
            lent_slot.reset(token)

    return run


class CoroutineInBlock(Coroutine[Any, Any, Any]):
    """Runs a coroutine in a block, although its task's context is one that the program chose.

    Other tasks may share that context, so the block is set only for the length of each step.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, Any], block: Governed | None) -> None:
        self._coroutine = coroutine
        self._block = block

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def __await__(self) -> Any:
        return self

    def send(self, value: Any = None) -> Any:
        return self._step(self._coroutine.send, value)

    __next__ = send

    def throw(self, *error: Any) -> Any:
        return self._step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._step(self._coroutine.close)

    def _step(self, resume: Callable[..., Any], *given: Any) -> Any:
        with in_context(self._block):
            try:
                return resume(*given)
            finally:
                self._block = _block.get()  # the coroutine may have opened a block of its own
