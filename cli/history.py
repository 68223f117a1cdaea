"""The commands that say who decided what."""

from typing import Annotated, Any

import msgspec
import typer

from ..events.errors import ChangeError, listed, quoted
from ..events.loop import Interrupted
from ..events.record import TYPES
from ..events.replies import HandleReply
from ..events.turn import TurnReport
from ..projections import Cause, Decision, History, Step
from ..projections.history import model_text
from .arguments import At, Loop, instant_of, moment_of
from .invocation import Invocation, wrong_usage
from .output import counted, print_differences, print_json, print_table, say, shown, table, when

_ACTIONS = [name.split(".")[2] for name in TYPES.values() if name.startswith("loopsteer.loop.")]


async def history(
    cli: Invocation,
    loop: Loop,
    by: Annotated[
        list[str] | None, typer.Option(metavar="ACTOR", help="Only this actor's records.")
    ] = None,
    type: Annotated[
        list[str] | None, typer.Option(help="Only this type, as in mode_changed.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="As in 2h, or 2026-12-31.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this instant.")] = None,
) -> None:
    """Show what each of a loop's records changed, by whom and why."""
    actions = {_action(name) for name in type or ()} or {*_ACTIONS}
    earliest, latest = (None if text is None else instant_of(text) for text in (since, until))
    steps, fold = [], History()
    try:
        async with cli.connect() as steer:
            async for record in steer.history(loop):
                step = fold.add(record)
                in_time = (earliest or record.time) <= record.time <= (latest or record.time)
                if in_time and record.action in actions and (not by or record.actor in by):
                    steps.append(step)
    except ChangeError:
        if steps and not cli.json:
            _print_steps(steps)  # all that came before a corrupt record
        raise
    if cli.json:
        records = [
            msgspec.to_builtins(step.record) | {"changes": step.differences} for step in steps
        ]
        print_json({"ok": True, "records": records, "since": earliest, "until": latest})
        return
    filters = [f"{word} {when(at)}" for word, at in (("since", earliest), ("until", latest)) if at]
    filters += [f"by {' or '.join(by)}"] if by else []
    if filters:
        say(f"Records {' '.join(filters)}:")
    _print_steps(steps)


async def explain(
    cli: Invocation,
    loop: Loop,
    turn: Annotated[
        str | None, typer.Option(metavar="ID", help="What this turn ran under.")
    ] = None,
    at: At = None,
) -> None:
    """Show each part of a loop's setting, and the record that set it."""
    if turn is not None and at is not None:
        raise wrong_usage("give --turn or --at, not both")
    query = moment_of(at)
    async with cli.connect() as steer:
        report = None
        if turn is not None:
            report = await anext(steer.turns(loop, turn=turn), None)
            if report is None:
                message = f"{loop} has no turn {quoted(turn)}; `loopsteer turns {loop}` lists them"
                raise ChangeError("unknown_turn", message, field="turn")
        then = report or (await steer.query(query, HandleReply, loop)).handle
        explanation = await steer.explain(loop, at_version=then.version)
    handle = explanation.handle
    if cli.json:
        print_json({"ok": True, "handle": handle, "turn": report, "causes": explanation.causes})
        return
    instant = f", as of {when(query.at_time, 'auto')}" if query.at_time else ""
    say(f"{loop} at version {handle.version}, on {handle.definition}{instant}")
    rows = _turn_rows(report) if report else []
    for part, cause in explanation.causes.items():
        value = model_text(handle) if part == "model" else _value_text(cause.value)
        rows += [(part, value), *(("", line) for line in _cause_lines(cause))]
    say(*table(rows))


async def turns(
    cli: Invocation,
    loop: Loop,
    open: Annotated[bool, typer.Option("--open", help="Only those that are running.")] = False,
) -> None:
    """List a loop's turns, and the version that each pinned."""
    async with cli.connect() as steer:
        reports = [report async for report in steer.turns(loop, open=open or None)]
    reports.sort(key=lambda report: report.started_at)  # stale turns are recorded late
    if cli.json:
        print_json({"ok": True, "turns": reports})
        return
    print_table(
        ("TURN", "STARTED", "VERSION", "OUTCOME", "SERVED BY"),
        (
            (r.turn, when(r.started_at), r.version, _outcome_text(r), shown(r.served_model))
            for r in reports
        ),
    )


def _action(name: str) -> str:
    action = name.removeprefix("loopsteer.loop.").removesuffix(".v1")
    if action not in _ACTIONS:
        raise wrong_usage(f"{quoted(name)} is no type of record; the types are {listed(_ACTIONS)}")
    return action


def _print_steps(steps: list[Step]) -> None:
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
    return [
        (
            "turn",
            (
                f"{turn.turn} by {turn.actor}, {when(turn.started_at)}{ended}: "
                f"{turn.outcome or 'open'}"
            ),
        ),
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
