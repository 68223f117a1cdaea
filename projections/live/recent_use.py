"""How many tokens each loop has used lately, from which a dry run estimates cost."""

from datetime import datetime
from math import exp

from msgspec import msgpack

from ...domain.tokens import Tokens
from ...events.record import Record
from ...events.turn import TurnEnded, TurnEvent

_HOUR = 3600.0
_NONE = Tokens(), 0.0


class RecentUse:
    """Older turns decay, so that a steady loop's sum is what it uses in an hour."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Tokens, float]] = {}  # by loop, with the time of each

    def add(self, record: Record[TurnEvent]) -> None:
        if isinstance(record.data, TurnEnded) and record.data.usage:
            tokens = self.hourly(record.subject, record.time).plus(Tokens.of(record.data.usage))
            self._sums[record.subject] = tokens, record.time.timestamp()

    def forget(self, loop: str) -> None:
        self._sums.pop(loop, None)

    def save(self) -> bytes:
        return msgpack.encode(self._sums)

    def load(self, saved: bytes) -> None:
        self._sums = msgpack.decode(saved, type=dict[str, tuple[Tokens, float]])

    def knows(self, loop: str) -> bool:
        return loop in self._sums

    def hourly(self, loop: str, now: datetime) -> Tokens:
        tokens, then = self._sums.get(loop, _NONE)
        return tokens.times(exp(min(then - now.timestamp(), 0) / _HOUR))
