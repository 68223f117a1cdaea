"""Tells a model that hangs from one that thinks, by its recent answers. Times are in seconds."""

from collections import deque
from collections.abc import Iterable, Mapping
from math import inf, prod
from typing import NamedTuple, TypeVar

from ..events.health import WaitKind

_T = TypeVar("_T")

SHORTEST_HANG = 10.0  # any shorter silence is a hiccup
SEVERAL = 3  # the fewest overdue requests for a hang, and answers for a history
_HISTORY = 200
# A wait is overdue at a multiple of the usual one. A young history has not met the model's slowest
# answers yet, because those are still on their way, so it gets the larger multiple.
_MULTIPLE, _YOUNG_MULTIPLE = 5, 20
_GROWN_AFTER, _GROWN_WITH = 120.0, 50  # seconds, and answers
_BY_CHANCE = 1e-7  # how unlikely it must be that the overdue requests are all just slow ones


class Wait(NamedTuple):
    """A request that is waiting for a token."""

    kind: WaitKind
    since: float


class Pace:
    """How long one model has lately taken to answer."""

    def __init__(self) -> None:
        self._waits: dict[WaitKind, deque[float]] = {}
        self._first_at: dict[WaitKind, float] = {}
        self._newest_answered = self._newest_finished = -inf  # when those requests were sent

    def note(
        self, kind: WaitKind, waits: Iterable[float], sent: float, now: float, *, finished: bool
    ) -> None:
        """Records waits that ended in a token. `sent` is when the newest request was sent."""
        if kind not in self._waits:
            self._waits[kind], self._first_at[kind] = deque(maxlen=_HISTORY), now
        self._waits[kind].extend(waits)
        self._newest_answered = max(self._newest_answered, sent)
        if finished:
            self._newest_finished = max(self._newest_finished, sent)

    def is_overtaken(self, wait: Wait) -> bool:
        """Whether a later request has got further, which shows that the model is alive."""
        further = self._newest_finished if wait.kind.between_tokens else self._newest_answered
        return further > wait.since

    @property
    def overtaken_before(self) -> float:
        """A wait of any kind that began before this time has been overtaken."""
        return self._newest_finished

    def limits(self, now: float) -> dict[WaitKind, float]:
        """The time after which a wait is overdue, for each kind that has a history."""
        return {
            kind: _usual(kind, waits) * self._multiple(kind, now)
            for kind, waits in self._waits.items()
            if len(waits) >= SEVERAL
        }

    def hung(self, waiting: Mapping[_T, Wait], now: float) -> list[_T]:
        """The requests that show a hang: several that are overdue, and that none has overtaken."""
        if len(waiting) < SEVERAL:
            return []
        limits = self.limits(now)
        overdue = {
            request: wait
            for request, wait in waiting.items()
            if now - wait.since > max(limits.get(wait.kind, inf), SHORTEST_HANG)
            and not self.is_overtaken(wait)
        }
        chance = prod(self._share_as_slow(wait, now) for wait in overdue.values())
        return [*overdue] if len(overdue) >= SEVERAL and chance < _BY_CHANCE else []

    def _share_as_slow(self, wait: Wait, now: float) -> float:
        """The share of recent answers that took nearly as long as this request has waited."""
        waits, nearly = self._waits[wait.kind], (now - wait.since) / self._multiple(wait.kind, now)
        return sum(each >= nearly for each in waits) / len(waits)

    def _multiple(self, kind: WaitKind, now: float) -> int:
        grown = len(self._waits[kind]) >= _GROWN_WITH and now - self._first_at[kind] >= _GROWN_AFTER
        return _MULTIPLE if grown else _YOUNG_MULTIPLE


def _usual(kind: WaitKind, waits: deque[float]) -> float:
    """The 90th percentile. For gaps it is the longest, since a dropped stream cannot be resent."""
    return max(waits) if kind.between_tokens else sorted(waits)[len(waits) * 9 // 10]
