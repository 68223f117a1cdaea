"""What has been spent under one limit, in its present window."""

from datetime import datetime

import msgspec

from ...domain.windows import Window, window_of
from ...events.spend import Spend
from ...events.spend_limit import SpendLimit


class SpendCount(msgspec.Struct):
    limit: SpendLimit
    window: Window
    spent: dict[str, float] = {}  # by loop if the limit holds for each, else under ""
    dearest: str = ""  # the key that has spent most
    is_whole: bool = False  # true once the spend from before it was made has been added

    @classmethod
    def of(cls, limit: SpendLimit, now: datetime) -> "SpendCount":
        return cls(limit, window_of(limit, now))

    def suits(self, limit: SpendLimit) -> bool:
        """Whether a limit counts the same spend, in the same way, whatever its other terms."""
        return _what_counts(limit) == _what_counts(self.limit)

    def add(self, loop: str, spend: Spend) -> None:
        """Counts it in the window in which its request was made, unless that is past."""
        self.move_to(spend.at)
        if spend.at >= self.window.start:
            self._add(self.limit.account(loop)[1], spend.cost)

    def complete(self, earlier: "SpendCount", now: datetime) -> None:
        """Adds the spend that was recorded before this count was made."""
        self.move_to(now)
        if earlier.window == self.window:
            for account, dollars in self.spent.items():
                earlier._add(account, dollars)
            self.spent, self.dearest = earlier.spent, earlier.dearest
        self.is_whole = True

    def move_to(self, moment: datetime) -> None:
        if self.window.is_over(moment):
            self.window, self.spent, self.dearest = window_of(self.limit, moment), {}, ""

    def _add(self, key: str, dollars: float) -> None:
        total = self.spent[key] = self.spent.get(key, 0) + dollars
        if total > self.spent.get(self.dearest, 0):
            self.dearest = key


def _what_counts(limit: SpendLimit) -> object:
    return limit.select, limit.owned, limit.per, limit.zone, limit.each_loop
