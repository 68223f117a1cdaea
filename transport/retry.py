"""The one way in which anything is tried again."""

from collections.abc import Awaitable, Callable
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
