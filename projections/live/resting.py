"""Which loops rest. That follows from the times of their turns, and has no record of its own."""

from datetime import datetime
from heapq import heappop, heappush
from typing import Any

from ...domain.loop import Loop
from ...events.record import Record
from .replayed import Replayed
from .turn_book import TurnBook


class Resting:
    def __init__(self, book: TurnBook) -> None:
        self.read_since = 0.0  # any loop may have had a turn just before the first record read
        self.woken: set[str] = set()  # loops with a turn record since the last summary
        self._book = book
        self._active_at: dict[str, float] = {}  # by loop
        self._due: list[tuple[float, str]] = []  # a heap of the watched loops
        self._watched: set[str] = set()

    def add(self, record: Record[Any]) -> None:
        self._active_at[record.subject] = record.time.timestamp()
        self.woken.add(record.subject)

    def rests(self, loop: Replayed[Loop], now: datetime) -> bool:
        rests_at = self._rests_at(loop)
        return rests_at is not None and rests_at <= now.timestamp()

    def watch(self, loop: Replayed[Loop]) -> None:
        """Makes `gone_quiet` name the loop once its idle time has passed."""
        name = loop.latest.subject
        if name not in self._watched and (rests_at := self._rests_at(loop)) is not None:
            self._watched.add(name)
            heappush(self._due, (rests_at, name))

    def gone_quiet(self, now: datetime) -> set[str]:
        names = set()
        while self._due and self._due[0][0] <= now.timestamp():
            names.add(heappop(self._due)[1])
        self._watched -= names
        return names

    def _rests_at(self, loop: Replayed[Loop]) -> float | None:
        name = loop.latest.subject
        active_at = max(loop.started_at, self._active_at.get(name, self.read_since))
        return loop.aggregate.rests_at(active_at, in_turn=bool(self._book.unended(name)))
