"""Which loops rest. It follows from the times of their turns, so it takes no record."""

from heapq import heappop, heappush

from ...domain.loop import Loop
from ..jetstream.clock import now
from .replayed import Replayed
from .turns_view import TurnsView


class Resting:
    def __init__(self, turns: TurnsView) -> None:
        self._turns = turns
        self._due: list[tuple[float, str]] = []
        self._watched: set[str] = set()

    def rests(self, loop: Replayed[Loop]) -> bool:
        rests_at = self._rests_at(loop)
        return rests_at is not None and rests_at <= now().timestamp()

    def watch(self, loop: Replayed[Loop]) -> None:
        """Has `gone_quiet` name it, once it may rest."""
        name = loop.latest.subject
        if name not in self._watched and (rests_at := self._rests_at(loop)) is not None:
            self._watched.add(name)
            heappush(self._due, (rests_at, name))

    def gone_quiet(self) -> set[str]:
        names, moment = set(), now().timestamp()
        while self._due and self._due[0][0] <= moment:
            names.add(heappop(self._due)[1])
        self._watched -= names
        return names

    def _rests_at(self, loop: Replayed[Loop]) -> float | None:
        name, idle, turns = loop.latest.subject, loop.aggregate.basis.idle, self._turns
        if idle is None or loop.aggregate.status != "running" or turns.book.unended(name):
            return None
        return max(loop.started_at, turns.last_active(name)) + idle
