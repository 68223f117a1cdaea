"""One turn's running total of spend."""

import threading
from dataclasses import dataclass
from datetime import datetime

from ...domain.spend import plus, thinned
from ...events.spend import Spend


@dataclass(slots=True)
class Asked:
    """When a request was made, and what it came to."""

    at: datetime
    served_model: str | None = None
    charge: Spend | None = None


class Meter:
    """Safe from any thread."""

    def __init__(self) -> None:
        self.total: Spend | None = None
        self._unsent: list[Spend] = []
        self._lock = threading.Lock()

    @property
    def unsent(self) -> tuple[Spend, ...]:
        """The totals that the service has not acknowledged, oldest first."""
        return tuple(self._unsent)

    def add(self, charge: Spend) -> None:
        with self._lock:
            self.total = plus(self.total, charge)
            self._unsent = thinned([*self._unsent, self.total])

    def acknowledged(self, total: Spend) -> None:
        with self._lock:
            self._unsent = [each for each in self._unsent if each.requests > total.requests]

    def last_totals(self) -> tuple[Spend, ...]:
        """For the turn's end, which always holds the total."""
        return self.unsent or ((self.total,) if self.total else ())
