"""Records as rows of a flat change log."""

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...client import Entry
from ...events.loop import Setting
from ...events.override import Terms
from ...events.record import encode
from ...events.rollout import RolloutSet
from ...events.turn import TurnEnded, TurnState
from ...projections import History
from ...projections.history import model_text
from ...projections.numbers import as_number
from .models import failure_text
from .output import arrow, safe, when

_SHARED = ("position", "time", "kind", "name", "version", "type", "actor", "reason", "command_id")
CHANGE_COLUMNS = (*_SHARED, "status", "mode", "model", "effort", "changes")
TURN_COLUMNS = (
    *_SHARED,
    "turn",
    "stale",
    "outcome",
    "served_model",
    "usage",
    "continues",
    "fallback",
    "failure",
    "model",
    "cost",
)

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[=+\-@'\uff1d\uff0b\uff0d\uff20]|[\s$(.]*\d[\d\s.,:/%)eE+-]*\Z|(?i:true|false)\Z"
)
# Where the list separator is a semicolon, what follows one begins a cell.
_AFTER_SEPARATOR = re.compile(r"([;\t\r\n][\s\"]*)(?=[=+\-@])")


class Sheet:
    def __init__(self) -> None:
        self._history = History()
        self._ends: set[int] = set()  # hashes, since there may be millions

    def wants(self, entry: Entry) -> bool:
        """False for a lease, and for a repeat of a turn's end, which would spoil a sum."""
        record = entry.record
        if not isinstance(end := record.data, TurnEnded):
            return record.kind != "lease"
        key = hash((record.subject, end.turn, end.started_at))
        is_new = key not in self._ends
        self._ends.add(key)
        return is_new

    def row(self, entry: Entry) -> Sequence[object]:
        record = entry.record
        event, details = record.data, ["", "", "", "", ""]
        cost: list[str] = []
        if isinstance(event, Setting):
            _, handle, differences = self._history.add(record)
            changes = "; ".join(
                f"{difference.field}: {arrow(difference)}" for difference in differences
            )
            details = [handle.status, handle.mode, model_text(handle), handle.effort, changes]
        elif isinstance(event, Terms | RolloutSet):
            details[-1] = encode(event).decode()
        elif isinstance(event, TurnState):
            details[:2] = event.turn, "yes" if event.stale else "no"
            if isinstance(event, TurnEnded):
                details[2:] = (
                    event.outcome,
                    event.served_model or "",
                    encode(event.usage or {}).decode(),
                )
            details += event.continues or "", event.fallback or "", "", ""
            if isinstance(event, TurnEnded):
                details[-2:] = (
                    failure_text(event.failure) if event.failure else "",
                    event.model or "",
                )
            cost = [as_number(getattr(event, "cost", None))]
        texts = record.action, record.actor, record.reason or "", record.commandid, *details
        return (
            *(entry.position, when(record.time, "microseconds"), record.kind),
            *(as_text(record.subject), record.version, *map(as_text, texts), *cost),
        )


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a cell text. Tabs and line ends stay; other controls do not."""
    cell = safe(cell, keep="\t\r\n")
    guarded = _AFTER_SEPARATOR.sub(r"\1'", cell)
    return f"'{guarded}" if _NOT_TEXT.match(cell) or cell.startswith(("\t", "\r")) else guarded


@contextmanager
def csv_sheet(columns: Sequence[str]) -> Iterator[Any]:
    """A CSV writer on standard output. The byte order mark is what makes Excel read UTF-8."""
    text = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8-sig", newline="", write_through=True)
    try:
        (rows := csv.writer(text)).writerow(map(as_text, columns))
        yield rows
    finally:
        text.detach()
