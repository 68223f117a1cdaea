"""The failovers that a client knows of. One object is shared by all of its feeds."""

from collections.abc import Callable
from math import inf
from time import monotonic

from ...events.diversion import NO_FAILOVERS, Failovers


class KnownFailovers:
    def __init__(self, known: Failovers = NO_FAILOVERS) -> None:
        self.now = known
        self.listeners: set[Callable[[], None]] = set()
        self._heard_at = -inf

    def hear(self, failovers: Failovers, asked_at: float) -> None:
        """Takes the service's answer, unless a later one has overtaken it.

        A lower position that was asked for afterwards means that the journal was restored.
        """
        is_newer = failovers.position > self.now.position or asked_at > self._heard_at
        if is_newer and failovers != self.now:
            self.now, self._heard_at = failovers, monotonic()
            for listener in [*self.listeners]:
                listener()
