"""`ls`: the fleet at a glance."""

from functools import partial
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client import Steer
from ...events.queries import ListLoops, LoopStatus
from ...events.replies import LoopsPage
from ...wording.loops import listing as table_of
from ..arguments import BaseMode, OfDefinition, Selector, mode_of, selector_of
from ..invocation import FAILED, Invocation
from ..terminal import warn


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
        _print(cli, listing)
        for warning in listing.warnings:
            warn(warning)
        if watch:
            await cli.keep_current(listing, partial(_listing, steer, query), partial(_print, cli))
    if listing.corrupt:
        raise typer.Exit(FAILED)


def _print(cli: Invocation, listing: LoopsPage) -> None:
    cli.answer(asdict(listing) | {"ok": not listing.corrupt}, table_of(listing))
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
