"""Works out the fields of a loop's events. Each event holds the loop's whole setting."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from ..events.commands import ChangeItem, ChangeMode, Start
from ..events.definition import DEFAULT_IDLE
from ..events.errors import ChangeError
from ..events.loop import FromCatalog, Revision, Selection
from ..events.override import CarriedOverride
from .effective import effective_selection
from .fallbacks import detours_of, fallbacks_of, small_of
from .fleet import Fleet
from .menu import Menu
from .selection import select


def started_fields(fleet: Fleet, name: str, command: Start) -> dict[str, Any]:
    revision, explicit = fleet.for_new_loop(
        command.definition, command.revision, name, command.labels
    )
    _, definition = fleet.definition(revision.name, revision.revision)
    pin = fleet.resolve(definition.name, command.runtime) if command.runtime else None
    mode = definition.initial_mode if command.mode is None else command.mode
    basis = basis_fields(
        fleet, name, revision, pin, command.labels, command.keyed, [ChangeMode(mode)]
    )
    return basis | {"explicit": explicit}


def basis_fields(
    fleet: Fleet,
    name: str,
    definition: Revision,
    pin: FromCatalog | None,
    labels: Mapping[str, str],
    keyed: bool,
    batch: Sequence[ChangeItem],
) -> dict[str, Any]:
    menu = fleet.menu(definition, pin)
    try:
        own, chosen = select(menu, menu.mode(""), (), batch)
    except ChangeError as refusal:
        refusal.index = None  # the caller sent no batch
        raise
    setting = setting_fields(menu, own, chosen, fleet.due(name, definition, labels, menu))
    return setting | {
        "definition": definition,
        "labels": labels,
        "modes": tuple(menu.modes),
        "pin": pin,
        "keyed": keyed,
        "idle": menu.definition.idle or (DEFAULT_IDLE if keyed else None),
    }


def setting_fields(
    menu: Menu, own: Selection, chosen: tuple[str, ...], overrides: tuple[CarriedOverride, ...]
) -> dict[str, Any]:
    overrides = tuple([override for override in overrides if not override.is_automatic])
    effective, overridden, _ = effective_selection(menu, own, overrides)
    return {
        **asdict(effective),
        "runtime": menu.runtime(effective),
        "own": None if own == effective else own,
        "chosen": chosen,
        "overrides": overrides,
        "overridden": overridden,
        "fallbacks": fallbacks_of(menu, own, overrides, effective),
        "detours": detours_of(menu, own, overrides, effective),
        "small": small_of(menu, own, overrides, effective),
    }
