"""How many tokens each loop has used of late, for what a dry run says of cost."""

from math import exp

from ...domain.prices import Tokens
from ...domain.turn import Turn
from ...events.turn import TurnEnded
from ..jetstream.clock import now
from .turns_view import TurnsView

_HOUR = 3600.0
_NONE = Tokens(), 0.0


class RecentUse:
    """Older turns fade, such that a steady loop's sum is what it uses in an hour."""

    def __init__(self, turns: TurnsView) -> None:
        self._sums: dict[str, tuple[Tokens, float]] = {}  # with the time of each
        turns.on_end.append(self._add)

    def hourly(self, loop: str, at: float | None = None) -> Tokens:
        tokens, then = self._sums.get(loop, _NONE)
        return tokens.times(exp(min(then - (at or now().timestamp()), 0) / _HOUR))

    def _add(self, turn: Turn) -> None:
        if isinstance(end := turn.latest, TurnEnded) and end.usage:
            loop, at = turn.last.subject, turn.last.time.timestamp()
            self._sums[loop] = self.hourly(loop, at).plus(Tokens.of(end.usage)), at
