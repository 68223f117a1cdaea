"""Folds turn records into turns."""

from collections import OrderedDict
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from ..events.record import Record
from ..events.turn import TurnEnded, TurnEvent, TurnReport, TurnStarted, TurnState
from ..events.value import fields_of

_REMEMBERED = 5000  # closed turns, so that a resent start or end is known as such


class Turn(NamedTuple):
    position: int  # of its first record
    first: Record[TurnEvent]
    last: Record[TurnEvent]

    @property
    def latest(self) -> TurnEvent:
        return self.last.data

    @property
    def withdrawn(self) -> bool:
        return isinstance(self.latest, TurnEnded) and self.latest.outcome == "withdrawn"

    @property
    def never_ran(self) -> bool:
        """Whether we know so ourselves: no start was granted. An agent's word is not enough."""
        return self.withdrawn and self.first.commandhash == self.last.commandhash

    def is_open(self, now: datetime) -> bool:
        return not isinstance(self.latest, TurnEnded) and now < self.latest.expires_at

    def report(self, now: datetime) -> TurnReport:
        latest = self.latest
        if not isinstance(latest, TurnEnded):
            return TurnReport(
                **state_of(latest),
                actor=self.first.actor,
                outcome=None if self.is_open(now) else "abandoned",
            )
        return TurnReport(
            **state_of(latest),
            actor=self.first.actor,
            outcome=latest.outcome,
            ended_at=latest.ended_at,
            served_model=latest.served_model,
            sent_effort=latest.sent_effort,
            usage=latest.usage,
        )


def state_of(event: TurnState, **changes: Any) -> dict[str, Any]:
    return fields_of(event, TurnState) | changes


def fold_turn(turn: Turn | None, position: int, record: Record[TurnEvent]) -> Turn:
    """Turn records are appended with no compare-and-swap, so a repeat must change nothing."""
    event = record.data
    if turn is None:
        return Turn(position, record, record)
    repeated_start = isinstance(event, TurnStarted) and event.version <= turn.latest.version
    if repeated_start or isinstance(turn.latest, TurnEnded):
        return turn
    return Turn(turn.position, turn.first, record)


class TurnBook:
    """The open turns of every loop, and a bounded number of closed ones."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Turn]] = {}
        self._closed: OrderedDict[tuple[str, str], Turn] = OrderedDict()

    def add(self, position: int, record: Record[TurnEvent]) -> None:
        loop, name = record.subject, record.data.turn
        turn = fold_turn(self.find(loop, name), position, record)
        if isinstance(turn.latest, TurnEnded):
            self._close(loop, turn)
        else:
            self._closed.pop((loop, name), None)
            self._open.setdefault(loop, {})[name] = turn

    def find(self, loop: str, name: str) -> Turn | None:
        turns = self._open.get(loop)
        return (turns and turns.get(name)) or self._closed.get((loop, name))

    def open(self, loop: str, now: datetime) -> list[Turn]:
        return [turn for turn in self._open.get(loop, {}).values() if turn.is_open(now)]

    def all_open(self, now: datetime) -> Iterator[tuple[str, list[Turn]]]:
        for loop in [*self._open]:
            if turns := self.open(loop, now):
                yield loop, turns

    def close_lapsed(self, now: datetime) -> None:
        for loop, turns in [*self._open.items()]:
            for turn in [turn for turn in turns.values() if not turn.is_open(now)]:
                self._close(loop, turn)

    def _close(self, loop: str, turn: Turn) -> None:
        name, turns = turn.latest.turn, self._open.get(loop, {})
        turns.pop(name, None)
        if not turns:
            self._open.pop(loop, None)
        self._closed[loop, name] = turn
        if len(self._closed) > _REMEMBERED:
            self._closed.popitem(last=False)
