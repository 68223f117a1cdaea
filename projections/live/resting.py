"""Which loops rest. That follows from the times of their turns, and has no record of its own."""

from datetime import datetime
from heapq import heappop, heappush
from typing import Any

from msgspec import msgpack

from ...domain.loop import Loop
from ...events.record import Record
from .replayed import Replayed
from .turn_book import TurnBook


class Resting:
    def __init__(self, book: TurnBook) -> None:
        self.read_since = 0.0  # any loop may have had a turn just before the first record read
        self.unsettled = set[str]()  # loops that may belong on another shelf, or in another group
        self.watched: dict[str, float] = {}  # the awake loops that may rest, and when to look again
        self._book = book
        self._turned_at: dict[str, float] = {}  # by loop. A shelved loop holds its own.
        self._due: list[tuple[float, str]] = []  # a heap of `watched`

    def add(self, record: Record[Any]) -> None:
        self._turned_at[record.subject] = record.time.timestamp()

    def active_at(self, loop: Replayed[Loop]) -> float:
        """The time of the loop's last start or turn."""
        turned_at = self._turned_at.get(loop.latest.subject) or loop.turned_at or self.read_since
        return max(loop.started_at, turned_at)

    def rests_at(self, loop: Replayed[Loop]) -> float | None:
        in_turn = bool(self._book.unended(loop.latest.subject))
        return loop.aggregate.rests_at(self.active_at(loop), in_turn)

    def rests(self, loop: Replayed[Loop], now: datetime) -> bool:
        rests_at = self.rests_at(loop)
        return rests_at is not None and rests_at <= now.timestamp()

    def is_woken(self, name: str, idle: float | None, now: float) -> bool:
        """Whether a shelved loop has had a turn lately. A new replica also reads older ones."""
        return bool(self._book.unended(name)) or self._turned_at.get(name, 0) + (idle or 0) > now

    def watch(self, name: str, at: float) -> None:
        """Makes `due` name the loop by that time."""
        if name not in self.watched or at < self.watched[name]:
            self.watched[name] = at
            heappush(self._due, (at, name))

    def due(self, now: float) -> set[str]:
        names = set()
        while self._due and self._due[0][0] <= now:
            at, name = heappop(self._due)
            if self.watched.get(name) == at:
                del self.watched[name]
                names.add(name)
        return names

    def forget(self, name: str) -> None:
        self._turned_at.pop(name, None)
        self.watched.pop(name, None)

    def save(self) -> bytes:
        return msgpack.encode((self.read_since, self._turned_at, self.unsettled, self.watched))

    def load(self, saved: bytes) -> None:
        self.read_since, self._turned_at, unsettled, self.watched = msgpack.decode(saved)
        self.unsettled.update(unsettled)
        self._due = sorted((at, name) for name, at in self.watched.items())
