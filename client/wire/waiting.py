"""A wait on the network that any thread can cancel."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from ..threads import call_on

_T = TypeVar("_T")


class WaitCancelled(Exception):
    """`CancellableWait.cancel` was called."""


class CancellableWait:
    """One wait at a time. It leaves alone any other cancellation of the task that waits."""

    def __init__(self) -> None:
        self.event_loop = asyncio.get_running_loop()
        self.is_cancelled = False
        self._scope: asyncio.Timeout | None = None

    def cancel(self) -> None:
        """Ends the present wait and every later one with WaitCancelled. Safe from any thread."""
        self.is_cancelled = True
        self.time_out()

    def time_out(self) -> None:
        """Ends the present wait as if its time were up. Safe from any thread."""
        call_on(self.event_loop, self._expire)

    async def on(self, step: Awaitable[_T], timeout: float) -> _T:
        scope = self._scope = asyncio.timeout(0 if self.is_cancelled else timeout)
        try:
            async with scope:
                return await step
        except TimeoutError:
            if scope.expired() and self.is_cancelled:
                raise WaitCancelled from None
            raise
        finally:
            self._scope = None

    def _expire(self) -> None:
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)
