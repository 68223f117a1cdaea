"""Moves the loops that `apply --redefine` finds on older revisions, or tries that in a dry run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from ...client import ChangeError, Handle, LoopsteerError, Steer
from ...domain.drift import Applied, Behind, Document, loops_behind
from ...domain.rehearsal import rehearse
from ...events.catalog import CatalogPublished
from ...events.commands import Redefine
from ...events.definition import Defined
from ...events.queries import ListLoops
from ..fleet_file import FleetFile


async def running_loops(steer: Steer, resting_too: bool = True) -> list[Handle]:
    """Listing a resting loop updates it, which writes records. So a dry run leaves those out."""
    pages = steer.loop_pages(ListLoops(status="all" if resting_too else "running"))
    return [handle async for page in pages for handle in page.handles if handle.status == "running"]


async def move(
    steer: Steer, latest: Mapping[Document, int], reason: str | None, force: bool
) -> dict[str, LoopsteerError]:
    """Waits for the rollouts, and redefines each loop that they left. Returns those that fail."""
    for kind, name in latest:
        if kind == "definition":
            await steer.await_rollout(name)
    left = loops_behind(await running_loops(steer), latest)
    redefine = partial(Redefine, reason=reason, force=force)
    return await steer.command_each(
        {loop: redefine(catalog_only=due is None) for loop, due in left.items()}
    )


async def dry_move(
    steer: Steer, behind: Behind, files: FleetFile, applied: Iterable[Applied], force: bool
) -> dict[str, LoopsteerError]:
    """Returns the loops that would fail. The service lacks the new revisions, so this runs here."""
    wanted, records = {f"loop.{loop}" for loop in behind}, []
    async for entry in steer.journal():
        kind = entry.aggregate.partition(".")[0]
        if entry.aggregate in wanted or kind in ("definition", "catalog", "override"):
            with suppress(ChangeError):  # a corrupt record stops its own aggregate, and no other
                records.append(entry.record)

    def event(item: Applied) -> Defined | CatalogPublished:
        if item.kind == "catalog":
            return files.catalogs[item.name].published
        return Defined(definition=files.definitions[item.name][1])

    new = [(item.name, event(item)) for item in applied if item.changed]
    return rehearse(records, new, behind, force)
