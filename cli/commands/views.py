"""The commands that only look."""

import json
from functools import partial
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client import ChangeError, Entry, Steer
from ...client.inspecting import open_turns
from ...events.queries import ListLoops, LoopStatus
from ...events.replies import HandleReply, LoopsPage
from ...events.subjects import check_name
from ...events.value import now
from ...projections.history import flattened
from ...wording import loops as wording
from ...wording.history import diversion
from ...wording.layout import Paragraph, Table
from ...wording.values import when
from .. import arguments
from ..arguments import moment_of, selector_of
from ..invocation import FAILED, Invocation, show_warnings
from ..terminal import print_json, say, warn, warn_of


async def show(cli: Invocation, loop: arguments.Loop, at: arguments.At = None) -> None:
    """Show what a loop should run on, and what its open turns do run on."""
    query = moment_of(at)
    if moment := query.at_time:
        here = moment.astimezone().isoformat(" ", "seconds")
        ahead = ", which is still to come; so far" if moment > now() else ""
        cli.say(f"At {when(moment, 'auto')} ({here} here){ahead}:")
    async with cli.connect() as steer:
        reply = await steer.query(query, HandleReply, loop)
        details: list[Paragraph] = [wording.details(reply.handle)]
        if by := reply.handle.diverted_by:
            first, *more = diversion(by, *await steer.diversion(by))
            details += [["It is ", first], *(["  ", line] for line in more)]
        if at is not None:
            cli.answer({"handle": reply.handle, "at": query.at_time}, *details)
            return
        running, lapsed = await open_turns(steer, loop)
    turns = [{"turns": count, "handle": pinned} for pinned, count in running.items()]
    cli.answer(
        {"handle": reply.handle, "running": turns, "lapsed": lapsed, "resting": reply.resting},
        *details,
        *wording.activity(reply.handle, running, lapsed, reply.resting),
    )


async def ls(
    cli: Invocation,
    label: arguments.Selector = None,
    definition: arguments.OfDefinition = None,
    mode: Annotated[str | None, "Only loops in this mode."] = None,
    base_mode: arguments.BaseMode = False,
    model: Annotated[str | None, "Only loops on this alias or model name."] = None,
    status: Annotated[
        LoopStatus | None, "Only these. Default: live, which neither rest nor have stopped."
    ] = None,
    watch: Annotated[bool, "Keep the list current."] = False,
) -> None:
    """List loops: what each should run on, and whether its open turns do."""
    query = ListLoops(
        selector=selector_of(label),
        definition=definition,
        mode="" if base_mode else mode,
        model=model,
        status=status or (None if cli.json else "live"),
    )
    async with cli.connect() as steer:
        fetch = partial(_listing, steer, query)
        listing = await cli.show_current(fetch, partial(_print_listing, cli), watch)
    if listing.corrupt:
        raise typer.Exit(FAILED)


async def watch(
    cli: Invocation,
    loop: Annotated[str | None, typer.Argument(help="Only this loop.")] = None,
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSITION", help="Replay from here; 0 is the start."),
    ] = None,
    journal_id: Annotated[str | None, "Refuse if the position is from another journal."] = None,
) -> None:
    """Print records as they are journalled, once and in order, through any outage."""
    only = None if loop is None else f"loop.{check_name(loop)}"
    show_warnings()
    async with cli.connect() as steer:
        async for entry in steer.watch(after=after, journal_id=journal_id):
            if only in (None, entry.aggregate):
                _print_entry(cli.json, entry)


async def resolve(
    cli: Invocation,
    catalog: Annotated[str, typer.Argument(show_default=False)],
    agent: Annotated[str, "The agent type."],
    harness: arguments.Harness = None,
    source: arguments.Source = None,
    model: arguments.Alias = None,
    effort: arguments.Effort = None,
    target_alias: Annotated[str | None, "Resolve backwards from this, as in fast@high."] = None,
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
    rows = [(field, text.strip('"')) for field, text in flattened(runtime)]
    cli.answer({"runtime": runtime}, Table((), rows))


def _print_listing(cli: Invocation, listing: LoopsPage) -> None:
    cli.answer(asdict(listing) | {"ok": not listing.corrupt}, wording.listing(listing))
    for loop in listing.corrupt:
        warn_of(loop)
    for warning in listing.warnings:
        warn(warning)


async def _listing(steer: Steer, query: ListLoops) -> LoopsPage:
    pages = [page async for page in steer.pages(query, LoopsPage)]
    return LoopsPage(
        handles=tuple(handle for page in pages for handle in page.handles),
        open_turns={loop: turns for page in pages for loop, turns in page.open_turns.items()},
        resting=tuple(loop for page in pages for loop in page.resting),
        corrupt=tuple(loop for page in pages for loop in page.corrupt),
        warnings=pages[0].warnings,
        next=None,
    )


def _print_entry(as_json: bool, entry: Entry) -> None:
    place = {"position": entry.position, "journal_id": entry.journal_id}
    try:
        line = wording.record_line(entry.position, entry.record)
    except ChangeError as error:
        if as_json:
            print_json({**place, "corrupt": entry.stored})
        warn_of(error)
    else:
        if as_json:
            print_json({**place, "record": json.loads(entry.stored)})
        else:
            say(line)
