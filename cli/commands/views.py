"""The commands that only look."""

from collections import Counter
from typing import Annotated

import typer
from msgspec.structs import asdict, replace

from ...client import Handle, Steer
from ...events.queries import ListTurns
from ...events.replies import HandleReply, TurnsPage
from ...events.subjects import check_name
from ...events.value import now
from ...projections.history import flattened
from .. import arguments
from ..arguments import moment_of
from ..invocation import Invocation, show_warnings
from ..render.loops import print_entry, print_loop
from ..render.output import print_json, say, table, when


async def show(
    cli: Invocation,
    loop: arguments.Loop,
    at: arguments.At = None,
) -> None:
    """Show what a loop should run on, and what its open turns do run on."""
    query = moment_of(at)
    if (moment := query.at_time) and not cli.json:
        here = moment.astimezone().isoformat(" ", "seconds")
        ahead = ", which is still to come; so far" if moment > now() else ""
        say(f"At {when(moment, 'auto')} ({here} here){ahead}:")
    async with cli.connect() as steer:
        reply, running, lapsed = (
            await steer.query(query, HandleReply, loop),
            None,
            tuple[str, ...](),
        )
        if at is None:
            running = await _running(steer, loop)
            lapsed = (await steer.query(ListTurns(open=True, limit=1), TurnsPage, loop)).lapsed
    if not cli.json:
        print_loop(reply.handle, running, reply.resting, lapsed)
    elif running is None:
        print_json({"ok": True, "handle": reply.handle, "at": query.at_time})
    else:
        turns = [{"turns": count, "handle": pinned} for count, pinned in running]
        state = {"running": turns, "lapsed": lapsed, "resting": reply.resting}
        print_json({"ok": True, "handle": reply.handle} | state)


async def watch(
    cli: Invocation,
    loop: Annotated[str | None, typer.Argument(help="Only this loop.")] = None,
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSITION", help="Replay from here; 0 is the start."),
    ] = None,
    journal_id: Annotated[
        str | None, typer.Option(help="Refuse if the position is from another journal.")
    ] = None,
) -> None:
    """Print records as they are journalled, once and in order, through any outage."""
    only = None if loop is None else f"loop.{check_name(loop)}"
    show_warnings()
    async with cli.connect() as steer:
        async for entry in steer.watch(after=after, journal_id=journal_id):
            if only in (None, entry.aggregate):
                print_entry(cli.json, entry)


async def resolve(
    cli: Invocation,
    catalog: Annotated[str, typer.Argument(show_default=False)],
    agent: Annotated[str, typer.Argument(help="The agent type.", show_default=False)],
    harness: arguments.Harness = None,
    source: arguments.Source = None,
    model: arguments.Alias = None,
    effort: arguments.Effort = None,
    target_alias: Annotated[
        str | None, typer.Option(help="Resolve backwards from this, as in fast@high.")
    ] = None,
) -> None:
    """Show the runtime that a catalog gives an agent."""
    async with cli.connect() as steer:
        choice = {"harness": harness, "source": source}
        if target_alias is None:
            runtime = await steer.resolve(catalog, agent, **choice, alias=model, effort=effort)
        else:
            effort = effort or target_alias.partition("@")[2] or "none"
            runtime = await steer.resolve_target(
                catalog, agent, **choice, effort=effort, target_alias=target_alias
            )
    if cli.json:
        print_json({"ok": True, "runtime": runtime})
    else:
        say(*table((field, text.strip('"')) for field, text in flattened(runtime)))


async def _running(steer: Steer, loop: str) -> list[tuple[int, Handle]]:
    turns = [turn async for turn in steer.turns(loop, open=True)]
    pinned = {v: await steer.handle(loop, at_version=v or 1) for v in {t.version for t in turns}}
    running = Counter(
        replace(pinned[0], version=0, **asdict(turn.setting))
        if turn.setting
        else pinned[turn.version].on_fallback(turn.fallback)
        for turn in sorted(turns, key=lambda turn: turn.version)
    )
    return [(count, handle) for handle, count in running.items()]
