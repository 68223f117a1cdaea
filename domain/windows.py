"""The hours, days, weeks and months for which a spend limit counts."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ..events.errors import ChangeError, quoted
from ..events.spend_limit import SpendTerms

_PAST_THE_END = {"day": 1, "week": 7, "month": 31}  # days after a window's first


class Window(NamedTuple):
    start: datetime
    end: datetime | None  # None is never

    def is_over(self, now: datetime) -> bool:
        return self.end is not None and self.end <= now


FOR_GOOD = Window(datetime.fromtimestamp(0, UTC), None)


def window_of(terms: SpendTerms, moment: datetime) -> Window:
    """The window that holds a moment, in the limit's time zone. Weeks begin on Monday."""
    if terms.per is None:
        return FOR_GOOD
    local = moment.astimezone(ZoneInfo(terms.zone) if terms.zone else UTC)
    if terms.per == "hour":
        start = local.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        return Window(start, start + timedelta(hours=1))
    first = _first_day(terms.per, local)
    following = _first_day(terms.per, first + timedelta(_PAST_THE_END[terms.per]))
    return Window(first.astimezone(UTC), following.astimezone(UTC))


def outlasts(terms: SpendTerms, seconds: float) -> bool:
    """Whether a limit's window can be longer than this many seconds."""
    return terms.per is None or _PAST_THE_END.get(terms.per, 0) * 86400 > seconds


def check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (LookupError, ValueError, OSError):
        message = f"{quoted(zone)} is no time zone; write one such as Europe/Berlin"
        raise ChangeError("bad_request", message, field="zone") from None


def _first_day(per: str, local: datetime) -> datetime:
    midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return midnight - timedelta({"day": 0, "week": local.weekday(), "month": local.day - 1}[per])
