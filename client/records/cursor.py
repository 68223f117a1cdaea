"""Tells, from the positions of live events alone, that none was missed."""

from collections import deque

from ...events.replies import VersionsReply

_PATIENCE = 2  # checks for which an event may still be on its way


class Cursor:
    def __init__(self) -> None:
        self._first = self._last = 0  # of the events that came with no gap
        self._checked: int | None = None  # up to here, every loop is known to be current
        self._where: object = None
        self._heads: deque[tuple[int, float]] = deque()

    def saw(self, position: int) -> None:
        if position != self._last + 1:
            self._first = position
        self._last = position

    def restart(self, head: int, where: object) -> None:
        """Every loop has been checked since the journal had this head."""
        self._checked, self._where = head, where
        self._heads.clear()

    def confirm(self, status: VersionsReply, asked_at: float, where: object) -> float | None:
        """The time up to which nothing was missed; or None if every loop must be checked.

        `where` differs whenever the journal may have been swapped.
        """
        if self._checked is None or where != self._where:
            return None
        if self._first <= self._checked + 1:
            self._checked = max(self._checked, self._last)
        self._heads.append((status.head, asked_at))
        confirmed_at = float("-inf")
        while self._heads and self._heads[0][0] <= self._checked:
            confirmed_at = self._heads.popleft()[1]
        return confirmed_at if len(self._heads) < _PATIENCE else None
