"""Retries with random backoff, and reads HTTP's Retry-After."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from time import time
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)

# Seconds. Each pause is random, so that a fleet does not come back all at once.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


async def retry(
    attempt: Callable[[], Awaitable[T]],
    on: type[E] | tuple[type[E], ...],
    give_up: Callable[[E], object] = lambda _: False,
) -> T:
    """Calls `attempt` again after each error of the types in `on`, unless `give_up` says so."""
    longest = _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except on as error:
            if give_up(error):
                raise
        await asyncio.sleep(random.uniform(0, longest))
        longest = min(2 * longest, _LONGEST_PAUSE)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that an HTTP reply asks us to wait, or None if it names none."""
    named = {name.lower(): value for name, value in headers.items()}
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(named[name]) / per_second) < math.inf:
                return seconds
    if (until := _timestamp(named.get("retry-after"))) is None:
        return None
    # The server's own date, where it gives one, makes up for a difference between our clocks.
    return max(until - (_timestamp(named.get("date")) or time()), 0.0)


def _timestamp(http_date: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(http_date):
            return mktime_tz((*parts[:9], parts[9] or 0))
    return None
