"""`apply`: sends a file's definitions and catalogs, and can move the running loops onto them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer
from msgspec.structs import asdict

from ..client import Handle, LoopsteerError, OutcomeUnknown, Steer, Unavailable
from ..events.catalog import CatalogEntry
from ..events.commands import Redefine
from ..events.definition import BoundDefinition
from ..events.queries import ListLoops
from ..events.replies import LoopDone
from ..events.value import Value
from ..projections.history import Difference, leaf_differences
from .arguments import DryRun, Reason
from .invocation import FAILED, UNSURE, Invocation
from .output import counted, print_differences, print_json, progress, say, table

if TYPE_CHECKING:
    from .fleet_file import FleetFile

_AT_ONCE = 32
_SHOWN = 120  # characters of a value that differs


class Applied(Value, frozen=True, kw_only=True):
    kind: Literal["definition", "catalog"]
    name: str
    revision: int
    changed: bool
    changes: list[Difference]


class _Moves(NamedTuple):
    moved: list[str]
    failed: dict[str, LoopsteerError]


async def apply(
    cli: Invocation,
    file: Annotated[
        Path, typer.Argument(help="TOML with models, definitions and catalogs.", show_default=False)
    ],
    dry_run: DryRun = False,
    redefine: Annotated[
        bool, typer.Option("--redefine", help="Move the running loops to these revisions.")
    ] = False,
    reason: Reason = None,
) -> None:
    """Check a whole file, then send what differs. It is safe to run again."""
    from .fleet_file import load

    fleet = load(file)
    async with cli.connect() as steer:
        applied = []
        async for item in send(steer, fleet, reason, dry_run):
            applied.append(item)
            if not cli.json:
                _print_applied(item, dry_run)
        behind = await _behind(steer, applied)
        moves = await _move(steer, behind, reason) if redefine and not dry_run else _Moves([], {})
    if cli.json:
        failed = [{"loop": loop, **asdict(error.problem)} for loop, error in moves.failed.items()]
        print_json(
            {
                "ok": not failed,
                "applied": applied,
                "behind": [*behind],
                "moved": moves.moved,
                "not_moved": failed,
            }
        )
    elif redefine and not dry_run:
        say(f"Moved {counted(len(moves.moved), 'loop')}.")
        if moves.failed:
            say(f"Could not move {counted(len(moves.failed), 'loop')}:")
            say(
                *table(
                    ((loop, e.kind, e.message) for loop, e in sorted(moves.failed.items())), "  "
                )
            )
    elif behind:
        loops = counted(len(behind), "running loop")
        say(
            f"Would move {loops}."
            if redefine
            else f"Left {loops} on older revisions; --redefine moves them."
        )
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


async def _behind(steer: Steer, applied: list[Applied]) -> dict[str, int]:
    """The running loops on older revisions, each with the definition revision that is due."""
    latest = {(item.kind, item.name): item.revision for item in applied}

    def due(handle: Handle) -> int | None:
        definition, catalog = handle.definition, handle.catalog
        # A definition that the file does not hold stays as it is, though the loop's catalog moves.
        revision = max(latest.get(("definition", definition.name), 0), definition.revision)
        newer_catalog = catalog and latest.get(("catalog", catalog.name), 0) > catalog.revision
        return revision if newer_catalog or revision > definition.revision else None

    return {
        handle.id: revision
        async for page in steer.loop_pages(ListLoops())
        for handle in page.handles
        if handle.status == "running" and (revision := due(handle))
    }


async def _move(steer: Steer, behind: dict[str, int], reason: str | None) -> _Moves:
    moves, queue = _Moves([], {}), iter(behind.items())

    async def work(advance: Callable[[int, int], None]) -> None:
        unreachable = None
        for loop, revision in queue:
            try:
                if unreachable:
                    raise unreachable  # spare each of the rest its own long wait
                await steer.command(loop, Redefine(revision=revision, reason=reason), LoopDone)
                moves.moved.append(loop)
            except LoopsteerError as error:
                moves.failed[loop] = error
                unreachable = error if isinstance(error, Unavailable) else None
            advance(len(moves.moved) + len(moves.failed), len(behind))

    with progress("Moving loops") as advance:
        await asyncio.gather(*(work(advance) for _ in range(_AT_ONCE)))
    return moves
