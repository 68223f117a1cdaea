"""The interrupted turns. Each has one lease's time to end, even if its client keeps renewing.

A whole fleet can be interrupted at once, so each turn is checked only now and then.
"""

from datetime import datetime, timedelta
from heapq import heappop, heappush
from typing import Any

from msgspec import msgpack

from ...domain.lease import TurnKey
from ...events.loop import Interrupted
from ...events.record import Record
from .turn_book import TurnBook

# Most interrupted turns end within this time, and replicas' clocks differ by far less.
_FIRST_CHECK = timedelta(seconds=1)
# A deadline can come nearer: a lapsed turn is revived, or we hear that another replica was up.
_CHECKS_A_LEASE = 8


class Interrupts:
    def __init__(self) -> None:
        self.times: dict[TurnKey, datetime] = {}
        self._checks: list[tuple[datetime, TurnKey]] = []  # a heap, with one entry for each

    def __contains__(self, turn: TurnKey) -> bool:
        return turn in self.times

    def add(self, record: Record[Any]) -> None:
        if type(record.data) is Interrupted:
            for turn in record.data.turns:
                self._add((record.subject, turn), record.time)

    def save(self) -> bytes:
        return msgpack.encode(self.times)

    def load(self, saved: bytes) -> None:
        for turn, time in msgpack.decode(saved, type=dict[TurnKey, datetime]).items():
            self._add(turn, time)

    def is_check_due(self, moment: datetime) -> bool:
        return bool(self._checks) and self._checks[0][0] < moment

    def overdue(self, book: TurnBook, moment: datetime, up_since: datetime) -> list[TurnKey]:
        """The turns still open past their time. Drops any that `book` lacks, so catch that up."""
        found = []
        while self.is_check_due(moment):
            _, key = heappop(self._checks)
            if (turn := book.find(*key)) is None:
                del self.times[key]
                continue
            lease = timedelta(seconds=turn.latest.lease)
            deadline = max(self.times[key], up_since) + lease
            again = moment + lease / _CHECKS_A_LEASE
            if deadline > moment:
                again = min(again, deadline)
            elif turn.is_open:
                found.append(key)
            heappush(self._checks, (again, key))
        return found

    def _add(self, turn: TurnKey, time: datetime) -> None:
        if turn not in self.times:
            heappush(self._checks, (time + _FIRST_CHECK, turn))
        self.times[turn] = time
