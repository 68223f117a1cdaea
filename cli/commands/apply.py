"""`apply`: sends a file's definitions and catalogs, and can move the running loops onto them."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client import OutcomeUnknown, Steer, Unavailable
from ...client.controller import Options
from ...events.replies import CatalogDone, DefinitionDone
from ..arguments import DryRun, Force, Reason
from ..fleet_file import FleetFile, load
from ..invocation import FAILED, UNSURE, Invocation
from ..render.output import counted, print_json, say, table
from ..render.revisions import (
    Applied,
    catalog_changes,
    definition_changes,
    print_applied,
)


async def apply(
    cli: Invocation,
    file: Annotated[
        Path, typer.Argument(help="TOML with models, definitions and catalogs.", show_default=False)
    ],
    dry_run: DryRun = False,
    redefine: Annotated[
        bool, typer.Option("--redefine", help="Move the running loops to these revisions.")
    ] = False,
    force: Force = False,
    reason: Reason = None,
) -> None:
    """Check a whole file, then send what differs. It is safe to run again."""
    from .moving import Moves, loops_behind, move, rehearse

    fleet = load(file)
    async with cli.connect() as steer:
        applied = []
        async for item in send(steer, fleet, reason, dry_run):
            applied.append(item)
            if not cli.json:
                print_applied(item, dry_run)
        behind = await loops_behind(steer, {(a.kind, a.name): a.revision for a in applied})
        moves = Moves([], {})
        if redefine and behind:
            new = [(a.kind, a.name) for a in applied if a.changed]
            moves = await (
                rehearse(steer, behind, fleet, new, force)
                if dry_run
                else move(steer, behind, reason, force)
            )
    if cli.json:
        failed = [{"loop": loop, **asdict(error.problem)} for loop, error in moves.failed.items()]
        print_json(
            {
                "ok": not failed,
                "applied": applied,
                "behind": [item.loop for item in behind],
                "moved": moves.moved,
                "not_moved": failed,
            }
        )
    elif redefine:
        say(f"{'Would move' if dry_run else 'Moved'} {counted(len(moves.moved), 'loop')}.")
        if moves.failed:
            say(f"Could not move {counted(len(moves.failed), 'loop')}:")
            say(
                *table(
                    ((loop, e.kind, e.message) for loop, e in sorted(moves.failed.items())), "  "
                )
            )
    elif behind:
        loops = counted(len(behind), "running loop")
        say(f"Left {loops} on older revisions; --redefine moves them.")
    if moves.failed:
        unsure = any(isinstance(e, Unavailable | OutcomeUnknown) for e in moves.failed.values())
        raise typer.Exit(UNSURE if unsure else FAILED)


async def send(
    steer: Steer, fleet: FleetFile, reason: str | None, dry_run: bool
) -> AsyncIterator[Applied]:
    options: Options = {"reason": reason, "dry_run": dry_run}
    for name, (definition, bound) in fleet.definitions.items():
        done = await steer.define(definition, **options)
        before = (
            (await steer.definition(name, done.revision - 1)).definition
            if _is_next(done)
            else bound
        )
        yield Applied(
            "definition", name, done.revision, done.changed, definition_changes(before, bound)
        )
    for name, catalog in fleet.catalogs.items():
        sent = await steer.publish_catalog(name, entries := catalog.entries, **options)
        earlier = (
            (await steer.catalog(name, sent.revision - 1)).entries if _is_next(sent) else entries
        )
        yield Applied(
            "catalog", name, sent.revision, sent.changed, catalog_changes(earlier, entries)
        )


def _is_next(done: DefinitionDone | CatalogDone) -> bool:
    return done.changed and done.revision > 1
