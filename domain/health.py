"""The health of one definition's model, from the requests made to it. Times are in seconds."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..events.health import WINDOW
from ..events.model import Model
from ..events.override import Evidence
from ..events.turn import PROVIDER_FAULTS

Place = tuple[str, tuple[str, str, str]]  # a definition, and where a model is served

_SLICE = 0.25  # good requests are counted by these, so that their number costs no memory
_FAULTS_KEPT, _LOOPS_KEPT = 2000, 64
_FEWEST_FOR_A_SHARE = 10
_SILENCE_HOLDS = 12.0  # after the last report of it


class Seen(NamedTuple):
    """Requests that ended alike."""

    at: float
    loop: str
    client: str
    revision: int
    kind: str | None = None  # of their failure
    number: int = 1
    seconds: float = 0
    slowest: float = 0
    silent: int = 0


@dataclass(slots=True)
class Sums:
    good: int = 0
    timed: int = 0  # of the good
    seconds: float = 0
    slowest: float = 0
    failures: Counter[str] = field(default_factory=Counter)

    def add(self, seen: Seen) -> None:
        if seen.kind:
            self.failures[seen.kind] += seen.number
        else:
            self.good += seen.number
            self.timed += seen.number * (seen.seconds > 0)
            self.seconds += seen.seconds
            self.slowest = max(self.slowest, seen.slowest)


class ModelHealth:
    def __init__(self, model: Model, alias: str | None) -> None:
        self.model, self.alias = model, alias
        self.total = Sums()
        self.last_good_at = self.last_seen_at = float("-inf")
        self.loops: dict[str, float] = {}  # the last that used it, and when
        self._clients: dict[str, float] = {}
        self._faults: deque[Seen] = deque(maxlen=_FAULTS_KEPT)
        self._slices: dict[int, Sums] = {}
        self._silent: dict[str, tuple[int, float]] = {}  # by client

    def add(self, seen: Seen) -> None:
        self.last_seen_at = max(self.last_seen_at, seen.at)
        self._clients[seen.client] = max(self._clients.get(seen.client, seen.at), seen.at)
        if not seen.number:
            self._silent[seen.client] = seen.silent, seen.at
            return
        self.total.add(seen)
        self._slices.setdefault(int(seen.at / _SLICE), Sums()).add(seen)
        self.loops[seen.loop] = max(self.loops.pop(seen.loop, seen.at), seen.at)
        if len(self.loops) > _LOOPS_KEPT:
            del self.loops[next(iter(self.loops))]
        if seen.kind is None:
            self.last_good_at = max(self.last_good_at, seen.at)
        elif seen.kind in PROVIDER_FAULTS:
            self._faults.append(seen)

    def forget(self, now: float) -> None:
        oldest = now - WINDOW
        self._slices = {n: sums for n, sums in self._slices.items() if n >= oldest / _SLICE}
        self._clients = {client: at for client, at in self._clients.items() if at > oldest}
        self._silent = {client: s for client, s in self._silent.items() if s[1] > oldest}
        while self._faults and self._faults[0].at <= oldest:
            self._faults.popleft()

    def sums(self, since: float) -> Sums:
        total = Sums()
        for number, sums in self._slices.items():
            if number >= since / _SLICE:
                total.good, total.timed = total.good + sums.good, total.timed + sums.timed
                total.seconds += sums.seconds
                total.slowest = max(total.slowest, sums.slowest)
                total.failures.update(sums.failures)
        return total

    def good(self, since: float) -> int:
        """The slice that holds `since` is counted, if a good request did come after it."""
        first = int(since / _SLICE)
        counted = (sums.good for number, sums in self._slices.items() if number >= first)
        return sum(counted) if self.last_good_at > since else 0

    def silent(self, now: float) -> int:
        return sum(count for count, at in self._silent.values() if now - at < _SILENCE_HOLDS)

    def faults(self, since: float) -> list[Seen]:
        return [fault for fault in self._faults if fault.at > since]

    def evidence(
        self, now: float, since: float, after: int, has_turns_beside: Callable[[str], bool]
    ) -> Evidence | None:
        """That it is failing: `after` faults in a row, or half of its requests.

        `has_turns_beside` tells whether a client other than the given one has a turn open on it.
        """
        since = max(since, now - WINDOW)
        if len(self._faults) == _FAULTS_KEPT:
            since = max(since, self._faults[0].at)
        faults = self.faults(since)

        def are_enough(faults: list[Seen], needed: int) -> bool:
            loops, clients = _by(faults, "loop"), _by(faults, "client")
            if _without_a_majority(loops) < needed:
                return False
            if _without_a_majority(clients) >= needed:
                return True
            [(client, _)] = clients.most_common(1)
            others = any(c != client and at > now - WINDOW for c, at in self._clients.items())
            return not (others or has_turns_beside(client))

        in_a_row = [fault for fault in faults if fault.at > self.last_good_at]
        if in_a_row and are_enough(in_a_row, after):
            return evidence_of(in_a_row, 0, now)
        good = self.good(since)
        if faults and good and are_enough(faults, max(good, _FEWEST_FOR_A_SHARE - good)):
            return evidence_of(faults, good, now)
        return None


def evidence_of(faults: list[Seen], good: int, now: float) -> Evidence:
    kinds = _by(faults, "kind")
    return Evidence(
        requests=good + kinds.total(),
        faults=kinds.total(),
        kinds=dict(kinds.most_common()),
        loops=len(_by(faults, "loop")),
        clients=len(_by(faults, "client")),
        window=WINDOW if good else round(now - min(fault.at for fault in faults), 3),
    )


def _by(faults: Iterable[Seen], part: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for fault in faults:
        counts[getattr(fault, part)] += fault.number
    return counts


def _without_a_majority(counts: Counter[str]) -> int:
    """How many are left once the largest source counts for no more than all others together."""
    rest = counts.total() - (largest := max(counts.values(), default=0))
    return rest + min(largest, rest)
