"""Shares the event loop: one tick for all periodic work, and pauses in long scans."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from time import monotonic
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TICK = 0.25
_READ_AT_ONCE = 25
_SLICE = 0.001  # a command needs some ten passes of the event loop, and waits for a slice in each
_LONGEST_SLICE = 0.01
_PHASE = random.uniform(0, TICK)  # so that two replicas do not act at the same instant


def until_the_next_tick() -> float:
    """Seconds to wait. A timer that fires a little early must not count as another tick."""
    left = TICK - (monotonic() + _PHASE) % TICK
    return left if left > TICK / 10 else left + TICK


async def yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a pause after each millisecond, so that a long scan holds up no command."""
    pause_at = monotonic() + _SLICE
    for item in items:
        yield item
        if (paused_at := monotonic()) > pause_at:
            await asyncio.sleep(0)
            # A busy event loop is long in coming back, and the scan must end all the same.
            share = (monotonic() - paused_at) / 4
            pause_at = monotonic() + min(max(share, _SLICE), _LONGEST_SLICE)


def in_parts(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    """The items in lists, for work on each that is too quick to look at the clock between."""
    left = iter(items)
    return iter(lambda: [*islice(left, size)], [])


async def a_few_at_a_time(items: Sequence[T], read: Callable[[T], Awaitable[R]]) -> list[R]:
    """Reads something for each item, in such a way that commands get through."""
    results: list[R] = []
    for start in range(0, len(items), _READ_AT_ONCE):
        results += await asyncio.gather(*map(read, items[start : start + _READ_AT_ONCE]))
    return results
