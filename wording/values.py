"""Writes single values as text: times, money, modes and cells."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from ..events.errors import listed
from ..events.questions import Difference
from ..events.turn import Failure
from ..projections.history import labels_text
from .layout import Cell, Link, Reason

LAPSED = "Lapsed (a silent client, or an ignored interrupt), and may still run as before"

_MOST_NAMED = 50
_TERMS = {
    "inference_changed": "model or effort changed",
    "stopping": "told to stop",
    "spend": "spend limit",
    "warned": "marked as nearly reached",
    "reached": "marked as reached",
}
# Control characters, line and paragraph separators, direction marks, and stray bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(cell: Cell) -> str:
    """Returns a cell as text."""
    match cell:
        case str():
            return str(cell)
        case int():
            return f"{cell:,}"
        case datetime():
            return when(cell)
        case Reason():
            return f": {cell.text}" if cell.text else ""
        case Link():
            return cell.text or cell.name
        case list():
            return "".join(map(plain, cell))
        case Mapping() if cell:
            return labels_text(cell)
    return "-"


def in_words(term: str) -> str:
    return _TERMS.get(term, term.replace("_", " "))


def safe(text: str, keep: str = "") -> str:
    """Escapes the characters that a terminal would obey, except those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def when(moment: datetime, timespec: str = "seconds") -> str:
    return moment.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def seconds(span: float) -> str:
    return f"{span:,.2f} s"


def duration(span: float) -> str:
    """Returns `42 s`, `5 min 3 s`, `2 h 10 min` or `3 d 4 h`."""
    left = max(round(span), 0)
    parts = left // 86400, left // 3600 % 24, left // 60 % 60, left % 60
    first = next((n for n, part in enumerate(parts) if part), 3)
    units = [*zip(parts, ("d", "h", "min", "s"), strict=True)][first : first + 2]
    return " ".join(f"{part:,} {unit}" for part, unit in units if part) or "0 s"


def percent(share: float, decimals: int = 1) -> str:
    """A share that is not 0 never reads as 0, since that would hide a few failures among many."""
    least = 10 ** -(decimals + 2)
    return f"<{least:.{decimals}%}" if 0 < share < least else f"{share:.{decimals}%}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unpriced"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${max(cost, 0.0001):.4f}"


def mode_name(mode: str) -> str:
    return mode or "(base)"


def tools(names: Sequence[str]) -> str:
    return f"the tool{'s' * (len(names) > 1)} {listed(names)}"


def failure_text(failure: Failure) -> str:
    return f"{failure.kind} {failure.status}" if failure.status else failure.kind


def awaiting(clients: int) -> str:
    return f"{clients:,} of the clients must still check in after an outage"


def sides(difference: Difference) -> list[str]:
    """Returns a field's old value, if it had one, and its new value."""
    empty = mode_name("") if difference.field.endswith("mode") else '""'
    old = [] if difference.before is None else [difference.before or empty]
    return [*old, "-" if difference.after is None else difference.after or empty]


def some(names: Sequence[Cell], total: int = 0) -> list[Cell]:
    """Lists the first few names, and counts the rest of `total`."""
    more = max(total, len(names)) - len(shown := names[:_MOST_NAMED])
    listed: list[Cell] = [part for name in shown for part in (", ", name)]
    return [*listed[1:], f" and {more:,} more" if more else ""]
