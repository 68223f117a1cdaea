"""Words who decided what: a loop's records, the fleet's log, and the causes of a setting."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from textwrap import indent

from ..events.definition import BoundDefinition
from ..events.diversion import Diversion
from ..events.errors import counted
from ..events.loop import Handle, Interrupted, hands_over
from ..events.override import Terms
from ..events.questions import LogLine
from ..events.spend_limit import SpendTerms
from ..events.turn import OfflineSetting, TurnReport
from ..projections import Cause, Decision, Explanation, Step
from ..projections.history import model_text
from .layout import Cell, Changes, Diff, Link, Reason, Said, Table, Term
from .spend_limits import amount
from .teams import backing
from .turns import outcome, served_by
from .values import mode_name, when

_OFFLINE = "no version: its loop began offline, so this setting is its definition's own"
_STALE = "yes: it began from a cached Handle, or outlived its lease"
_LONGEST = 200  # characters of instructions


def step(step: Step) -> Cell:
    """Says what one of a loop's records did, and who made it."""
    record = step.record
    how = " with a handover" * hands_over(record.data) + " with force" * record.force
    if isinstance(record.data, Interrupted):
        how = f" {counted(len(record.data.turns), 'turn')}{how}"
    what = Link("loop", record.subject, record.version, Term(record.action))
    return [what, f"{how} by {record.actor}{backing(record)}", Reason(record.reason)]


def log_line(line: LogLine) -> Cell:
    name = Link(line.kind, line.name)
    what: Cell = [Term(line.kind), " ", name, f" v{line.version} ", Term(line.type)]
    swept = f", on {counted(line.loops, 'loop')}" if line.loops else ""
    return [what, " by ", Link("actor", line.actor), backing(line), swept, Reason(line.reason)]


def log(lines: Iterable[LogLine]) -> Said:
    for line in lines:
        yield [line.time, "  ", log_line(line)]
        yield Changes(line.changes)
        yield Diff(indent(line.diff or "", "  "))


def value(handle: Handle, part: str, cause: Cause) -> str:
    """Returns one part of a loop's setting as text."""
    if part == "model":
        return model_text(handle)
    return mode_name(handle.mode) if part == "mode" else _shortened(cause.value)


def causes(cause: Cause) -> list[Cell]:
    """Returns a line for each decision behind one part of a setting."""
    if cause.diverted_by and (terms := cause.failover or cause.spend_limit) and cause.chosen_by:
        own: Cell = ["its own was set in ", _decision(cause.chosen_by)]
        return [*diversion(cause.diverted_by, cause.set_by, terms), own]
    lines: list[Cell] = [["set in ", _decision(cause.set_by)]]
    if override := cause.override:
        name, author = Link("override", override.name), f" by {override.author}{backing(override)}"
        lines.append(["under the override ", name, author, Reason(override.reason)])
    if cause.chosen_by:
        lines.append(["chosen in ", _decision(cause.chosen_by)])
    return lines


def diversion(by: Diversion, decision: Decision, terms: Terms | SpendTerms) -> list[Cell]:
    """Says which record of a failover or a limit takes turns off their loop's model, and why."""
    if isinstance(terms, SpendTerms):
        reached = f"by the spend limit {by.name}, of {amount(terms)}, which was reached"
        return [f"diverted from {by.instead_of} {reached}", ["set in its ", _decision(decision)]]
    share = "" if by.percent is None else f", for {by.percent:g}% of new runs,"
    what: Cell = [
        f"diverted from {by.instead_of}{share} by the failover ",
        Link("override", by.name),
    ]
    made: Cell = [
        f"in its version {by.version} at ",
        decision.time,
        f" by {decision.actor}{backing(decision)}",
    ]
    lines: list[Cell] = [what, [made, Reason(decision.reason)]]
    if terms.kept_until:
        lines.append([f"kept on {terms.set.model} by {terms.kept_by} until ", terms.kept_until])
    return lines


def explanation(explained: Explanation, run: Sequence[TurnReport], at: datetime | None) -> Said:
    """Explains a setting. `run` is a turn that ran on it, after the turns that led up to that."""
    handle, instant = explained.handle, f", as of {when(at, 'auto')}" if at else ""
    yield f"{handle.id} at version {handle.version}, on {handle.definition}{instant}"
    rows = _turn_rows(run) if run else []
    if run and run[-1].chose_model:
        ran_on = run[-1].runs_on(handle)
        instead = f"in place of the model and effort below, as {handle.definition} declares"
        rows.append(("fallback", f"{model_text(ran_on)} at effort {ran_on.effort}, {instead}"))
    for part, cause in explained.causes.items():
        rows.append((part, value(handle, part, cause)))
        rows += [("", ["  ", line]) for line in causes(cause)]
    yield Table((), rows)


def offline_turn(
    loop: str, setting: OfflineSetting, definition: BoundDefinition, run: Sequence[TurnReport]
) -> Said:
    mode = definition.mode(setting.mode)
    assert mode is not None
    yield f"{loop} offline, on {setting.definition}"
    parts = [
        ("mode", mode_name(setting.mode)),
        ("model", model_text(setting)),
        ("effort", setting.effort),
        ("tools", _shortened(mode.tools)),
        ("instructions", _shortened(definition.effective_system(setting.mode))),
    ]
    yield Table((), [*_turn_rows(run), *parts])


def _turn_rows(run: Sequence[TurnReport]) -> list[tuple[str, Cell]]:
    turn, *earlier = reversed(run)
    span = when(turn.started_at) + (f" to {when(turn.ended_at)}" if turn.ended_at else "")
    pinned, by = f"version {turn.version}, record {turn.record_hash}", turn.diverted_by
    return [
        ("turn", [f"{turn.turn} by {turn.actor}, {span}: ", outcome(turn)]),
        *(("continues", [f"{t.turn} on version {t.version}: ", outcome(t)]) for t in earlier),
        ("pinned", _OFFLINE if turn.setting else pinned),
        *([("diverted by", f"record {by.record}, {by.record_hash}")] if by else []),
        *([("stopped by", f"the spend limit {turn.stopped_by.limit}")] if turn.stopped_by else []),
        ("served by", served_by(turn) or "not reported"),
        ("effort sent", turn.sent_effort or "not reported"),
        ("stale", _STALE if turn.stale else "no"),
    ]


def _decision(decision: Decision) -> Cell:
    what: Cell = [f"version {decision.version} (", Term(decision.type.split(".")[2]), ") at "]
    return [what, decision.time, f" by {decision.actor}", Reason(decision.reason)]


def _shortened(value: str | tuple[str, ...]) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return (value or "none") if len(value) <= _LONGEST else f"{value[:_LONGEST]}…"
