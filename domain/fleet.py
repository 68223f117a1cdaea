"""All that a loop's decisions read beyond the loop itself: definitions, catalogs and overrides."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from msgspec.structs import replace

from ..events.catalog import HARNESS_MANAGED, CatalogPublished, Runtime, RuntimeChoice
from ..events.definition import BoundDefinition, Defined
from ..events.errors import ChangeError, Kind, listed
from ..events.loop import Pin, Revision
from ..events.override import Layer, OverrideSet
from ..events.record import Record
from ..events.value import EMPTY
from .catalog import RuntimeCatalog
from .layering import refusal_of
from .menu import CatalogMenu, ManagedMenu, Menu
from .override import ActiveOverride

T = TypeVar("T")


class Fleet:
    def __init__(self, corrupt: Mapping[str, ChangeError] = EMPTY) -> None:
        self.overrides: dict[str, ActiveOverride] = {}  # oldest first
        self._corrupt = corrupt  # by aggregate: those whose latest revision cannot be known
        self._definitions: dict[str, list[BoundDefinition]] = {}
        self._published: dict[str, list[CatalogPublished]] = {}
        self._menus: dict[tuple[Revision, Pin | None], Menu] = {}

    def fold(self, record: Record[Any]) -> None:
        """Takes in a record of a definition, a catalog or an override."""
        name, event = record.subject, record.data
        if isinstance(event, Defined | CatalogPublished):
            self.add_revision(name, event)
        else:
            self.overrides.pop(name, None)
            if isinstance(event, OverrideSet):
                self.overrides[name] = ActiveOverride.of(record)

    def add_revision(self, name: str, event: Defined | CatalogPublished) -> None:
        if isinstance(event, Defined):
            self._definitions.setdefault(name, []).append(event.definition)
        else:
            self._published.setdefault(name, []).append(event)

    def supposing(self, override: Record[Any]) -> "Fleet":
        """The fleet as it would be after an override's record, for a dry run."""
        fleet = copy(self)
        fleet.overrides = dict(self.overrides)
        fleet.fold(override)
        return fleet

    def definition(
        self, name: str, revision: int | None = None
    ) -> tuple[Revision, BoundDefinition]:
        return self._find(self._definitions, "definition", "unknown_definition", name, revision)

    def published(
        self, name: str, revision: int | None = None
    ) -> tuple[Revision, CatalogPublished]:
        return self._find(self._published, "catalog", "unknown_catalog", name, revision)

    def catalog(self, name: str, revision: int | None = None) -> tuple[Revision, RuntimeCatalog]:
        found, published = self.published(name, revision)
        return found, RuntimeCatalog.stored(published)

    def pin(self, agent: str, choice: RuntimeChoice) -> Pin:
        """Resolves a choice in its catalog's latest revision."""
        revision, catalog = self.catalog(choice.catalog)
        runtime = catalog.resolve(
            agent,
            harness=choice.harness,
            source=choice.source,
            alias=choice.alias,
            effort=choice.effort,
        )
        # Later defaults must not move it. Beside an alias, a source could pick another entry.
        source = choice.source if choice.alias else runtime.source
        again = RuntimeChoice(
            catalog=choice.catalog,
            harness=runtime.agent_harness,
            source=source,
            alias=choice.alias,
            effort=choice.effort,
        )
        return Pin(
            catalog=revision,
            choice=again,
            entry_source=runtime.entry.source,
            runtime=runtime.as_tuple(),
        )

    def pin_again(self, old: Runtime, choice: RuntimeChoice) -> Pin:
        """A running agent cannot change its credentials, so it gets its source or nothing."""
        pin = self.pin(old.agent_type, choice)
        if pin.runtime.source == old.source:
            return pin
        return self.pin(old.agent_type, replace(choice, source=old.source))

    def menu(self, revision: Revision, pin: Pin | None) -> Menu:
        menu = self._menus.get((revision, pin))
        if menu is None:
            _, definition = self.definition(revision.name, revision.revision)
            if pin is None:
                menu = Menu(definition)
            elif pin.runtime.selection_kind == HARNESS_MANAGED:
                menu = ManagedMenu(definition, pin)
            else:
                _, catalog = self.catalog(pin.catalog.name, pin.catalog.revision)
                menu = CatalogMenu(definition, catalog, pin)
            self._menus[revision, pin] = menu
        return menu

    def layers(self, loop: str, labels: Mapping[str, str], menu: Menu) -> tuple[Layer, ...]:
        """The overrides that a running loop should carry, oldest first."""
        return tuple(
            override.layer
            for override in self.overrides.values()
            if override.selects(loop, menu.definition.name, labels)
            and refusal_of(menu, override.layer) is None
        )

    def _find(
        self,
        shelf: Mapping[str, Sequence[T]],
        what: str,
        kind: Kind,
        name: str,
        revision: int | None,
    ) -> tuple[Revision, T]:
        revisions = shelf.get(name, ())
        if revision is not None and 1 <= revision <= len(revisions):
            return Revision(name=name, revision=revision), revisions[revision - 1]
        if corrupt := self._corrupt.get(f"{what}.{name}"):
            raise ChangeError.of(corrupt.problem)
        if not revisions:
            message = f"there is no {what} {name}; the {what}s are {listed(sorted(shelf))}"
            raise ChangeError(kind, message, field=what)
        if revision is not None:
            message = f"{what} {name} has no revision {revision}; its latest is {len(revisions)}"
            raise ChangeError(kind, message, field="revision")
        return Revision(name=name, revision=len(revisions)), revisions[-1]
