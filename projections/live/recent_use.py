"""How many tokens each loop has used lately, from which a dry run estimates cost."""

from collections.abc import Iterable
from datetime import datetime
from math import exp
from operator import mul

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
            (earlier, then), moment = self._sums.get(record.subject, _NONE), record.time.timestamp()
            tokens = earlier.times(_left_after(moment - then)).plus(Tokens.of(record.data.usage))
            self._sums[record.subject] = tokens, moment

    def forget(self, loop: str) -> None:
        self._sums.pop(loop, None)

    def save(self) -> bytes:
        return msgpack.encode(self._sums)

    def load(self, saved: bytes) -> None:
        self._sums = msgpack.decode(saved, type=dict[str, tuple[Tokens, float]])

    def hourly(self, loops: Iterable[str], now: datetime) -> Tokens:
        """What these loops use in an hour, together."""
        found, moment = [*filter(None, map(self._sums.get, loops))], now.timestamp()
        left = [_left_after(moment - then) for _, then in found]
        columns = zip(*[tokens for tokens, _ in found], strict=True)
        return Tokens(*(sum(map(mul, counts, left)) if any(counts) else 0 for counts in columns))


def _left_after(seconds: float) -> float:
    return exp(-seconds / _HOUR) if seconds > 0 else 1.0
