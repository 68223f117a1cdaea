"""The names that a filter can mean, so that a typo does not pass for an empty answer."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from ..events.errors import listed, quoted
from .fleet import Fleet


def model_names(fleet: Fleet) -> Iterator[str]:
    """Aliases and names, in every revision of every definition and catalog."""
    for name in fleet.definition_names():
        for definition in fleet.revisions(name):
            yield from definition.models
            yield from (model.name for model in definition.models.values())
            yield from (mode.model.name for mode in definition.modes)
    for catalog in fleet.catalog_revisions():
        for option in (option for entry in catalog.entries for option in entry.models):
            yield from (option.alias, option.target.name)


def mode_names(fleet: Fleet) -> Iterator[str]:
    for name in fleet.definition_names():
        yield from (mode.name for it in fleet.revisions(name) for mode in it.modes)


def unknown(what: str, given: str, known: Collection[str]) -> str | None:
    """Returns a message with the nearest known name, or None if the name is known."""
    if given in known:
        return None
    names = sorted(filter(None, known))
    near = get_close_matches(given, names, 1)
    hint = f"did you mean {quoted(near[0])}?" if near else f"known: {listed(names)}"
    return f"no {what} {quoted(given)} is known; {hint}"
