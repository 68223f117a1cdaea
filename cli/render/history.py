"""Puts a loop's records, its turns and the causes of its setting into words."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ...events.definition import BoundDefinition
from ...events.loop import Interrupted, hands_over
from ...events.turn import TurnReport
from ...projections import Cause, Decision, Explanation, Step
from ...projections.history import model_text
from .models import failure_text
from .output import counted, print_differences, print_json, print_table, say, shown, table, when

NO_REQUEST = "no request"
_OFFLINE = "no version: its loop began offline, so this setting is its definition's own"


def print_step(step: Step) -> None:
    record = step.record
    # To the microsecond, so that `show --at` with this time gives this version.
    what = f"v{record.version}  {when(record.time, 'microseconds')}  {record.action}"
    if isinstance(record.data, Interrupted):
        what += f" {counted(len(record.data.turns), 'turn')}"
    what += " with a handover" * hands_over(record.data) + " with force" * record.force
    say(f"{what} by {record.actor}" + (f": {record.reason}" if record.reason else ""))
    print_differences(step.differences)


def _turn_rows(turn: TurnReport, run: Sequence[TurnReport]) -> list[tuple[str, str]]:
    ended = f" to {when(turn.ended_at)}" if turn.ended_at else ""
    why = "it began from a cached Handle, or outlived its lease"
    span = f"{when(turn.started_at)}{ended}: {outcome_text(turn)}"
    pinned = f"version {turn.version}, record {turn.record_hash}"
    return [
        ("turn", f"{turn.turn} by {turn.actor}, {span}"),
        *(
            ("continues", f"{t.turn} on version {t.version}: {outcome_text(t)}")
            for t in run[-2::-1]
        ),
        ("pinned", _OFFLINE if turn.setting else pinned),
        ("served by", _served(turn) or "not reported"),
        ("effort sent", turn.sent_effort or "not reported"),
        ("stale", f"yes: {why}" if turn.stale else "no"),
    ]


def outcome_text(turn: TurnReport) -> str:
    on = f" on {turn.model}" if turn.model else ""
    why = f" ({failure_text(turn.failure)}{on})" if turn.failure else ""
    return f"{turn.outcome or 'open'}{why}{', stale' if turn.stale else ''}"


def _served(turn: TurnReport) -> str | None:
    return NO_REQUEST if turn.no_request else ", ".join(turn.served_models) or turn.served_model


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
    explanation: Explanation,
    turn: TurnReport | None,
    run: Sequence[TurnReport],
    at: datetime | None,
) -> None:
    handle, instant = explanation.handle, f", as of {when(at, 'auto')}" if at else ""
    say(f"{handle.id} at version {handle.version}, on {handle.definition}{instant}")
    rows = _turn_rows(turn, run) if turn else []
    if turn and turn.fallback:
        ran_on = handle.on_fallback(turn.fallback)
        instead = f"in place of the model and effort below, as {handle.definition} declares"
        rows.append(("fallback", f"{model_text(ran_on)} at effort {ran_on.effort}, {instead}"))
    for part, cause in explanation.causes.items():
        value = model_text(handle) if part == "model" else _value_text(cause.value)
        rows += [(part, value), *(("", line) for line in _cause_lines(cause))]
    say(*table(rows))


def print_offline_turn(
    as_json: bool,
    loop: str,
    turn: TurnReport,
    definition: BoundDefinition,
    run: Sequence[TurnReport],
) -> None:
    if as_json:
        print_json({"ok": True, "handle": None, "turn": turn, "run": run, "causes": {}})
        return
    setting = turn.setting
    assert setting is not None
    mode = definition.mode(setting.mode)
    assert mode is not None
    say(f"{loop} offline, on {setting.definition}")
    parts = [
        ("mode", shown(setting.mode)),
        ("model", model_text(setting)),
        ("effort", setting.effort),
        ("tools", _value_text(mode.tools)),
        ("instructions", _value_text(definition.effective_system(setting.mode))),
    ]
    say(*table([*_turn_rows(turn, run), *parts]))


def print_turns(turns: list[TurnReport]) -> None:
    def row(turn: TurnReport) -> Sequence[object]:
        run = [f"continues {turn.continues}"] if turn.continues else []
        run += [f"on the fallback {turn.fallback}"] if turn.fallback else []
        said = outcome_text(turn), shown(_served(turn)), " ".join(run) or "-"
        return turn.turn, when(turn.started_at), turn.version or "offline", *said

    print_table(("TURN", "STARTED", "VERSION", "OUTCOME", "SERVED BY", "RUN"), map(row, turns))
