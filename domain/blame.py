"""Decides whether faults are the model's, or only those of one loop, one host or one key."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from math import exp, inf
from operator import attrgetter
from typing import NamedTuple

from ..events.health import WINDOW
from .pace import SEVERAL

_FADES_IN = 20.0  # seconds; the time constant by which older requests lose weight


class Source(NamedTuple):
    """Where requests come from."""

    host: str
    key: str = ""


@dataclass(slots=True)
class _History:
    answered_at: float = -inf
    faulted_at: float = -inf
    in_a_row: int = 0
    excess: float = 0  # faults minus answers, with exponential decay

    @property
    def seen_at(self) -> float:
        return max(self.answered_at, self.faulted_at)

    @property
    def is_failing(self) -> bool:
        """Whether the source is failing. One stray fault after many answers is not enough."""
        return self.in_a_row > 1 or self.excess > 0


class Sources:
    """How each host has lately fared with each key, on one model."""

    def __init__(self) -> None:
        self._records: dict[Source, _History] = {}

    def note(self, source: Source, at: float, *, answers: int = 0, faults: int = 0) -> None:
        record = self._records.setdefault(source, _History())
        record.excess *= exp(min(record.seen_at - at, 0) / _FADES_IN)
        record.excess += faults - answers
        if faults:
            record.in_a_row += faults * (at > record.answered_at)
            record.faulted_at = max(record.faulted_at, at)
        else:
            record.in_a_row *= at < record.faulted_at
            record.answered_at = max(record.answered_at, at)

    def forget(self, now: float) -> None:
        self._records = {s: r for s, r in self._records.items() if r.seen_at > now - WINDOW}

    def hosts(self) -> set[str]:
        return {source.host for source in self._records}

    def failing(self, since: float) -> set[Source]:
        return {s for s, r in self._records.items() if r.is_failing and r.faulted_at > since}

    def are_mostly_failing(
        self,
        since: float,
        hung: Collection[Source],
        waiting_hosts: Callable[[], set[str]],
        *,
        is_lasting: bool,
    ) -> bool:
        """Whether more than half of the hosts are failing, and more than half of the keys.

        A host that has a turn open on the model, and no faults, counts as answered. So does an idle
        host or key, unless several fail and the trouble `is_lasting`, with no answer to anyone.
        """
        failing = self.failing(since) | {*hung}
        known = failing | {s for s, record in self._records.items() if not record.is_failing}

        def most_fail(name_of: Callable[[Source], str], answered: Callable[[], set[str]]) -> bool:
            votes = _by_majority((name_of(source), source in failing) for source in known)
            if is_lasting:
                failed = dict.fromkeys(map(name_of, failing), True)
                votes = failed if len(failed) >= SEVERAL else votes | failed
            twice = 2 * sum(votes.values())
            return twice > len(votes) and twice > len(votes.keys() | answered())

        return most_fail(attrgetter("key"), set) and most_fail(attrgetter("host"), waiting_hosts)


def without_a_majority(faults_by_loop: Counter[str]) -> int:
    """How many faults are left once no loop counts for more than all the others together."""
    rest = faults_by_loop.total() - (largest := max(faults_by_loop.values(), default=0))
    return rest + min(largest, rest)


def _by_majority(votes: Iterable[tuple[str, bool]]) -> dict[str, bool]:
    margins: Counter[str] = Counter()
    for name, vote in votes:
        margins[name] += 1 if vote else -1
    return {name: margin > 0 for name, margin in margins.items()}
