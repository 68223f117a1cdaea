"""Sees `apply --redefine` through, or works out which loops it could move."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...client import ChangeError, Handle, LoopsteerError, Steer
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...events.commands import Redefine
from ...events.definition import Defined
from ...events.queries import ListLoops
from ..fleet_file import FleetFile

Document = tuple[str, str]  # "definition" or "catalog", and its name


class Behind(NamedTuple):
    loop: str
    revision: int | None  # of its definition, that it is due; None if only its catalog has moved


class Moves(NamedTuple):
    moved: list[str]
    failed: dict[str, LoopsteerError]


async def running_loops(steer: Steer, resting_too: bool = True) -> list[Handle]:
    """Reading a loop that rests brings it into line, which makes records."""
    pages = steer.loop_pages(ListLoops(status="all" if resting_too else "running"))
    return [handle async for page in pages for handle in page.handles if handle.status == "running"]


def loops_behind(handles: Iterable[Handle], latest: Mapping[Document, int]) -> list[Behind]:
    behind = []
    for handle in handles:
        definition, catalog = handle.definition, handle.catalog
        if (revision := latest.get(("definition", definition.name), 0)) > definition.revision:
            behind.append(Behind(handle.id, revision))
        elif catalog and latest.get(("catalog", catalog.name), 0) > catalog.revision:
            behind.append(Behind(handle.id, None))
    return behind


async def move(
    steer: Steer,
    behind: list[Behind],
    latest: Mapping[Document, int],
    reason: str | None,
    force: bool,
) -> Moves:
    """The service moves the loops of a rollout. What it leaves is asked one by one, to hear why."""
    for kind, name in latest:
        if kind == "definition":
            await steer.await_rollout(name)
    left = loops_behind(await running_loops(steer), latest)
    failed = await steer.command_each(
        {
            i.loop: Redefine(catalog_only=i.revision is None, reason=reason, force=force)
            for i in left
        }
    )
    return Moves([item.loop for item in behind if item.loop not in failed], failed)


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
    for loop, revision in behind:
        try:
            loops[loop].redefine(fleet, revision, force=force, catalog_only=revision is None)
            moves.moved.append(loop)
        except ChangeError as refusal:
            moves.failed[loop] = refusal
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
