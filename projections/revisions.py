"""What differs between two revisions of a definition or a catalog."""

from collections.abc import Sequence
from difflib import unified_diff
from typing import Any

from msgspec.structs import asdict

from ..events.catalog import CatalogEntry
from ..events.definition import BoundDefinition, BoundMode
from ..events.questions import Difference
from .history import leaf_differences


def definition_changes(*revisions: BoundDefinition) -> list[Difference]:
    """Compares an old revision with a new one. Modes are matched by name, not by place."""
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


def prompt_diff(before: BoundDefinition, after: BoundDefinition, names: tuple[str, str]) -> str:
    """A unified diff of the system text, and of each mode's instructions."""
    old, new = (
        {"system": d.system} | {f"modes.{m.name}.instructions": m.instructions for m in d.modes[1:]}
        for d in (before, after)
    )
    return "\n".join(
        line
        for part in old | new
        for line in unified_diff(
            old.get(part, "").splitlines(),
            new.get(part, "").splitlines(),
            f"{names[0]} {part}",
            f"{names[1]} {part}",
            lineterm="",
        )
    )


def instructions_diff(before: BoundMode, after: BoundMode) -> str:
    """A unified diff of what a loop is told, as it goes from one mode to another."""
    old, new = (mode.instructions.splitlines() for mode in (before, after))
    left, right = (f"{mode.name or '(base)'} instructions" for mode in (before, after))
    return "\n".join(unified_diff(old, new, left, right, lineterm=""))


def lost_tools(before: BoundMode, after: BoundMode) -> tuple[str, ...]:
    allowed = after.allowed
    return tuple(tool for tool in before.tools if tool not in allowed)


def is_prompt(difference: Difference) -> bool:
    return difference.field == "system" or difference.field.endswith(".instructions")
