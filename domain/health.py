"""The health of one definition's model, from the requests made to it. Times are in seconds."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from ..events.health import WINDOW, Stage, WaitKind
from ..events.model import Model
from ..events.override import Evidence
from ..events.turn import PROVIDER_FAULTS
from ..events.value import Value
from .blame import Source, Sources, without_a_majority
from .pace import SHORTEST_HANG, Pace, Wait

_SLICE = 0.25  # seconds. Good requests are summed by slice, so that memory is bounded
_FAULTS_KEPT = 2000
_FEWEST_FOR_A_SHARE = 10
_WAITING_HOLDS, _SILENCE_HOLDS = 3.0, 12.0  # seconds for which such a report counts
_WELL_WITH, _WELL_AFTER = 3, 1.0  # good requests, and seconds, since a failing model's last fault


class Seen(Value, frozen=True):
    """Requests with the same outcome. `Requests` in events/health.py explains the fields."""

    at: float
    loop: str
    client: str
    source: Source
    revision: int
    kind: str | None = None  # of their failure
    number: int = 1
    stage: Stage = "whole"
    streamed: bool = False
    effort: str = ""
    sent: float = 0
    seconds: float = 0
    slowest: float = 0
    waits: tuple[float, ...] = ()
    waiting: float = 0
    silent: int = 0

    @property
    def wait_kind(self) -> WaitKind:
        return WaitKind(self.streamed, self.effort, self.stage == "rest")


@dataclass(slots=True)
class Sums:
    requests: int = 0
    good: int = 0  # from their first token on, unless they fail later
    finished: int = 0  # and good to their end
    timed: int = 0
    seconds: float = 0
    slowest: float = 0
    failures: Counter[str] = field(default_factory=Counter)

    def add(self, seen: Seen) -> None:
        is_new = seen.stage != "rest"
        self.requests += seen.number * is_new
        if seen.kind:
            self.failures[seen.kind] += seen.number
            self.good -= seen.number * (not is_new)
        else:
            self.good += seen.number * is_new
            self.finished += seen.number * (seen.stage != "first token")
            self.timed += seen.number * (seen.seconds > 0)
            self.seconds += seen.seconds
            self.slowest = max(self.slowest, seen.slowest)


class ModelHealth:
    """One model's recent requests. `waiting_hosts` gives the hosts with a turn open on it."""

    def __init__(
        self, model: Model, alias: str | None, waiting_hosts: Callable[[], set[str]] = set
    ) -> None:
        self.model, self.alias = model, alias
        self.total = Sums()
        self.pace = Pace()
        self.sources = Sources()
        self.failing: Evidence | None = None  # as of the last `judge`
        self.last_fault: Seen | None = None
        self.last_answer_at = self.last_finish_at = self.last_seen_at = -inf
        self._waiting_hosts = waiting_hosts
        self.failing_since = self._well_since = -inf
        self._faults: deque[Seen] = deque(maxlen=_FAULTS_KEPT)
        self._slices: dict[int, Sums] = {}
        self._waiting: dict[str, Seen] = {}  # by loop
        self._silent: dict[str, Seen] = {}  # by client

    def add(self, seen: Seen) -> None:
        self.last_seen_at = max(self.last_seen_at, seen.at)
        if seen.waiting:
            self._waiting[seen.loop] = seen
        elif not seen.number:
            self._silent[seen.client] = seen
        else:
            self.total.add(seen)
            self._slices.setdefault(int(seen.at / _SLICE), Sums()).add(seen)
            if seen.kind is None:
                self._add_good(seen)
            elif seen.kind in PROVIDER_FAULTS:
                self._faults.append(seen)
                self.last_fault = seen
                self.sources.note(seen.source, seen.at, faults=seen.number)

    def _add_good(self, seen: Seen) -> None:
        finished = seen.stage != "first token"
        self.pace.note(seen.wait_kind, seen.waits, seen.sent, seen.at, finished=finished)
        if finished:
            self.last_finish_at = max(self.last_finish_at, seen.at)
        if seen.stage != "rest":  # the end of an old stream does not show that the model is alive
            self.last_answer_at = max(self.last_answer_at, seen.at)
            self.sources.note(seen.source, seen.at, answers=seen.number)

    def forget(self, now: float) -> None:
        oldest = now - WINDOW
        self.sources.forget(now)
        self._slices = {n: sums for n, sums in self._slices.items() if n >= oldest / _SLICE}
        self._waiting = {loop: seen for loop, seen in self._waiting.items() if seen.at > oldest}
        self._silent = {client: seen for client, seen in self._silent.items() if seen.at > oldest}
        while self._faults and self._faults[0].at <= oldest:
            self._faults.popleft()

    def sums(self, since: float) -> Sums:
        """The totals since a time. The slice that holds `since` is counted whole."""
        slices = [sums for number, sums in self._slices.items() if number >= int(since / _SLICE)]
        counts = "requests", "good", "finished", "timed", "seconds"
        return Sums(
            **{name: sum(getattr(sums, name) for sums in slices) for name in counts},
            slowest=max((sums.slowest for sums in slices), default=0),
            failures=sum((sums.failures for sums in slices if sums.failures), Counter()),
        )

    def finished(self, since: float) -> int:
        return self.sums(since).finished if self.last_finish_at > since else 0

    def silent(self, now: float) -> int:
        return sum(seen.silent for seen in self._silent.values() if now - seen.at < _SILENCE_HOLDS)

    def is_in_trouble(self, now: float) -> bool:
        """Whether there is anything for `judge` to look at."""
        return bool(self.failing or self._waiting or self.faults(now - WINDOW))

    def faults(self, since: float) -> list[Seen]:
        return [fault for fault in self._faults if fault.at > since]

    def faults_in_a_row(self, since: float) -> list[Seen]:
        """The faults that no later success has followed."""
        return [
            fault
            for fault in self.faults(since)
            if fault.at > (self.last_finish_at if fault.stage == "rest" else self.last_answer_at)
        ]

    def hung(self, now: float, since: float) -> list[Seen]:
        """The requests that show a hang, each as a timeout."""
        waits = {
            seen: Wait(seen.wait_kind, seen.at - seen.waiting)
            for seen in self._waiting.values()
            if seen.at > now - _WAITING_HOLDS and seen.at - seen.waiting > since
        }
        # A request may have been answered since.
        told_at = min((seen.at for seen in waits), default=now)
        hung = self.pace.hung(waits, told_at)
        return [replace(seen, at=waits[seen].since, kind="timeout", number=1) for seen in hung]

    def is_widespread(self, since: float, hung: Sequence[Seen] = ()) -> bool:
        """Whether most hosts and most keys are failing, so that the fault is the model's."""
        began = min((it.at for it in [*self.faults_in_a_row(since), *hung]), default=inf)
        slowest = self.sums(self.last_seen_at - WINDOW).slowest if began < inf else 0
        is_lasting = self.last_seen_at - began >= max(SHORTEST_HANG, 2 * slowest)
        return self.sources.are_mostly_failing(
            since, {it.source for it in hung}, self._waiting_hosts, is_lasting=is_lasting
        )

    def evidence(self, now: float, since: float, after: int) -> Evidence | None:
        """Evidence of failure, if any: a hang, `after` faults in a row, or half of requests."""
        hung = self.hung(now, since := max(since, self._well_since))
        since = max(since, now - WINDOW)
        if len(self._faults) == _FAULTS_KEPT:
            since = max(since, self._faults[0].at)
        in_a_row, faults = self.faults_in_a_row(since), self.faults(since)
        good = max(self.sums(since).good, 0) if faults else 0
        if hung or without_a_majority(_by(in_a_row, "loop")) >= after:
            told = {it.loop for it in hung}  # a dropped hung request is also reported as a fault
            found = evidence_of(hung + [it for it in in_a_row if it.loop not in told], 0, now)
        elif good and without_a_majority(_by(faults, "loop")) >= _half_with(good):
            found = evidence_of(faults, good, now)
        else:
            return None
        return found if self.is_widespread(since, hung) else None

    def judge(self, now: float, after: int) -> None:
        """Updates `failing`. Only good answers clear it: an unused model has not recovered."""
        if self.failing and (fault := self.last_fault):
            recovered = self.finished(fault.at + _SLICE) >= _WELL_WITH
            if recovered and now - fault.at >= _WELL_AFTER:
                self._well_since = fault.at
        found = self.evidence(now, -inf, after)
        if found and not self.failing:
            self.failing_since = now
        if found or self.last_answer_at > self.failing_since:
            self.failing = found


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


def _half_with(good: int) -> int:
    """How many faults make half of the requests, and enough requests to judge by."""
    return max(good, _FEWEST_FOR_A_SHARE - good)


def _by(faults: Iterable[Seen], part: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for fault in faults:
        counts[getattr(fault, part)] += fault.number
    return counts
