"""Writes records, the log, turns and usage as lines of CSV that are safe to open."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from msgspec.structs import asdict

from ..events.loop import Setting
from ..events.override import Terms
from ..events.proposal import Intent
from ..events.questions import Difference, UsageRow
from ..events.record import Record, encode
from ..events.rollout import RolloutSet
from ..events.score import Scored
from ..events.spend_limit import SpendMark, SpendTerms
from ..events.team import GroupsSet, TeamsSet
from ..events.turn import Failure, TurnEnded, TurnState
from ..projections import History
from ..projections.history import labels_text, model_text
from ..projections.numbers import as_number
from .values import failure_text, safe, sides, when

_DECISION = "position", "time", "kind", "name", "version", "type", "actor", "reason"
_BACKING = "team", "proposal", "approved_by", "emergency"
LOG = *_DECISION, "labels", "loops", "changes", "diff", *_BACKING
CHANGE_RECORDS = *_DECISION, "command_id", "status", "mode", "model", "effort", "changes", *_BACKING
TURN_RECORDS = (
    *(*_DECISION, "command_id", "turn", "stale", "outcome", "served_model", "usage"),
    *("continues", "fallback", "failure", "model", "cost", "scores"),
)
TURNS = (
    *("loop", "turn", "started_at", "ended_at", "version", "actor", "labels", "model"),
    *("served_model", "outcome", "failure", "stale", "continues", "fallback", "usage", "cost"),
    *("estimated", "unpriced", "scores"),
)
USAGE = UsageRow.__struct_fields__[1:]  # these follow a column for each group

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[=+\-@'\uff1d\uff0b\uff0d\uff20]|[\s$(.]*\d[\d\s.,:/%)eE+-]*\Z|(?i:true|false)\Z"
)
# Where the list separator is a semicolon, what follows one begins a cell.
_AFTER_SEPARATOR = re.compile(r"([;\t\r\n][\s\"]*)(?=[=+\-@])")
_WRITER = csv.writer(SimpleNamespace(write=str))  # `writerow` returns what `write` returns


def header(columns: Iterable[str]) -> bytes:
    """Returns the first line. Its byte order mark makes Excel read the file as UTF-8."""
    return str(_WRITER.writerow(map(as_text, columns))).encode("utf-8-sig")


def row(columns: Iterable[str], item: Any) -> bytes:
    """Returns the line for a LogLine, a FleetTurn or a UsageRow."""
    fields: dict[str, Any] = asdict(item) | {"outcome": getattr(item, "outcome", None) or "open"}
    return _line(columns, fields | fields.get("group", {}))


class Export:
    """Takes the records of an export in order, and returns a line for each."""

    def __init__(self, turns: bool) -> None:
        self.columns = TURN_RECORDS if turns else CHANGE_RECORDS
        self._history = History()
        self._ends: set[int] = set()  # hashes, since there may be millions

    def row(self, position: int, record: Record[Any]) -> bytes:
        """A lease has no line. Nor has a repeat of a turn's end, which would spoil a sum."""
        fields, event = asdict(record), record.data
        if record.kind == "lease" or self._is_repeat(record):
            return b""
        if isinstance(event, Setting):
            _, handle, changes = self._history.add(record)
            fields |= asdict(handle) | {"model": model_text(handle), "changes": changes}
        elif isinstance(event, Terms | SpendTerms | SpendMark | RolloutSet | TeamsSet | GroupsSet):
            fields["changes"] = encode(event).decode()
        elif isinstance(event, Intent):
            fields["changes"] = event.asked, *event.changes
        elif isinstance(event, TurnState | Scored):
            fields = asdict(event) | fields
            if isinstance(event, TurnEnded):
                fields["usage"] = event.usage or "{}"
        fields |= {"position": position, "kind": record.kind, "name": record.subject}
        return _line(self.columns, fields | {"type": record.action, "command_id": record.commandid})

    def _is_repeat(self, record: Record[Any]) -> bool:
        known = len(self._ends)
        if isinstance(end := record.data, TurnEnded):
            self._ends.add(hash((record.subject, end.turn, end.started_at)))
            return len(self._ends) == known
        return False


def as_text(cell: str) -> str:
    """Keeps a cell text, with a leading apostrophe. Escapes controls, but no tab or line end."""
    cell = safe(cell, keep="\t\r\n")
    guarded = _AFTER_SEPARATOR.sub(r"\1'", cell)
    return f"'{guarded}" if _NOT_TEXT.match(cell) or cell.startswith(("\t", "\r")) else guarded


def _line(columns: Iterable[str], fields: Mapping[str, Any]) -> bytes:
    return str(_WRITER.writerow(_cell(name, fields.get(name)) for name in columns)).encode()


def _cell(column: str, value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case None | int() | float():
            return as_number(value)
        case datetime():
            return when(value, "microseconds")
        case Failure():
            value = failure_text(value)
        case Mapping():
            value = encode(value).decode() if column == "usage" and value else labels_text(value)
        case tuple():
            value = _changes_text(value)
    return as_text(value)


def _changes_text(changes: Sequence[Difference]) -> str:
    return "; ".join(f"{change.field}: {' → '.join(sides(change))}" for change in changes)
