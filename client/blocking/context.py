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


class BlockingContext(AbstractContextManager[_T]):
    """The context stays open until the `with` ends. An interrupt cannot stop a thread sooner."""

    def __init__(self, manager: AbstractAsyncContextManager[_T]) -> None:
        self._manager = manager
        self._process = os.getpid()
        self._event_loop = background.event_loop()
        self._entered: Future[_T] = Future()
        self._left: Future[bool | None] = Future()
        self._leaving = asyncio.Event()
        self._error: BaseException | None = None

    @property
    def inherited(self) -> bool:
        """Whether the context was opened before a fork, so that only the parent may close it."""
        return self._process != os.getpid()

    def __enter__(self) -> _T:
        self._event_loop.call_soon_threadsafe(self._start)
        try:
            return self._entered.result()
        except BaseException as error:
            self._leave(error)  # after Ctrl-C, the background thread may still open it
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        if self.inherited or sys.is_finalizing():  # by then the client has been closed
            return None
        self._leave(error)
        # The garbage collector may get here on the background thread, which cannot wait for itself.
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
            outcome.set_result(await self._manager.__aenter__())
            outcome = self._left
            while not self._leaving.is_set():
                with suppress(asyncio.CancelledError):
                    await self._leaving.wait()
            error = self._error
            ending = (type(error), error, error.__traceback__) if error else (None, None, None)
            outcome.set_result(await self._manager.__aexit__(*ending))
        except BaseException as failure:  # a KeyboardInterrupt would stop the event loop
            outcome.set_exception(failure)
