"""Works out which loops could move to revisions that the service does not have yet."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..events.catalog import CatalogPublished
from ..events.definition import Defined
from ..events.errors import ChangeError, LoopsteerError
from ..events.record import Record
from .drift import Behind
from .fleet import Fleet
from .loop import Loop


def rehearse(
    records: Iterable[Record[Any]],
    revisions: Iterable[tuple[str, Defined | CatalogPublished]],
    behind: Behind,
    force: bool,
) -> dict[str, LoopsteerError]:
    """Replays the records, adds the new revisions, and returns the loops that refuse to move."""
    fleet, loops, refused = Fleet(), dict[str, Loop](), dict[str, LoopsteerError]()
    for record in records:
        with suppress(ChangeError):  # a corrupt record stops its own aggregate, and no other
            if record.kind == "loop":
                loops[record.subject] = Loop.replay(loops.get(record.subject), record)
            else:
                fleet.fold(record)
    for name, revision in revisions:
        fleet.add_revision(name, revision)
    for loop, due in behind.items():
        try:
            loops[loop].redefine(fleet, due, force=force, catalog_only=due is None)
        except ChangeError as refusal:
            refused[loop] = refusal
    return refused
