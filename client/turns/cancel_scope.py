"""Cancels the body of a turn's `async with` when the turn is interrupted."""

import asyncio
import logging
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...events.turn import Ending
from .frames import enclosing_generator, is_fetching
from .turn import TurnInterrupted

log = logging.getLogger("loopsteer")

_WATCH_EVERY = 0.02  # seconds


class CancelScope:
    """Like `asyncio.timeout`, but for a block that a generator may take from task to task."""

    def __init__(self) -> None:
        self.outcome: Ending = "failed"
        # Called at the interrupt itself, since the block may take long to unwind.
        self.on_interrupt: list[Callable[[], None]] = []
        self._interrupted: str | None = None  # the turn's id
        self._is_running = self._began = False
        self._generator: FrameType | None = None  # the generator that holds the block, if any
        self._next_step: asyncio.Handle | None = None
        self._cancelled: asyncio.Task[Any] | None = None

    def interrupt(self, turn: str) -> None:
        self._interrupted = turn
        if self._is_running and self._next_step is None:
            self._next_step = asyncio.get_running_loop().call_soon(self._begin)

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._runner = weakref.ref(task)  # a strong reference would keep the generator alive
        self._generator, self._earlier_cancels = enclosing_generator(), task.cancelling()
        self._is_running = True
        if self._interrupted:
            self.interrupt(self._interrupted)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        is_interrupt = self._began and (error is None or self._is_caused_by_interrupt(error))
        self._is_running, self._generator = False, None
        if self._next_step:
            self._next_step.cancel()
        if self._cancelled:
            self._cancelled.uncancel()
        self.outcome = "interrupted" if self._began else "done" if error is None else "failed"
        if is_interrupt:
            raise TurnInterrupted(f"turn {self._interrupted} was interrupted") from None

    def _is_caused_by_interrupt(self, error: BaseException) -> bool:
        """Whether the interrupt caused `error`, as opposed to another cancellation of the task."""
        if isinstance(error, asyncio.CancelledError):
            task = self._cancelled
            return task is not None and task.cancelling() <= self._earlier_cancels + 1
        return isinstance(error, Exception)

    def _begin(self) -> None:
        self._began = True
        self._cancel()
        for callback in self.on_interrupt:
            try:
                callback()
            except Exception:
                log.exception("a function given to `on_interrupt` failed")

    def _cancel(self) -> None:
        task, generator = self._runner(), self._generator
        if generator and not (task and is_fetching(task, generator)):
            task = next(
                (each for each in asyncio.all_tasks() if is_fetching(each, generator)), None
            )
            if task is None:
                # The generator is paused at a `yield`, and its consumer must not be cancelled.
                self._cancel_once_resumed(generator, generator.f_lasti)
                return
            self._earlier_cancels = task.cancelling()
        if task and task.cancel():
            self._cancelled = task

    def _cancel_once_resumed(self, generator: FrameType, paused_at: int) -> None:
        """Polls the generator's frame, since nothing signals that it has been resumed."""
        if generator.f_lasti != paused_at:
            self._cancel()
        else:
            self._next_step = asyncio.get_running_loop().call_later(
                _WATCH_EVERY, self._cancel_once_resumed, generator, paused_at
            )
