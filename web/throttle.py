"""Slows the guessing of passwords down.

A script that sends one old password again and again guesses nothing. So it pauses only itself,
and not the people who share its user or, behind a proxy, its address.
"""

import hmac
import secrets

from cachetools import LRUCache, TTLCache

from ..events.errors import Unavailable

PAUSE = 60  # seconds after the last failure
_FOR_A_PASSWORD, _FOR_A_USER, _FOR_AN_ADDRESS = 5, 5, 50
_REMEMBERED = 65_536

_Counted = tuple[str, str | bytes | None]  # an address, with a user, a fingerprint or neither


class Throttle:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._failures: TTLCache[_Counted, int] = TTLCache(_REMEMBERED, PAUSE)
        self._known_wrong: LRUCache[bytes, bool] = LRUCache(_REMEMBERED)

    def check(self, address: str, user: str, password: str) -> None:
        login = self._fingerprint(user, password)
        for who, limit in ((login, _FOR_A_PASSWORD), (user, _FOR_A_USER), (None, _FOR_AN_ADDRESS)):
            if self._failures.get((address, who), 0) >= limit:
                message = f"too many logins have failed; try again in {PAUSE} seconds"
                raise Unavailable("overloaded", message)

    def failed(self, address: str, user: str, password: str) -> None:
        login = self._fingerprint(user, password)
        for who in (login,) if login in self._known_wrong else (login, user, None):
            self._failures[address, who] = self._failures.get((address, who), 0) + 1
        self._known_wrong[login] = True

    def _fingerprint(self, user: str, password: str) -> bytes:
        return hmac.digest(self._key, repr((user, password)).encode(), "sha256")
