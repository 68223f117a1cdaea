"""`apply`: sends a file's definitions and catalogs, and can move the running loops onto them."""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from msgspec.structs import asdict

from ..client import OutcomeUnknown, Steer, Unavailable
from ..events.catalog import CatalogEntry
from ..events.definition import BoundDefinition
from ..events.value import Value
from ..projections.history import Difference, leaf_differences
from .arguments import DryRun, Force, Reason
from .invocation import FAILED, UNSURE, Invocation
from .output import counted, print_differences, print_json, say, table

if TYPE_CHECKING:
    from .fleet_file import FleetFile

_SHOWN = 120  # characters of a value that differs


class Applied(Value, frozen=True, kw_only=True):
    kind: Literal["definition", "catalog"]
    name: str
    revision: int
    changed: bool
    changes: list[Difference]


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
    from .fleet_file import load
    from .moving import Moves, loops_behind, move, rehearse

    fleet = load(file)
    async with cli.connect() as steer:
        applied = []
        async for item in send(steer, fleet, reason, dry_run):
            applied.append(item)
            if not cli.json:
                _print_applied(item, dry_run)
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
    steer: Steer, fleet: "FleetFile", reason: str | None, dry_run: bool
) -> AsyncIterator[Applied]:
    for name, (definition, bound) in fleet.definitions.items():
        done = await steer.define(definition, reason=reason, dry_run=dry_run)
        changes = []
        if done.changed and done.revision > 1:
            before = (await steer.definition(name, done.revision - 1)).definition
            changes = leaf_differences(_modes_by_name(before), _modes_by_name(bound))
        yield Applied(
            kind="definition",
            name=name,
            revision=done.revision,
            changed=done.changed,
            changes=changes,
        )
    for name, catalog in fleet.catalogs.items():
        sent = await steer.publish_catalog(name, catalog.entries, reason=reason, dry_run=dry_run)
        changes = []
        if sent.changed and sent.revision > 1:
            entries = (await steer.catalog(name, sent.revision - 1)).entries
            changes = leaf_differences(_entries_by_name(entries), _entries_by_name(catalog.entries))
        yield Applied(
            kind="catalog", name=name, revision=sent.revision, changed=sent.changed, changes=changes
        )


def _modes_by_name(definition: BoundDefinition) -> dict[str, Any]:
    base, *modes = definition.modes
    return asdict(definition) | {"base": base, "modes": {mode.name: mode for mode in modes}}


def _entries_by_name(entries: Sequence[CatalogEntry]) -> dict[str, Any]:
    return {
        f"{e.agent_type}/{e.agent_harness}/{e.source}": asdict(e)
        | {"models": {o.alias: o for o in e.models}}
        for e in entries
    }


def _print_applied(item: Applied, dry_run: bool) -> None:
    state = "is unchanged at" if not item.changed else "would become" if dry_run else "is now"
    say(f"{item.kind} {item.name} {state} revision {item.revision}")
    print_differences(
        Difference(d.field, *_around_the_change(d.before, d.after)) for d in item.changes
    )


def _around_the_change(before: str | None, after: str | None) -> Iterator[str | None]:
    """Long texts, such as a prompt, are cut to where they begin to differ."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(before or "", after or "", strict=False))
    start = max(len([*alike]) - 30, 0)
    for text in (before, after):
        if text is None or len(text) <= _SHOWN:
            yield text
        else:
            end = start + _SHOWN
            yield "…" * bool(start) + text[start:end] + "…" * (len(text) > end)
