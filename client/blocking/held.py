"""An async context manager, held open on the background thread for a blocking `with`."""

import asyncio
import os
import sys
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from types import TracebackType
from typing import Any, TypeVar

from . import background

_T = TypeVar("_T")

_holding: set[asyncio.Task[None]] = set()


class Held(AbstractContextManager[_T]):
    """It stays open until the `with` is left. An interrupt cannot cancel a thread, so it waits."""

    def __init__(self, block: AbstractAsyncContextManager[_T]) -> None:
        self._block = block
        self._process = os.getpid()
        self._event_loop = background.event_loop()
        self._entered: Future[_T] = Future()
        self._left: Future[bool | None] = Future()
        self._leaving = asyncio.Event()
        self._error: BaseException | None = None

    @property
    def inherited(self) -> bool:
        """Whether it was opened before a fork, and so is the parent's to close."""
        return self._process != os.getpid()

    def __enter__(self) -> _T:
        self._event_loop.call_soon_threadsafe(self._start)
        try:
            return self._entered.result()
        except BaseException as error:
            self._leave(error)  # after Ctrl-C, it may yet open
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        if self.inherited or sys.is_finalizing():  # by then the client has been closed
            return None
        self._leave(error)
        # The collector may close an abandoned generator on any thread, and ours cannot wait.
        return None if asyncio._get_running_loop() is self._event_loop else self._left.result()

    def _leave(self, error: BaseException | None) -> None:
        self._error = error
        self._event_loop.call_soon_threadsafe(self._leaving.set)

    def _start(self) -> None:
        _holding.add(task := asyncio.create_task(self._hold()))
        task.add_done_callback(_holding.discard)

    async def _hold(self) -> None:
        outcome: Future[Any] = self._entered
        try:
            outcome.set_result(await self._block.__aenter__())
            outcome = self._left
            while not self._leaving.is_set():
                with suppress(asyncio.CancelledError):
                    await self._leaving.wait()
            error = self._error
            ending = (type(error), error, error.__traceback__) if error else (None, None, None)
            outcome.set_result(await self._block.__aexit__(*ending))
        except BaseException as failure:  # a KeyboardInterrupt would stop the event loop
            outcome.set_exception(failure)
