"""Words turns, and what they used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from ..events.errors import counted
from ..events.questions import FleetTurn, UsageRow
from ..events.turn import TurnReport
from .layout import Cell, Columns, Link, Said, State, Table, table
from .values import dollars, duration, failure_text, percent, seconds

_NO_REQUEST = "no request"


def outcome(turn: TurnReport) -> Cell:
    on = f" on {turn.model}" if turn.model else ""
    why = f" ({failure_text(turn.failure)}{on})" if turn.failure else ""
    why = f" (the spend limit {turn.stopped_by.limit})" if turn.stopped_by else why
    return [State(turn.outcome or "open"), why, ", stale" * turn.stale]


def served_by(turn: TurnReport) -> str | None:
    return _NO_REQUEST if turn.no_request else ", ".join(turn.served_models) or turn.served_model


def place_in_run(turn: TurnReport) -> str | None:
    words = [f"continues {turn.continues}"] if turn.continues else []
    words += [f"on the fallback {turn.fallback}"] if turn.chose_model else []
    if by := turn.diverted_by:
        cause = f"the spend limit {by.name}" if by.kind == "spend_limit" else by.name
        words.append(f"diverted to {by.model} by {cause}")
    return " ".join(words) or None


def scores_text(scores: Mapping[str, float]) -> str | None:
    return (
        " ".join(f"{name}={round(value, 4):.10g}" for name, value in sorted(scores.items())) or None
    )


def _version(turn: FleetTurn) -> Cell:
    return Link("loop", turn.loop, turn.version, str(turn.version)) if turn.version else "offline"


def _length(turn: TurnReport) -> Cell:
    return seconds((turn.ended_at - turn.started_at).total_seconds()) if turn.ended_at else None


def _cost(cost: float | None, estimated: int, unpriced: int, unit: str) -> str:
    about = "about " * bool(estimated and cost is not None)
    rest = f" and {counted(unpriced, unit)} unpriced" * bool(unpriced and cost is not None)
    return about + dollars(cost) + rest


def cost_of(turns: Sequence[TurnReport]) -> str | None:
    """Returns what some turns have cost together, or None if none has used a model."""
    costs = [turn.cost for turn in turns if turn.cost is not None]
    if not (costs or any(turn.unpriced or turn.usage for turn in turns)):
        return None
    estimated, unpriced = sum(t.estimated for t in turns), sum(t.unpriced for t in turns)
    return _cost(sum(costs) if costs else None, estimated, unpriced, "request")


def _if_any(words: Callable[[float], str], value: float | None) -> str | None:
    return None if value is None else words(value)


LOOP_TURNS: Columns[TurnReport] = {
    "Turn": lambda turn: turn.turn,
    "Started": lambda turn: turn.started_at,
    "Version": lambda turn: str(turn.version or "offline"),
    "Outcome": outcome,
    "Served by": served_by,
    "Cost": lambda turn: cost_of([turn]),
    "Scores": lambda turn: scores_text(turn.scores),
    "Run": place_in_run,
}
_FLEET_TURNS: Columns[FleetTurn] = {
    "Loop": lambda turn: Link("loop", turn.loop),
    "Turn": lambda turn: turn.turn,
    "Started": lambda turn: turn.started_at,
    "Version": _version,
    "Model": lambda turn: _NO_REQUEST if turn.no_request else turn.model,
    "Outcome": outcome,
    "Length": _length,
    "Cost": lambda turn: cost_of([turn]),
    "Scores": lambda turn: scores_text(turn.scores),
    "Run": place_in_run,
    "Labels": lambda turn: turn.labels,
}
_USAGE: Columns[UsageRow] = {
    "Turns": lambda row: row.turns,
    "Failed": lambda row: row.failures,
    "Latency": lambda row: seconds(row.seconds) if row.turns else None,
    "p50": lambda row: _if_any(seconds, row.p50_seconds),
    "p95": lambda row: _if_any(seconds, row.p95_seconds),
    "p99": lambda row: _if_any(seconds, row.p99_seconds),
    "Input": lambda row: row.input_tokens,
    "Cached": lambda row: row.cached_input_tokens,
    "Output": lambda row: row.output_tokens,
    "Scores": lambda row: scores_text(row.scores),
    "Per turn": lambda row: _if_any(dollars, row.cost_per_turn),
    "Cost": lambda row: _cost(row.cost, row.estimated, row.unpriced, "turn"),
}


def fleet_turns(turns: Iterable[FleetTurn]) -> Said:
    yield table(_FLEET_TURNS, turns)


def still_open(turns: Sequence[TurnReport], now: datetime) -> Said:
    columns: Columns[TurnReport] = {
        "Turn": lambda turn: turn.turn,
        "Open for": lambda turn: duration((now - turn.started_at).total_seconds()),
        **{name: LOOP_TURNS[name] for name in ("Started", "Version", "Cost")},
        "Host": lambda turn: turn.host,
    }
    yield from [table(columns, turns)] if turns else ()


def performance(rows: Iterable[UsageRow]) -> Table:
    """Words usage by model, for those who watch over the models."""
    columns: Columns[UsageRow] = {
        "Model": lambda row: Link("model", name) if (name := row.group["model"]) else "no model",
        **{name: _USAGE[name] for name in ("Turns", "Failed")},
        "Error rate": lambda row: percent(row.failures / row.turns) if row.turns else None,
        **{name: _USAGE[name] for name in ("p50", "p95", "p99", "Scores", "Per turn", "Cost")},
    }
    return table(columns, rows)


def totals(rows: Sequence[UsageRow]) -> list[tuple[str, str, str]]:
    """Returns a name, a figure and a remark for the cost, the turns and the tokens of all rows."""

    def total(field: str) -> float:
        return sum(getattr(row, field) or 0 for row in rows)

    is_known = any(row.cost is not None for row in rows)
    cost = _cost(total("cost") if is_known else None, int(total("estimated")), 0, "turn")
    unpriced = "besides turns that have no price" * bool(is_known and total("unpriced"))
    read, written = total("input_tokens"), total("output_tokens")
    return [
        ("Spent", cost, unpriced),
        ("Turns", f"{total('turns'):,}", f"{total('failures'):,} failed"),
        ("Tokens", f"{read + written:,}", f"{written:,} of them output"),
    ]


def spending(
    by: str, rows: Iterable[UsageRow], total: float, limit: Callable[[str], Cell]
) -> Table:
    """Words usage by one group, for those who pay. `limit` tells of the limits on a group."""
    kind = by.removeprefix("label:")

    def name(row: UsageRow) -> Cell:
        if (value := row.group[by]) is None:
            return f"no {kind}"
        return {kind: value} if kind != by else value if by == "team" else Link(by, value)

    columns: Columns[UsageRow] = {
        f"Label {kind}" if kind != by else by: name,
        "Cost": _USAGE["Cost"],
        "Share": lambda row: percent(min(row.cost / total, 1), 0) if row.cost and total else None,
        **{name: _USAGE[name] for name in ("Turns", "Per turn", "Input", "Output")},
        "Limit": lambda row: (value := row.group[by]) and limit(value),
    }
    return table(columns, rows)


def usage(groups: Sequence[str], rows: Iterable[UsageRow]) -> Said:
    def cells(row: UsageRow) -> list[Cell]:
        names = [name and Link(group, name) for group, name in row.group.items()]
        return [*names, *(cell(row) for cell in _USAGE.values())]

    yield Table([*groups, *_USAGE], [*map(cells, rows)])
