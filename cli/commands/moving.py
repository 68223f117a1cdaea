"""Lists the loops that `apply` may leave behind, and moves them to the new revisions."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial

from ...client import ChangeError, Handle, Steer
from ...client.controller import Options
from ...domain.drift import Applied, Behind, Document, loops_behind
from ...events.catalog import CatalogPublished
from ...events.commands import Redefine
from ...events.definition import Defined
from ...events.errors import LoopsteerError
from ...events.queries import ListLoops
from ...events.replies import LoopsPage
from ..fleet_file import FleetFile


async def running_loops(
    steer: Steer, documents: Collection[Document], resting_too: bool
) -> list[Handle]:
    """Lists at least these documents' loops. Listing a resting one updates it, with records."""
    if not documents:
        return []
    (kind, name), *others = documents
    only = name if kind == "definition" and not others else None
    query = ListLoops(status="all" if resting_too else "running", definition=only)
    pages = steer.pages(query, LoopsPage)
    return [handle async for page in pages for handle in page.handles if handle.status == "running"]


async def move(
    steer: Steer, latest: Mapping[Document, int], options: Options
) -> dict[str, LoopsteerError]:
    """Waits for the rollouts, and redefines each loop that they left. Returns those that fail."""
    for kind, name in latest:
        if kind == "definition":
            await steer.await_rollout(name)
    left = loops_behind(await running_loops(steer, latest, True), latest)
    redefine = partial(Redefine, **options)
    return await steer.command_each(
        {loop: redefine(catalog_only=due is None) for loop, due in left.items()}
    )


async def dry_move(
    steer: Steer, behind: Behind, files: FleetFile, applied: Iterable[Applied], force: bool
) -> dict[str, LoopsteerError]:
    """Returns the loops that would fail. The service lacks the new revisions, so this runs here."""
    from ...domain.rehearsal import rehearse

    wanted, records = {f"loop.{loop}" for loop in behind}, []
    async for entry in steer.journal():
        if entry.aggregate in wanted or not entry.aggregate.startswith("loop."):
            with suppress(ChangeError):  # a corrupt record stops its own aggregate, and no other
                records.append(entry.record)

    def event(item: Applied) -> Defined | CatalogPublished:
        if item.kind == "catalog":
            return files.catalogs[item.name].published
        return Defined(definition=files.definitions[item.name][1])

    new = [(item.name, event(item)) for item in applied if item.changed]
    return rehearse(records, new, behind, force)
