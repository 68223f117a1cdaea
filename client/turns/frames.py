"""Finds the async generator that holds a block, and the task that is running it.

A generator has no task and no context of its own: it borrows those of whoever fetches an item.
Its frame is all that stays the same from one item to the next.
"""

import asyncio
import gc
import inspect
import sys
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from itertools import pairwise
from types import FrameType
from typing import Any

_FRAME_AND_AWAITED = (
    ("cr_frame", "cr_await"),
    ("ag_frame", "ag_await"),
    ("gi_frame", "gi_yieldfrom"),
)


def callers() -> list[FrameType]:
    """The frames of the calling code, innermost first."""
    # While an exception is thrown into a task, Python leaves some awaiting frames off the stack.
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    awaiting = [*_awaiting(task)] if task else []
    stack: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame not in awaiting:
        stack.append(frame)
        frame = frame.f_back
    return stack + awaiting[::-1]


def enclosing_generator(*, or_sync: bool = False) -> FrameType | None:
    """The nearest async generator that yields items, as opposed to being a context manager."""
    kinds = inspect.CO_ASYNC_GENERATOR | (inspect.CO_GENERATOR if or_sync else 0)
    for frame, caller in pairwise([*callers(), None]):
        is_entered = caller and caller.f_code.co_name in ("__enter__", "__aenter__")
        if frame and frame.f_code.co_flags & kinds and not is_entered:
            return frame
    return None


def is_fetching(task: asyncio.Task[Any], generator: FrameType) -> bool:
    """Whether the task is waiting for the generator's next item."""
    return not task.done() and generator in _awaiting(task)


def _awaiting(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """A task's frames, from the outermost to the one that waits."""
    step: object = task.get_coro()
    while step is not None:
        for frame, awaited in _FRAME_AND_AWAITED:
            if hasattr(step, frame):
                yield from filter(None, [getattr(step, frame)])
                step = getattr(step, awaited)
                break
        else:
            # The object that `anext` returns has no attribute for its generator, so ask `gc`.
            inner = gc.get_referents(step)
            step = next(
                (
                    each
                    for each in inner
                    if isinstance(each, AsyncGenerator | Coroutine | Generator)
                ),
                None,
            )
