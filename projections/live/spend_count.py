"""What has been spent under one limit, in its present window."""

from datetime import datetime
from hashlib import blake2b
from struct import Struct

import msgspec

from ...domain.windows import Window, window_of
from ...events.spend import Spend
from ...events.spend_limit import SpendLimit

# A million resting loops may each have an account, so one takes 16 bytes: a hash, and its dollars.
_HASH_SIZE, _DOLLARS = 8, Struct("<d")
_BUCKETS = 4096


class SpendCount(msgspec.Struct):
    """An account is a loop if the limit holds for each, and otherwise the empty string."""

    limit: SpendLimit
    window: Window
    is_whole: bool = False  # true once the spend from before it was made has been added
    dearest: str = ""  # the account that has spent most
    _buckets: dict[int, bytearray] = {}
    _meanwhile: set[str] = set()  # the accounts that have spent before it became whole

    @classmethod
    def of(cls, limit: SpendLimit, now: datetime) -> "SpendCount":
        return cls(limit, window_of(limit, now))

    def suits(self, limit: SpendLimit) -> bool:
        """Whether a limit counts the same spend, in the same way, whatever its other terms."""
        return _what_counts(limit) == _what_counts(self.limit)

    def spent(self, account: str) -> float:
        bucket, _, at = self._find(account)
        return _DOLLARS.unpack_from(self._buckets[bucket], at)[0] if at else 0.0

    def add(self, loop: str, spend: Spend) -> None:
        """Counts it in the window in which its request was made, unless that is past."""
        self.move_to(spend.at)
        if spend.at >= self.window.start:
            self._add(self.limit.account(loop)[1], spend.cost)

    def complete(self, earlier: "SpendCount", now: datetime) -> None:
        """Adds the spend that was recorded before this count was made."""
        self.move_to(now)
        if earlier.window == self.window:
            for account in self._meanwhile:
                earlier._add(account, self.spent(account))
            self._buckets, self.dearest = earlier._buckets, earlier.dearest
        self.is_whole, self._meanwhile = True, set()

    def move_to(self, moment: datetime) -> None:
        if self.window.is_over(moment):
            self.window, self._buckets, self.dearest = window_of(self.limit, moment), {}, ""

    def _add(self, account: str, dollars: float) -> None:
        bucket, key, at = self._find(account)
        entries = self._buckets.setdefault(bucket, bytearray())
        if at:
            dollars += _DOLLARS.unpack_from(entries, at)[0]
            _DOLLARS.pack_into(entries, at, dollars)
        else:
            entries += key + _DOLLARS.pack(dollars)
        if account != self.dearest and dollars > self.spent(self.dearest):
            self.dearest = account
        if not self.is_whole:
            self._meanwhile.add(account)

    def _find(self, account: str) -> tuple[int, bytes, int]:
        """An account's bucket, its hash, and where its dollars are, or 0 if it has none."""
        key = blake2b(account.encode(), digest_size=_HASH_SIZE).digest()
        entries, at = self._buckets.get(bucket := int.from_bytes(key) % _BUCKETS, b""), -1
        while (at := entries.find(key, at + 1)) >= 0:
            if at % (_HASH_SIZE + _DOLLARS.size) == 0:
                return bucket, key, at + _HASH_SIZE
        return bucket, key, 0


def _what_counts(limit: SpendLimit) -> object:
    return limit.select, limit.owned, limit.per, limit.zone, limit.each_loop
