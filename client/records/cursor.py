"""Tells, from the positions of live events alone, that none was missed."""

from collections import deque

from ...events.replies import VersionsReply

_MISSED_AFTER = 2  # checks, after which an event that has not arrived counts as lost


class Cursor:
    def __init__(self) -> None:
        self._first = self._last = 0  # positions of the latest run of events with no gap
        self._checked: int | None = None  # up to here, every loop is known to be current
        self._source: object = None
        self._heads: deque[tuple[int, float]] = deque()

    def saw(self, position: int) -> None:
        if position != self._last + 1:
            self._first = position
        self._last = position

    def restart(self, head: int, source: object) -> None:
        """Starts afresh at `head`. The caller must check every loop after this."""
        self._checked, self._source = head, source
        self._heads.clear()

    def confirm(self, status: VersionsReply, asked_at: float, source: object) -> float | None:
        """Returns the time up to which no event was missed, or None to have every loop checked.

        `source` differs whenever the journal may have been swapped.
        """
        if self._checked is None or source != self._source:
            return None
        if self._first <= self._checked + 1:
            self._checked = max(self._checked, self._last)
        self._heads.append((status.head, asked_at))
        confirmed_at = float("-inf")
        while self._heads and self._heads[0][0] <= self._checked:
            confirmed_at = self._heads.popleft()[1]
        return confirmed_at if len(self._heads) < _MISSED_AFTER else None
