"""The one way in which anything is tried again."""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import time
from typing import Any, TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)

# Seconds. Each pause is random, so that a fleet does not come back all at once.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


async def retry(
    attempt: Callable[[], Awaitable[T]],
    on: type[E] | tuple[type[E], ...],
    give_up: Callable[[E], object] = lambda _: False,
) -> T:
    """Tries until it works, fails in another way, is cancelled, or `give_up` says so."""
    try:
        return await attempt()
    except on as error:
        failures = [error]
    import tenacity  # only now: most calls work at once, and most commands are short

    async def again() -> T:
        if failures:
            raise failures.pop()
        return await attempt()

    def worth_another(error: Any) -> bool:
        return isinstance(error, on) and not give_up(error)

    wait = tenacity.wait_random_exponential(_FIRST_PAUSE, max=_LONGEST_PAUSE)
    return await tenacity.AsyncRetrying(
        wait=wait, retry=tenacity.retry_if_exception(worth_another)
    )(again)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds for which an HTTP reply asks us to wait, or None if it names no usable time."""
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
    from email.utils import mktime_tz, parsedate_tz  # slow to import, and seldom needed

    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(http_date):
            return mktime_tz((*parts[:9], parts[9] or 0))
    return None
