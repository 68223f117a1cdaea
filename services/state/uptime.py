"""Since when the service has been answering. Time before that counts against no client."""

from datetime import datetime
from time import monotonic

from ..jetstream.clock import now

_STALL = 2.0  # seconds in which this process did nothing, as when it was paused


class Uptime:
    def __init__(self) -> None:
        self._since = now()
        self._seen_at = float("-inf")

    @property
    def since(self) -> datetime:
        return self._since if self.is_unbroken else now()

    @property
    def is_unbroken(self) -> bool:
        return monotonic() - self._seen_at < _STALL

    def up(self) -> None:
        """Call it often, for as long as this replica can answer and record."""
        self._since, self._seen_at = self.since, monotonic()

    def down(self) -> None:
        self._seen_at = float("-inf")

    def inherit(self, since: datetime) -> None:
        """Moves `since` back to when another replica began answering."""
        self._since = min(self._since, since)
