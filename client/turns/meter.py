"""One turn's running total of spend."""

import atexit
import os
import threading
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from ...domain.prices import load_list_prices
from ...domain.spend import plus, thinned
from ...domain.tokens import Usage
from ...events.spend import Spend
from ..threads import start_thread


@dataclass(slots=True)
class RequestCost:
    """When a request was made, which model served it, and what it cost."""

    at: datetime
    served_model: str | None = None
    usage: Usage | None = None
    charge: Spend | None = None


class Meter:
    """Adds up a turn's spend, and keeps the totals that are still to report. Thread-safe."""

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
        """The totals to send with the turn's end. They always include the latest."""
        return self.unsent or ((self.total,) if self.total else ())


@cache
def preload_list_prices() -> None:
    """Loads the list prices on a thread, while the first request waits for its answer."""
    # Make a fork or an exit wait for the import, which either would cut off halfway.
    os.register_at_fork(before=load_list_prices)
    atexit.register(load_list_prices)
    start_thread(load_list_prices)
