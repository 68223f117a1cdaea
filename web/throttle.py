"""Slows the guessing of passwords down."""

from cachetools import TTLCache

from ..events.errors import Unavailable

PAUSE = 60  # seconds after the last failure
_FOR_A_USER, _FOR_AN_ADDRESS = 5, 50


class Throttle:
    def __init__(self) -> None:
        self._failures: TTLCache[tuple[str, str | None], int] = TTLCache(65_536, PAUSE)

    def check(self, address: str, user: str) -> None:
        for who, limit in ((user, _FOR_A_USER), (None, _FOR_AN_ADDRESS)):
            if self._failures.get((address, who), 0) >= limit:
                message = f"too many logins have failed; try again in {PAUSE} seconds"
                raise Unavailable("overloaded", message)

    def failed(self, address: str, user: str) -> None:
        for who in (user, None):
            self._failures[address, who] = self._failures.get((address, who), 0) + 1
