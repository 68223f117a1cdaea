"""Moves running loops to newer revisions, or works out which of them could be moved."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...client import ChangeError, Handle, LoopsteerError, Steer, Unavailable
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...events.commands import Redefine
from ...events.definition import Defined
from ...events.queries import ListLoops
from ...events.replies import LoopDone
from ..fleet_file import FleetFile
from ..render.output import progress

_AT_ONCE = 32

Document = tuple[str, str]  # "definition" or "catalog", and its name


class Behind(NamedTuple):
    loop: str
    revision: int  # of its definition, that it is due


class Moves(NamedTuple):
    moved: list[str]
    failed: dict[str, LoopsteerError]


async def loops_behind(steer: Steer, latest: Mapping[Document, int]) -> list[Behind]:
    def due(handle: Handle) -> int | None:
        definition, catalog = handle.definition, handle.catalog
        # A definition that the file does not hold stays as it is, though the loop's catalog moves.
        revision = max(latest.get(("definition", definition.name), 0), definition.revision)
        newer_catalog = catalog and latest.get(("catalog", catalog.name), 0) > catalog.revision
        return revision if newer_catalog or revision > definition.revision else None

    return [
        Behind(handle.id, revision)
        async for page in steer.loop_pages(ListLoops(status="all"))
        for handle in page.handles
        if handle.status == "running" and (revision := due(handle))
    ]


async def move(steer: Steer, behind: list[Behind], reason: str | None, force: bool) -> Moves:
    moves, queue = Moves([], {}), iter(behind)

    async def work(advance: Callable[[int, int], None]) -> None:
        unreachable = None
        for item in queue:
            try:
                if unreachable:
                    raise unreachable  # spare each of the rest its own long wait
                command = Redefine(revision=item.revision, reason=reason, force=force)
                await steer.command(item.loop, command, LoopDone)
                moves.moved.append(item.loop)
            except LoopsteerError as error:
                moves.failed[item.loop] = error
                unreachable = error if isinstance(error, Unavailable) else None
            advance(len(moves.moved) + len(moves.failed), len(behind))

    with progress("Moving loops") as advance:
        await asyncio.gather(*(work(advance) for _ in range(_AT_ONCE)))
    return moves


async def rehearse(
    steer: Steer, behind: list[Behind], file: FleetFile, new: Iterable[Document], force: bool
) -> Moves:
    """The service cannot try revisions that it does not have, so we run its rules here."""
    fleet, loops = await _replayed(steer, {f"loop.{item.loop}" for item in behind})
    for kind, name in new:
        if kind == "definition":
            fleet.add_revision(name, Defined(definition=file.definitions[name][1]))
        else:
            fleet.add_revision(name, file.catalogs[name].published)
    moves = Moves([], {})
    for item in behind:
        try:
            loops[item.loop].redefine(fleet, item.revision, force=force)
            moves.moved.append(item.loop)
        except ChangeError as refusal:
            moves.failed[item.loop] = refusal
    return moves


async def _replayed(steer: Steer, wanted: Collection[str]) -> tuple[Fleet, dict[str, Loop]]:
    fleet, loops = Fleet(), dict[str, Loop]()
    async for entry in steer.journal():
        with suppress(ChangeError):  # a corrupt record stops its own aggregate, and no other
            if entry.aggregate in wanted:
                record = entry.record
                loops[record.subject] = Loop.replay(loops.get(record.subject), record)
            elif entry.aggregate.startswith(("definition.", "catalog.", "override.")):
                fleet.fold(entry.record)
    return fleet, loops
