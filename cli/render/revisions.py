"""Shows what a new revision of a definition or a catalog changes."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal

from msgspec.structs import asdict

from ...events.catalog import CatalogEntry
from ...events.definition import BoundDefinition
from ...events.value import Value
from ...projections.history import Difference, leaf_differences
from .output import print_differences, say

_SHOWN = 120  # characters of a value that differs


class Applied(Value, frozen=True):
    kind: Literal["definition", "catalog"]
    name: str
    revision: int
    changed: bool
    changes: list[Difference]


def definition_changes(*revisions: BoundDefinition) -> list[Difference]:
    before, after = (
        asdict(d) | {"base": d.modes[0], "modes": {m.name: m for m in d.modes[1:]}}
        for d in revisions
    )
    return leaf_differences(before, after)


def catalog_changes(*revisions: Sequence[CatalogEntry]) -> list[Difference]:
    def named(entry: CatalogEntry) -> tuple[str, dict[str, Any]]:
        name = f"{entry.agent_type}/{entry.agent_harness}/{entry.source}"
        return name, asdict(entry) | {"models": {option.alias: option for option in entry.models}}

    before, after = (dict(map(named, entries)) for entries in revisions)
    return leaf_differences(before, after)


def print_applied(item: Applied, dry_run: bool) -> None:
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
