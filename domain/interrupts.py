"""The interrupted turns. Each has one lease's time to end, however well its client is.

A whole fleet can be interrupted at once, so each turn is looked at only now and then.
"""

from datetime import datetime, timedelta
from heapq import heappop, heappush

from .lease import TurnKey
from .turn_book import TurnBook

# By then most have ended. It is also far more than replicas, which go by NATS's clock, differ by.
_FIRST_LOOK = timedelta(seconds=1)
# A deadline can come nearer: a lapsed turn is revived, or we hear that another replica was up.
_LOOKS_A_LEASE = 8


class Interrupts:
    def __init__(self) -> None:
        self.times: dict[TurnKey, datetime] = {}
        self._looks: list[tuple[datetime, TurnKey]] = []  # a heap, with one entry for each

    def __contains__(self, turn: TurnKey) -> bool:
        return turn in self.times

    def add(self, turn: TurnKey, time: datetime) -> None:
        if turn not in self.times:
            heappush(self._looks, (time + _FIRST_LOOK, turn))
        self.times[turn] = time

    def need_a_look(self, moment: datetime) -> bool:
        return bool(self._looks) and self._looks[0][0] < moment

    def overdue(self, book: TurnBook, moment: datetime, up_since: datetime) -> list[TurnKey]:
        """Those that are still open. It forgets those that `book` lacks, so that must be fresh."""
        found = []
        while self.need_a_look(moment):
            _, key = heappop(self._looks)
            if (turn := book.find(*key)) is None:
                del self.times[key]
                continue
            lease = timedelta(seconds=turn.latest.lease)
            deadline, again = (
                max(self.times[key], up_since) + lease,
                moment + lease / _LOOKS_A_LEASE,
            )
            if deadline > moment:
                again = min(again, deadline)
            elif turn.is_open:
                found.append(key)
            heappush(self._looks, (again, key))
        return found
