"""Many timeouts on one timer, since a timer for each request costs more than sending it."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Generic, TypeVar

K = TypeVar("K")

_PRECISION = 0.01  # seconds. Timeouts that fall this close together share one scan
_STALL = 0.5  # seconds


class Timeouts(Generic[K]):
    def __init__(self, on_timeout: Callable[[K], object]) -> None:
        self._on_timeout = on_timeout
        self._due: dict[K, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = inf

    def start(self, key: K, seconds: float) -> None:
        self._due[key] = due = monotonic() + seconds
        if due < self._wakes_at:
            self._wake_at(due)

    def stop(self, key: K) -> bool:
        """Cancels the key's timeout. Returns False if it has already fired."""
        return self._due.pop(key, None) is not None

    def _wake_at(self, moment: float) -> None:
        if self._timer:
            self._timer.cancel()
        delay, self._wakes_at = max(moment - monotonic(), _PRECISION), moment
        self._timer = asyncio.get_running_loop().call_later(delay, self._scan)

    def _scan(self, may_wait: bool = True) -> None:
        if may_wait and monotonic() - self._wakes_at > _STALL:
            # The timer is late, so this process was stalled. Let it read its answers first.
            self._timer = asyncio.get_running_loop().call_later(_STALL, self._scan, False)
            return
        now, self._wakes_at = monotonic(), inf
        for key in [key for key, due in self._due.items() if due <= now]:
            del self._due[key]
            self._on_timeout(key)
        if self._due:
            self._wake_at(min(self._due.values()))
