"""Limits how many starts of turns a client has under way to what the service answers promptly."""

import asyncio

_FEWEST, _MOST = 16, 256
_PROMPT, _SLOW = 0.25, 0.5  # seconds


class AdaptiveSemaphore(asyncio.Semaphore):
    """A semaphore that loses a place with each slow answer, and gains one with each prompt one.

    In an overload, starts then queue here. At the service they would time out, as in an outage.
    """

    def __init__(self) -> None:
        super().__init__(_MOST)
        self.size = _MOST

    def answered(self, seconds: float) -> None:
        """Releases a place after an answer that took this long. With no answer, use `release`."""
        change = 1 if seconds < _PROMPT else -1 if seconds > _SLOW else 0
        size = min(max(self.size + change, _FEWEST), _MOST)
        for _ in range(1 + size - self.size):
            self.release()
        self.size = size
