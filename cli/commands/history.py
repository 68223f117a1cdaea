"""The commands that say who decided what."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, cast

import msgspec
import typer

from ...client import Steer
from ...events.errors import ChangeError, listed, quoted
from ...events.record import TYPES
from ...events.replies import HandleReply
from ...events.turn import TurnReport
from ...projections import History
from ...wording import history as wording
from ...wording.layout import Changes
from ...wording.spend_limits import over_a_loop
from ...wording.values import when
from ..arguments import At, Loop, Since, Until, instant_of, moment_of
from ..exported import Exported
from ..invocation import Invocation, WrongUsage
from ..terminal import warn

_RUN_SHOWN = 100  # turns
_ACTIONS = [name.split(".")[2] for name in TYPES.values() if name.startswith("loopsteer.loop.")]


async def history(
    cli: Invocation,
    loop: Loop,
    by: Annotated[
        list[str] | None, typer.Option(metavar="ACTOR", help="Only this actor's records.")
    ] = None,
    type: Annotated[list[str] | None, "Only this type, as in mode_changed."] = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Show what each of a loop's records changed, by whom and why."""
    actions = {_action(name) for name in type or ()} or {*_ACTIONS}
    earliest, latest = (None if text is None else instant_of(text) for text in (since, until))
    filters = [f"{word} {when(at)}" for word, at in (("since", earliest), ("until", latest)) if at]
    filters += [f"by {' or '.join(by)}"] if by else []
    if filters:
        cli.say(f"Records {' '.join(filters)}:")
    records, fold, actors = [], History(), set()
    async with cli.connect() as steer:
        async for record in steer.history(loop):
            step = fold.add(record)
            actors.add(record.actor)
            in_time = (earliest or record.time) <= record.time <= (latest or record.time)
            if in_time and record.action in actions and (not by or record.actor in by):
                records.append(msgspec.to_builtins(record) | {"changes": step.differences})
                # To the microsecond, so that `show --at` with this time gives this version.
                place = f"v{record.version}  {when(record.time, 'microseconds')}  "
                cli.say([place, wording.step(step)], Changes(step.differences))
    for actor in sorted({*(by or ())} - actors):
        warn(f"no record of {loop} is by {quoted(actor)}; they are by {listed(sorted(actors))}")
    cli.answer({"records": records, "since": earliest, "until": latest})


async def explain(
    cli: Invocation,
    loop: Loop,
    turn: Annotated[
        str | None, typer.Option(metavar="ID", help="What this turn ran under.")
    ] = None,
    at: At = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Explain --turn offline, from this export.")
    ] = None,
    turns: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --export: what `export --turns` wrote."),
    ] = None,
) -> None:
    """Show each part of a loop's setting, and the record that set it."""
    query = moment_of(at)
    if (export or turns) and not (export and turns and turn):
        raise WrongUsage("to explain a turn offline, give --turn, --export and --turns")
    offline = nullcontext(Exported(loop, export, turns)) if export and turns else None
    async with offline or cli.connect() as steer:
        report = None
        if turn is not None:
            report = await anext(steer.turns(loop, turn=turn), None)
            if report is None:
                message = f"{loop} has no turn {quoted(turn)}; `loopsteer turns {loop}` lists them"
                raise ChangeError("unknown_turn", message, field="turn")
        run = await _run_of(steer, loop, report) if report else []
        fields: dict[str, object] = {"handle": None, "turn": report, "run": run, "causes": {}}
        if report and report.setting:
            definition = report.setting.definition
            bound = (await steer.definition(definition.name, definition.revision)).definition
            cli.answer(fields, *wording.offline_turn(loop, report.setting, bound, run))
            return
        then = report or (await cast(Steer, steer).query(query, HandleReply, loop)).handle
        explanation = await steer.explain(
            loop, at_version=then.version, diverted_by=then.diverted_by
        )
        is_now = isinstance(steer, Steer) and not (turn or at)
        limits = [it async for it in cast(Steer, steer).spend_limits(loop=loop)] if is_now else []
    fields |= {"handle": explanation.handle, "causes": explanation.causes, "spend_limits": limits}
    cli.answer(fields, *wording.explanation(explanation, run, query.at_time), *over_a_loop(limits))


async def _run_of(steer: Steer | Exported, loop: str, turn: TurnReport) -> list[TurnReport]:
    """Returns the earlier turns of a turn's run, oldest first, and then the turn itself."""
    run = {turn.turn: turn}
    while turn.continues and turn.continues not in run and len(run) < _RUN_SHOWN:
        if (earlier := await anext(steer.turns(loop, turn=turn.continues), None)) is None:
            break
        run[earlier.turn] = turn = earlier
    return [*reversed(run.values())]


def _action(name: str) -> str:
    action = name.removeprefix("loopsteer.loop.").removesuffix(".v1")
    if action not in _ACTIONS:
        raise WrongUsage(f"{quoted(name)} is no type of record; the types are {listed(_ACTIONS)}")
    return action
