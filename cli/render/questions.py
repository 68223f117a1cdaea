"""Puts the fleet's log, its turns and their usage into words, and into CSV."""

from collections.abc import Sequence

from ...events.questions import FleetTurn, LogLine, UsageRow
from ...events.record import encode
from ...projections.history import labels_text
from ...projections.numbers import as_number
from .history import NO_REQUEST, outcome_text
from .models import failure_text
from .output import (
    arrow,
    counted,
    dollars,
    print_differences,
    print_table,
    say,
    say_text,
    shown,
    when,
)
from .spreadsheet import as_text

LOG_COLUMNS = (
    "position",
    "time",
    "kind",
    "name",
    "version",
    "type",
    "actor",
    "reason",
    "labels",
    "loops",
    "changes",
    "diff",
)
TURN_COLUMNS = (
    *(
        "loop",
        "turn",
        "started_at",
        "ended_at",
        "version",
        "actor",
        "labels",
        "model",
        "served_model",
    ),
    *("outcome", "failure", "stale", "continues", "fallback", "usage", "cost"),
)
USAGE_COLUMNS = UsageRow.__struct_fields__[1:]


def log_row(line: LogLine) -> Sequence[object]:
    changes = "; ".join(f"{change.field}: {arrow(change)}" for change in line.changes)
    said = line.type, line.actor, line.reason or "", labels_text(line.labels)
    return (
        *(
            line.position,
            when(line.time, "microseconds"),
            line.kind,
            as_text(line.name),
            line.version,
        ),
        *(*map(as_text, said), line.loops, as_text(changes), as_text(line.diff or "")),
    )


def turn_row(turn: FleetTurn) -> Sequence[object]:
    times = (when(at, "microseconds") if at else "" for at in (turn.started_at, turn.ended_at))
    texts = (
        *(
            turn.actor,
            labels_text(turn.labels),
            turn.model,
            turn.served_model,
            turn.outcome or "open",
        ),
        *(turn.failure and failure_text(turn.failure), "yes" if turn.stale else "no"),
        *(turn.continues, turn.fallback, turn.usage and encode(turn.usage).decode()),
    )
    cells = (as_text(text) if isinstance(text, str) else "" for text in texts)
    return (
        as_text(turn.loop),
        as_text(turn.turn),
        *times,
        turn.version,
        *cells,
        as_number(turn.cost),
    )


def usage_row(row: UsageRow) -> Sequence[object]:
    groups = (as_text(value or "") for value in row.group.values())
    return *groups, *(as_number(getattr(row, column)) for column in USAGE_COLUMNS)


def print_log(lines: Sequence[LogLine]) -> None:
    for line in lines:
        swept = f", on {counted(line.loops, 'loop')}" if line.loops else ""
        what = f"{line.kind} {line.name} v{line.version} {line.type} by {line.actor}{swept}"
        say(f"{when(line.time)}  {what}" + (f": {line.reason}" if line.reason else ""))
        print_differences(line.changes)
        say_text(line.diff or "", "  ")


def print_fleet_turns(turns: Sequence[FleetTurn]) -> None:
    def row(turn: FleetTurn) -> Sequence[object]:
        cost = dollars(turn.cost) if turn.cost is not None or turn.usage else "-"
        model = NO_REQUEST if turn.no_request else shown(turn.model)
        said = model, outcome_text(turn), cost, labels_text(turn.labels) or "-"
        return turn.loop, turn.turn, when(turn.started_at), turn.version or "offline", *said

    header = "LOOP", "TURN", "STARTED", "VERSION", "MODEL", "OUTCOME", "COST", "LABELS"
    print_table(header, map(row, turns))


def print_usage(by: Sequence[str], rows: Sequence[UsageRow]) -> None:
    def row(used: UsageRow) -> Sequence[object]:
        tokens = used.input_tokens, used.cached_input_tokens, used.output_tokens
        rest = (
            f" and {counted(used.unpriced, 'turn')} unpriced"
            if used.unpriced and used.cost is not None
            else ""
        )
        counts = f"{used.turns:,}", f"{used.failures:,}", f"{used.seconds:.2f} s"
        return (
            *map(shown, used.group.values()),
            *counts,
            *(f"{n:,}" for n in tokens),
            dollars(used.cost) + rest,
        )

    header = "TURNS", "FAILED", "LATENCY", "INPUT", "CACHED", "OUTPUT", "COST"
    print_table((*(group.upper() for group in dict.fromkeys(by)), *header), map(row, rows))
