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
class Asked:
    """When a request was made, and what it came to."""

    at: datetime
    served_model: str | None = None
    usage: Usage | None = None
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


@cache
def preload_list_prices() -> None:
    """Loads them off the event loop, while the first request waits for its answer."""
    # A fork or an exit waits for that import, since either would cut it off halfway.
    os.register_at_fork(before=load_list_prices)
    atexit.register(load_list_prices)
    start_thread(load_list_prices)
