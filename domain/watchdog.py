"""A client's own judgement of its models: which hang, and which to avoid for a while.

It needs no service, so it also works in an outage, and for a fault that only this client meets.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf

from ..events.definition import Failover
from ..events.health import WINDOW, Place, WaitKind, WaitLimit
from .blame import without_a_majority
from .pace import SHORTEST_HANG, Pace, Wait

_VERDICT_LASTS = 10.0  # seconds for which the service's list of failing models holds
_SHORTEST_TRIAL = SHORTEST_HANG / 2
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 30.0  # seconds between two tries of the model
_CLIENT_WIDE = ("connection", "quota")  # any other fault may be due to one loop's prompt


@dataclass(slots=True, eq=False)
class Sent:
    """One request."""

    place: Place
    key: str  # the label of its API key
    loop: str
    settings: Failover
    at: float
    is_late: bool = False  # already counted as a fault, however it ends


class Breaker:
    """A circuit breaker on one key's faults in a row on one model. Discard it after an answer."""

    def __init__(self, settings: Failover) -> None:
        self.is_open = False
        self.faulted_at = -inf
        self._settings = settings
        self._faults_by_loop: Counter[str] = Counter()
        self._clients_faults = 0
        self._pause = min(_FIRST_PAUSE, settings.hold)
        self._try_at = -inf

    def avoids(self, now: float) -> bool:
        return self._settings.auto and now < self._try_at

    def note_fault(self, loop: str, kind: str, now: float) -> None:
        self.faulted_at = now
        if len(self._faults_by_loop) <= self._settings.after:  # more loops would prove no more
            self._faults_by_loop[loop] += 1
        self._clients_faults += kind in _CLIENT_WIDE
        faults = max(without_a_majority(self._faults_by_loop), self._clients_faults)
        if faults >= self._settings.after:
            self.open(now)

    def open(self, now: float) -> None:
        self.is_open, self.faulted_at, self._try_at = True, now, now + self._pause

    def note_request(self, now: float) -> None:
        """Once the pause is over, one request tries the model, and a longer pause begins."""
        if self.is_open and now >= self._try_at:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE, self._settings.hold)
            self._try_at = now + self._pause


class Watchdog:
    def __init__(self) -> None:
        self._paces = defaultdict[Place, Pace](Pace)
        self._breakers: dict[tuple[Place, str], Breaker] = {}  # by model and key
        self._failing: dict[Place, float] = {}  # since when, as far as we know
        self._limits: dict[tuple[Place, WaitKind | None], float] = {}
        self._heard_at = -inf

    def hear(self, failing: Iterable[Place], limits: Iterable[WaitLimit], now: float) -> None:
        """Takes the service's list of failing models, and drops our own breakers for them."""
        before, self._heard_at = self._failing, now
        self._failing = {place: before.get(place, now) for place in failing}
        self._limits = {(it.place, it.kind): it.seconds for it in limits}
        self._breakers = {
            (place, key): breaker
            for (place, key), breaker in self._breakers.items()
            if place not in self._failing
            and place not in before
            and now - breaker.faulted_at < WINDOW
        }

    def is_failing(self, place: Place, now: float) -> bool:
        """Whether the service says that the model is failing for the whole fleet."""
        return place in self._failing and now - self._heard_at < _VERDICT_LASTS

    def is_old_news(self, sent: Sent) -> bool:
        """Whether a request was already under way when we heard that its model is failing."""
        return sent.at < self._failing.get(sent.place, -inf)

    def avoids(self, place: Place, key: str, now: float) -> bool:
        breaker = self._breakers.get((place, key))
        return breaker is not None and breaker.avoids(now) and not self.is_failing(place, now)

    def note_request(self, sent: Sent) -> None:
        if breaker := self._breakers.get((sent.place, sent.key)):
            breaker.note_request(sent.at)

    def note_wait(
        self, sent: Sent, kind: WaitKind, seconds: float, now: float, *, finished: bool
    ) -> None:
        """Notes that a token arrived after a wait of `seconds`."""
        self._paces[sent.place].note(kind, [seconds], sent.at, now, finished=finished)
        if not (sent.is_late or kind.between_tokens):
            self._breakers.pop((sent.place, sent.key), None)

    def note_fault(self, sent: Sent, kind: str, now: float) -> None:
        self._breaker(sent).note_fault(sent.loop, kind, now)

    def span_of_doubt(self, place: Place, now: float) -> tuple[float, float, float]:
        """Returns bounds on when waits began, so that most requests need no look.

        A doubtful wait began between the first and the third, and an overdue one before the second.
        """
        pace = self._paces[place]
        told = (seconds for (at, _), seconds in self._limits.items() if at == place)
        shortest = min([*pace.limits(now).values(), *told], default=inf)
        return pace.overtaken_before, now - shortest, now - _SHORTEST_TRIAL

    def doubtful(self, waiting: Mapping[Sent, Wait], now: float) -> dict[Sent, Wait]:
        """The long waits that no later request has overtaken."""
        return {
            sent: wait
            for sent, wait in waiting.items()
            if now - wait.since > _SHORTEST_TRIAL and not self._paces[sent.place].is_overtaken(wait)
        }

    def overdue(self, doubtful: Mapping[Sent, Wait], now: float) -> list[Sent]:
        """The requests to give up on: those in a hang, and any late on a failing model."""
        found = []
        for place in {sent.place for sent in doubtful}:
            waits = {sent: wait for sent, wait in doubtful.items() if sent.place == place}
            hung = {*self._paces[place].hung(waits, now)}
            own_limits = self._paces[place].limits(now)
            for sent, wait in waits.items():
                if sent in hung:
                    self._breaker(sent).open(now)
                if sent in hung or now - wait.since > self._limit(sent, wait.kind, own_limits, now):
                    found.append(sent)
        return found

    def _limit(self, sent: Sent, kind: WaitKind, own: dict[WaitKind, float], now: float) -> float:
        breaker = self._breakers.get((sent.place, sent.key))
        if not (self.is_failing(sent.place, now) or (breaker and breaker.is_open)):
            return inf
        otherwise = inf if kind.between_tokens else self._limits.get((sent.place, None), inf)
        return self._limits.get((sent.place, kind), own.get(kind, otherwise))

    def _breaker(self, sent: Sent) -> Breaker:
        return self._breakers.setdefault((sent.place, sent.key), Breaker(sent.settings))
