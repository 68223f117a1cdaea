"""A heartbeat with its own thread and connection, so a blocked event loop cannot stop it."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from math import inf
from time import monotonic

from ...events.errors import LoopsteerError
from ..caller import Caller
from ..threads import start_thread

_CONNECT_AGAIN = 0.5  # seconds


class Heartbeat:
    """Calls `beat` when it is due. The second connection is made only for the first beat."""

    def __init__(
        self,
        connect: Callable[[], AbstractAsyncContextManager[Caller]],
        beat: Callable[[Caller], Awaitable[None]],
    ) -> None:
        self._connect = connect
        self._beat = beat
        self._due = inf
        self._lock = threading.Lock()
        self._rescheduled = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._thread: threading.Thread | None = None
        self._stopped = False

    def within(self, seconds: float) -> None:
        """Schedules a beat within that many seconds. Any thread may call this."""
        with self._lock:
            if self._stopped or (due := monotonic() + seconds) >= self._due:
                return
            self._due = due
            if self._task:
                self._task.get_loop().call_soon_threadsafe(self._rescheduled.set)
            elif self._thread is None:
                self._thread = start_thread(self._run)

    async def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._task:
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        while self._thread and self._thread.is_alive():
            await asyncio.sleep(0.002)

    def _run(self) -> None:
        with asyncio.Runner() as runner, suppress(asyncio.CancelledError):
            try:
                runner.run(self._keep_beating())
            finally:
                with self._lock:
                    self._task = None

    async def _keep_beating(self) -> None:
        with self._lock:
            self._task = asyncio.current_task()
        while not self._stopped:
            await self._until_due()
            with suppress(LoopsteerError):
                async with self._connect() as caller:
                    while not caller.link.closed.is_set():
                        self._due = inf
                        await self._beat(caller)
                        await self._until_due()
            await asyncio.sleep(_CONNECT_AGAIN)

    async def _until_due(self) -> None:
        while (left := self._due - monotonic()) > 0:
            if self._stopped:  # nats-py can swallow a cancellation
                raise asyncio.CancelledError
            self._rescheduled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if left == inf else left):
                    await self._rescheduled.wait()
