"""`ls`: the fleet at a glance."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Annotated

import typer
from msgspec.structs import replace

from ..client import Handle, Steer, Unavailable
from ..events.queries import ListLoops
from ..events.replies import LoopsPage, OpenTurns
from ..projections.history import labels_text, model_text
from .arguments import BaseMode, Selector, mode_of, selector_of
from .invocation import FAILED, Invocation, tell_of_outages
from .output import counted, print_json, print_table, shown, warn

_COLUMNS = (
    "LOOP",
    "STATUS",
    "MODE",
    "MODEL",
    "EFFORT",
    "VERSION",
    "RUNNING",
    "DEFINITION",
    "OVERRIDES",
    "LABELS",
)


async def ls(
    cli: Invocation,
    label: Selector = None,
    definition: Annotated[str | None, typer.Option(help="Only loops of this definition.")] = None,
    mode: Annotated[str | None, typer.Option(help="Only loops in this mode.")] = None,
    base_mode: BaseMode = False,
    model: Annotated[
        str | None, typer.Option(help="Only loops on this alias or model name.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list current.")] = False,
) -> None:
    """List loops: what each should run on, and whether its open turns do."""
    query = ListLoops(
        selector=selector_of(label),
        definition=definition,
        mode=mode_of(mode, base_mode),
        model=model,
    )
    async with cli.connect() as steer:
        listing = await _listing(steer, query)
        _print_listing(cli, listing, redraw=watch)
        if watch:
            await _keep_current(cli, steer, query, listing)
    if listing.corrupt:
        raise typer.Exit(FAILED)


async def _listing(steer: Steer, query: ListLoops) -> LoopsPage:
    pages = [page async for page in steer.loop_pages(query)]
    return LoopsPage(
        handles=tuple(handle for page in pages for handle in page.handles),
        open_turns={loop: turns for page in pages for loop, turns in page.open_turns.items()},
        corrupt=tuple(loop for page in pages for loop in page.corrupt),
        next=None,
    )


async def _keep_current(cli: Invocation, steer: Steer, query: ListLoops, shown: LoopsPage) -> None:
    tell_of_outages()
    while True:
        began = monotonic()
        with suppress(Unavailable):
            if (latest := await _listing(steer, query)) != shown:
                _print_listing(cli, shown := latest, redraw=True)
        # A large fleet is asked less often.
        await asyncio.sleep(0.5 + min(4 * (monotonic() - began), 1.5))


def _print_listing(cli: Invocation, listing: LoopsPage, *, redraw: bool) -> None:
    if cli.json:
        print_json(replace(listing, ok=not listing.corrupt))
    else:
        if redraw and sys.stdout.isatty():
            from rich.console import Console

            Console().clear()
        print_table(
            _COLUMNS,
            (_row(handle, listing.open_turns.get(handle.id)) for handle in listing.handles),
        )
    for loop in listing.corrupt:
        warn(f"{loop.message} [{loop.kind}]")


def _row(handle: Handle, turns: OpenTurns | None) -> Sequence[object]:
    running = "idle" if turns is None else counted(turns.count, "turn")
    if turns and turns.oldest_version < handle.version:
        running += f", still on v{turns.oldest_version}"
    return (
        *(handle.id, handle.status, shown(handle.mode), handle.model_alias or model_text(handle)),
        *(handle.effort, handle.version, running, handle.definition),
        *(" ".join(handle.overrides) or "-", labels_text(handle.labels) or "-"),
    )
