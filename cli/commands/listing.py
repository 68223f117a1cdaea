"""`ls`: the fleet at a glance."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Annotated

import typer
from msgspec.structs import replace

from ...client import Steer, Unavailable
from ...events.queries import ListLoops, LoopStatus
from ...events.replies import LoopsPage
from ...wording.loops import listing as table_of
from ..arguments import BaseMode, OfDefinition, Selector, mode_of, selector_of
from ..invocation import FAILED, Invocation, show_warnings
from ..terminal import clear_screen, print_json, warn


async def ls(
    cli: Invocation,
    label: Selector = None,
    definition: OfDefinition = None,
    mode: Annotated[str | None, typer.Option(help="Only loops in this mode.")] = None,
    base_mode: BaseMode = False,
    model: Annotated[
        str | None, typer.Option(help="Only loops on this alias or model name.")
    ] = None,
    status: Annotated[
        LoopStatus | None,
        typer.Option(help="Only these. Default: live, which neither rest nor have stopped."),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list current.")] = False,
) -> None:
    """List loops: what each should run on, and whether its open turns do."""
    query = ListLoops(
        selector=selector_of(label),
        definition=definition,
        mode=mode_of(mode, base_mode),
        model=model,
        status=status or (None if cli.json else "live"),
    )
    async with cli.connect() as steer:
        listing = await _listing(steer, query)
        _print(cli, listing, redraw=watch)
        for warning in listing.warnings:
            warn(warning)
        if watch:
            await _keep_current(cli, steer, query, listing)
    if listing.corrupt:
        raise typer.Exit(FAILED)


def _print(cli: Invocation, listing: LoopsPage, redraw: bool) -> None:
    if cli.json:
        print_json(replace(listing, ok=not listing.corrupt))
    else:
        if redraw:
            clear_screen()
        cli.say(table_of(listing))
    for loop in listing.corrupt:
        warn(f"{loop.message} [{loop.kind}]")


async def _listing(steer: Steer, query: ListLoops) -> LoopsPage:
    pages = [page async for page in steer.loop_pages(query)]
    return LoopsPage(
        handles=tuple(handle for page in pages for handle in page.handles),
        open_turns={loop: turns for page in pages for loop, turns in page.open_turns.items()},
        resting=tuple(loop for page in pages for loop in page.resting),
        corrupt=tuple(loop for page in pages for loop in page.corrupt),
        warnings=pages[0].warnings,
        next=None,
    )


async def _keep_current(cli: Invocation, steer: Steer, query: ListLoops, shown: LoopsPage) -> None:
    show_warnings()
    while True:
        began = monotonic()
        with suppress(Unavailable):
            if (latest := await _listing(steer, query)) != shown:
                _print(cli, shown := latest, redraw=True)
        # A large fleet is asked less often.
        await asyncio.sleep(0.5 + min(4 * (monotonic() - began), 1.5))
