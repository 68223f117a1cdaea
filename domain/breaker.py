"""A client's own circuit breaker, for a model that fails it while the fleet stays there."""

from collections import Counter
from math import inf

from ..events.definition import Failover
from .blame import without_a_majority

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 30.0  # seconds between two tries of the model
_CLIENT_WIDE = ("connection", "quota")  # any other fault may be due to one loop's prompt


class Breaker:
    """Counts one key's faults in a row on one model. Discard it after a good answer."""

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
