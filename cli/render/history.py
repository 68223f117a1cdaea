"""Puts a loop's records, its turns and the causes of its setting into words."""

from datetime import datetime
from typing import Any

from ...events.loop import Interrupted
from ...events.turn import TurnReport
from ...projections import Cause, Decision, Explanation, Step
from ...projections.history import model_text
from .output import counted, print_differences, print_table, say, shown, table, when


def print_steps(steps: list[Step]) -> None:
    for record, _, differences in steps:
        # To the microsecond, so that `show --at` with this time gives this version.
        what = f"v{record.version}  {when(record.time, 'microseconds')}  {record.action}"
        if isinstance(record.data, Interrupted):
            what += f" {counted(len(record.data.turns), 'turn')}"
        what += " with force" * record.force
        say(f"{what} by {record.actor}" + (f": {record.reason}" if record.reason else ""))
        print_differences(differences)


def _turn_rows(turn: TurnReport) -> list[tuple[str, str]]:
    ended = f" to {when(turn.ended_at)}" if turn.ended_at else ""
    why = "it began from a cached Handle, or outlived its lease"
    span = f"{when(turn.started_at)}{ended}: {turn.outcome or 'open'}"
    return [
        ("turn", f"{turn.turn} by {turn.actor}, {span}"),
        ("pinned", f"version {turn.version}, record {turn.record_hash}"),
        ("served by", turn.served_model or "not reported"),
        ("effort sent", turn.sent_effort or "not reported"),
        ("stale", f"yes: {why}" if turn.stale else "no"),
    ]


def _outcome_text(turn: TurnReport) -> str:
    return f"{turn.outcome or 'open'}{', stale' if turn.stale else ''}"


def _value_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return shown(value if len(value) <= 200 else f"{value[:200]}… (all of it with --json)")


def _cause_lines(cause: Cause) -> list[str]:
    lines = [f"  set in {_decision_text(cause.set_by)}"]
    if override := cause.override:
        why = f": {override.reason}" if override.reason else ""
        lines.append(f"  under the override {override.name} by {override.author}{why}")
    if cause.chosen_by:
        lines.append(f"  chosen in {_decision_text(cause.chosen_by)}")
    return lines


def _decision_text(decision: Decision) -> str:
    what = f"version {decision.version} ({decision.type.split('.')[2]})"
    why = f": {decision.reason}" if decision.reason else ""
    return f"{what} by {decision.actor} at {when(decision.time)}{why}"


def print_explanation(
    explanation: Explanation, turn: TurnReport | None, at: datetime | None
) -> None:
    handle, instant = explanation.handle, f", as of {when(at, 'auto')}" if at else ""
    say(f"{handle.id} at version {handle.version}, on {handle.definition}{instant}")
    rows = _turn_rows(turn) if turn else []
    for part, cause in explanation.causes.items():
        value = model_text(handle) if part == "model" else _value_text(cause.value)
        rows += [(part, value), *(("", line) for line in _cause_lines(cause))]
    say(*table(rows))


def print_turns(turns: list[TurnReport]) -> None:
    rows = (
        (t.turn, when(t.started_at), t.version, _outcome_text(t), shown(t.served_model))
        for t in turns
    )
    print_table(("TURN", "STARTED", "VERSION", "OUTCOME", "SERVED BY"), rows)
