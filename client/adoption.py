"""Waits for what follows a committed command: the sweep, and the end of older turns."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import TypeVar

from ..events.errors import ChangeError, Unavailable

T = TypeVar("T")

_FIRST_ANSWER = 2.0  # seconds for the first answer, however short the wait


class NotAdopted(TimeoutError):
    """Committed, not yet adopted: the change stands, but turns from before it may still run."""

    def __init__(self, what: str, still_running: tuple[str, ...] = ()) -> None:
        super().__init__(f"committed, not yet adopted: {what}")
        self.still_running = still_running  # turn ids for a loop, loop ids for an override


def check_wait(wait: object) -> None:
    """Validates `wait`. Call it before sending, or its error would look like a refusal."""
    if not isinstance(wait, int | float | None):
        raise ChangeError("bad_request", "wait is a number of seconds", field="wait")


async def ask_until(
    ask: Callable[[], Awaitable[T]], done: Callable[[T], bool], wait: float
) -> T | None:
    """Polls until an answer is `done` or `wait` is over. Returns the last answer, if any."""
    answer, pause, began = None, 0.02, monotonic()
    give_up = began + wait
    with suppress(TimeoutError):
        async with asyncio.timeout(None if wait == inf else max(wait, _FIRST_ANSWER)):
            while True:
                try:
                    if done(answer := await ask()) or monotonic() >= give_up:
                        break
                except Unavailable:
                    if wait == inf:
                        raise
                # The service counts loops for each answer, so poll less often as time passes.
                longest = min(max(0.25, (monotonic() - began) / 20), 1.0)
                await asyncio.sleep(pause := min(pause * 1.5, longest))
    return answer
