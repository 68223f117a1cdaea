"""All that a loop's decisions read beyond the loop itself: definitions, overrides, teams and so on.

Like an aggregate, this is state that rules decide on, so its fold is here beside them.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from ..events.catalog import HARNESS_MANAGED, CatalogEntry, CatalogPublished, Runtime, RuntimeChoice
from ..events.definition import BoundDefinition, Defined
from ..events.errors import ChangeError, Kind, listed
from ..events.loop import FromCatalog, Revision
from ..events.override import CarriedOverride, FailoverSet, OverrideSet, Terms
from ..events.record import Record
from ..events.rollout import DefinedWithRollout, RolloutSet
from ..events.team import ALL_TEAMS, GroupsSet, TeamsSet
from ..events.value import EMPTY
from .active_override import ActiveOverride
from .active_rollout import ActiveRollout, Standing, fold_rollout
from .catalog import RuntimeCatalog
from .effective import not_refused
from .menu import CatalogMenu, ManagedMenu, Menu
from .taken_back import TakenBack, fold_taken_back
from .teams import NO_TEAMS, Membership, Teams


class Fleet:
    def __init__(self, corrupt: Mapping[str, ChangeError] = EMPTY) -> None:
        self.overrides: dict[str, ActiveOverride] = {}  # oldest first
        self.rollouts: dict[str, ActiveRollout] = {}  # by definition
        self.defined: dict[str, list[Record[Any]]] = {}  # each definition's records
        self.stood_before: dict[str, Standing] = {}  # by the id of a revision's or a step's record
        self.records = 0  # how many have been folded
        self.teams = NO_TEAMS
        self._groups: dict[str, GroupsSet] = {}  # by actor
        self._taken_back: dict[str, Mapping[int, TakenBack]] = {}  # by definition and revision
        # The taken-back revisions with `start_offline`, which clients must be told to avoid.
        self.taken_back_offline: Mapping[str, tuple[int, ...]] = EMPTY
        self._corrupt = corrupt  # by aggregate: those whose latest revision cannot be known
        self._revisions: dict[str, dict[str, list[Any]]] = {"definition": {}, "catalog": {}}
        # Cached, since building a menu costs more the larger its definition and catalog are.
        self._menus: dict[tuple[Revision, FromCatalog | None], Menu] = {}
        # An index of the overrides, each with its age, by one label that it requires.
        self._by_label: dict[tuple[str, str] | None, list[tuple[int, ActiveOverride]]] | None = None

    def fold(self, record: Record[Any]) -> None:
        """Takes in any record but a loop's."""
        name, event = record.subject, record.data
        self.records += 1
        if isinstance(event, CatalogPublished):
            self.add_revision(name, event)
        elif isinstance(event, Defined | RolloutSet):
            self._fold_release(name, record)
        elif isinstance(event, TeamsSet):
            self.teams, self._by_label = Teams(event.teams), None
            for each, active in self.overrides.items():
                self.overrides[each] = active._replace(teams=self.teams)
        elif isinstance(event, GroupsSet):
            self._groups[event.actor] = event
        elif isinstance(event, Terms):
            self._by_label = None
            if not (isinstance(event, OverrideSet) and event.keeps_place):
                self.overrides.pop(name, None)
            if isinstance(event, OverrideSet):
                active = ActiveOverride.named(name, event, record.actor, record.reason)
                backing = {it: getattr(record, it) for it in ("team", "approved_by", "emergency")}
                carried = replace(active.carried, **backing)
                self.overrides[name] = active._replace(carried=carried, teams=self.teams)

    def _fold_release(self, name: str, record: Record[Any]) -> None:
        event = record.data
        was = self.stood_before[record.id] = self.standing(name)
        if isinstance(event, Defined):
            self.add_revision(name, event)
            self.defined.setdefault(name, []).append(record)
        revisions = self.revisions(name)
        latest, before = len(revisions), self.rollouts.get(name)
        if isinstance(event, DefinedWithRollout):
            # A rollout's step may have been stored between this one's decision and its record.
            share = replace(event.rollout, base=was.default)
            self.rollouts[name] = fold_rollout(before, record, share, latest, latest)
        elif isinstance(event, RolloutSet):
            self.rollouts[name] = fold_rollout(before, record, event, event.revision, latest)
        if was.default:
            self._taken_back[name] = fold_taken_back(
                self.taken_back(name), record, revisions, was, self.standing(name)
            )
            offline = tuple(n for n in self.taken_back(name) if revisions[n - 1].start_offline)
            if offline != self.taken_back_offline.get(name, ()):
                self.taken_back_offline = {**self.taken_back_offline, name: offline}

    def add_revision(self, name: str, event: Defined | CatalogPublished) -> None:
        if isinstance(event, Defined):
            self._revisions["definition"].setdefault(name, []).append(event.definition)
        else:
            self._revisions["catalog"].setdefault(name, []).append(event)

    def supposing(self, record: Record[Any]) -> "Fleet":
        """The fleet as it would be after an override's or a rollout's record, for a dry run."""
        fleet = copy(self)
        for changing in ("overrides", "rollouts", "stood_before", "_taken_back"):
            setattr(fleet, changing, copy(getattr(self, changing)))
        fleet.fold(record)
        return fleet

    def definition(
        self, name: str, revision: int | None = None
    ) -> tuple[Revision, BoundDefinition]:
        return self._find("definition", "unknown_definition", name, revision)

    def revisions(self, definition: str) -> Sequence[BoundDefinition]:
        """The definition's revisions, oldest first."""
        return self._revisions["definition"].get(definition, ())

    def rollout(self, definition: str) -> ActiveRollout | None:
        """The rollout that new loops follow. None once a later revision came with no share."""
        found = self.rollouts.get(definition)
        return found if found and found.latest == len(self.revisions(definition)) else None

    def default_revision(self, definition: str) -> int:
        if (rollout := self.rollout(definition)) is None:
            return len(self.revisions(definition))
        return rollout.share.base if rollout.share.is_partial else rollout.revision

    def standing(self, definition: str) -> Standing:
        return Standing(self.default_revision(definition), self.rollout(definition))

    def taken_back(self, definition: str) -> Mapping[int, TakenBack]:
        """What rollbacks have taken back, by revision."""
        return self._taken_back.get(definition, {})

    def base_of(self, defined: Record[Any]) -> int | None:
        """The revision to compare a new one with: the default when it was defined, if any."""
        was = self.stood_before.get(defined.id) or self.standing(defined.subject)
        return was.default or None

    def for_new_loop(
        self, definition: str, revision: int | None, loop: str, labels: Mapping[str, str]
    ) -> tuple[Revision, int | None]:
        """The revision that a new loop gets, and the `explicit` field of its record."""
        if revision is not None:
            last = self.rollouts.get(definition)
            return self.definition(definition, revision)[0], last.number if last else 0
        latest, _ = self.definition(definition)
        if corrupt := self._corrupt.get(f"rollout.{definition}"):
            raise ChangeError.of(corrupt.problem)
        rollout = self.rollout(definition)
        wanted = rollout.for_new(loop, labels) if rollout else latest.revision
        return self.definition(definition, wanted)[0], None

    @property
    def corrupt_teams(self) -> ChangeError | None:
        return self._corrupt.get(f"teams.{ALL_TEAMS}") if self._corrupt else None

    def membership(self, actor: str, now: datetime | None) -> Membership:
        """An actor's teams. With no `now`, its last token's groups count even if expired."""
        token = self._groups.get(actor)
        groups = token.groups if token and (now is None or now < token.expires_at) else ()
        return self.teams.membership(actor, groups)

    def entries_of(self, catalog: str) -> Sequence[CatalogEntry]:
        """The entries of a catalog's latest revision, or none if the catalog is unknown."""
        revisions: list[CatalogPublished] = self._revisions["catalog"].get(catalog, [])
        return revisions[-1].entries if revisions else ()

    def owned_by(self, team: str) -> tuple[str, ...]:
        return tuple(name for name in self.definition_names() if self.teams.owner(name) == team)

    def definition_names(self) -> list[str]:
        return sorted(self._revisions["definition"])

    def catalog_revisions(self) -> list[CatalogPublished]:
        return [each for revisions in self._revisions["catalog"].values() for each in revisions]

    def published(
        self, name: str, revision: int | None = None
    ) -> tuple[Revision, CatalogPublished]:
        return self._find("catalog", "unknown_catalog", name, revision)

    def catalog(self, name: str, revision: int | None = None) -> tuple[Revision, RuntimeCatalog]:
        found, published = self.published(name, revision)
        return found, RuntimeCatalog.stored(published)

    def resolve(self, agent: str, choice: RuntimeChoice) -> FromCatalog:
        """Resolves a choice in its catalog's latest revision."""
        revision, catalog = self.catalog(choice.catalog)
        runtime = catalog.resolve(
            agent,
            harness=choice.harness,
            source=choice.source,
            alias=choice.alias,
            effort=choice.effort,
        )
        # Store the choice in full, so that a later change of defaults does not move the loop. With
        # an alias the source stays as given, since adding one could select another entry.
        source = choice.source if choice.alias else runtime.source
        again = replace(choice, harness=runtime.agent_harness, source=source)
        return FromCatalog(
            catalog=revision,
            choice=again,
            entry_source=runtime.entry.source,
            runtime=runtime.as_tuple(),
        )

    def resolve_again(self, old: Runtime, choice: RuntimeChoice) -> FromCatalog:
        """Resolves a choice again, on the same source: a running agent cannot change its key."""
        pin = self.resolve(old.agent_type, choice)
        if pin.runtime.source == old.source:
            return pin
        return self.resolve(old.agent_type, replace(choice, source=old.source))

    def menu(self, revision: Revision, pin: FromCatalog | None) -> Menu:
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

    def drop_override(self, name: str) -> None:
        self.overrides.pop(name, None)
        self._by_label = None

    def selecting(
        self, loop: str, definition: Revision, labels: Mapping[str, str]
    ) -> tuple[CarriedOverride, ...]:
        """The overrides that are for a running loop, oldest first, even those that it refuses."""
        if self._by_label is None:
            self._by_label = {}
            peoples = (active for active in self.overrides.values() if not active.terms.evidence)
            for age, active in enumerate(peoples):
                label = next(iter(active.terms.select.labels.items()), None)
                self._by_label.setdefault(label, []).append((age, active))
        possible = self._by_label.get(None, [])
        if len(possible) < len(self.overrides):
            for label in self._by_label.keys() & labels.items():
                possible = sorted(possible + self._by_label[label])
        return tuple([o.carried for _, o in possible if o.selects(loop, definition, labels)])

    def due(
        self, loop: str, definition: Revision, labels: Mapping[str, str], menu: Menu
    ) -> tuple[CarriedOverride, ...]:
        """The overrides that a loop should carry: those that select it, less any it refuses."""
        return not_refused(menu, self.selecting(loop, definition, labels))

    def to_sweep(self, carried: tuple[CarriedOverride, ...]) -> tuple[CarriedOverride, ...]:
        """A loop's overrides, less any failover that 0.2.0 set and that has not changed since.

        Sweeping that off would fight with 0.2.0 replicas, which would put it back.
        """
        return carried and tuple(
            [
                override
                for override in carried
                if not (override.is_automatic and (active := self.overrides.get(override.name)))
                or isinstance(active.terms, FailoverSet)
                or not active.terms.evidence
            ]
        )

    def _find(self, what: str, kind: Kind, name: str, revision: int | None) -> tuple[Revision, Any]:
        by_name = self._revisions[what]
        revisions = by_name.get(name, ())
        if revision is not None and 1 <= revision <= len(revisions):
            return Revision(name=name, revision=revision), revisions[revision - 1]
        if corrupt := self._corrupt.get(f"{what}.{name}"):
            raise ChangeError.of(corrupt.problem)
        if not revisions:
            message = f"there is no {what} {name}; the {what}s are {listed(sorted(by_name))}"
            raise ChangeError(kind, message, field=what)
        if revision is not None:
            message = f"{what} {name} has no revision {revision}; its latest is {len(revisions)}"
            raise ChangeError(kind, message, field="revision")
        return Revision(name=name, revision=len(revisions)), revisions[-1]
