"""Which turns are open, across the fleet."""

from collections import OrderedDict
from datetime import datetime

from ..events.record import Record
from ..events.turn import TurnEvent
from .turn import Turn, fold_turn

_REMEMBERED = 5000  # closed turns, so that a resent start or end is known as such


class TurnBook:
    """The open turns of every loop, and a bounded number of closed ones."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Turn]] = {}
        self._closed: OrderedDict[tuple[str, str], Turn] = OrderedDict()

    def add(self, position: int, record: Record[TurnEvent]) -> None:
        loop, name = record.subject, record.data.turn
        turn = fold_turn(self.find(loop, name), position, record)
        if turn.ended:
            self._close(loop, turn)
        else:
            self._closed.pop((loop, name), None)
            self._open.setdefault(loop, {})[name] = turn

    def find(self, loop: str, name: str) -> Turn | None:
        turns = self._open.get(loop)
        return (turns and turns.get(name)) or self._closed.get((loop, name))

    def open(self, loop: str, now: datetime) -> list[Turn]:
        return [turn for turn in self._open.get(loop, {}).values() if turn.is_open(now)]

    def __len__(self) -> int:
        return sum(map(len, self._open.values()))

    def close_lapsed(self, now: datetime) -> list[str]:
        """Returns their loops."""
        lapsed = [
            (loop, t)
            for loop, turns in self._open.items()
            for t in turns.values()
            if not t.is_open(now)
        ]
        for loop, turn in lapsed:
            self._close(loop, turn)
        return [loop for loop, _ in lapsed]

    def _close(self, loop: str, turn: Turn) -> None:
        name, turns = turn.latest.turn, self._open.get(loop, {})
        turns.pop(name, None)
        if not turns:
            self._open.pop(loop, None)
        self._closed[loop, name] = turn
        if len(self._closed) > _REMEMBERED:
            self._closed.popitem(last=False)
