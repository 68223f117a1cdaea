"""The aggregates of a definition and of a catalog, whose versions are their revisions."""

from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict

from ..events import CatalogPublished, Defined
from ..events.commands import Define
from ..events.rollout import DefinedWithRollout
from ..events.value import fields_of
from .aggregate import Aggregate, event
from .fleet import Fleet
from .rollout import with_first_share
from .taken_back import require_none_of


class Revised(Aggregate):
    """A definition or a catalog."""

    class Event(CanMutateAggregate[str]):
        def apply(self, revised: "Revised") -> None:
            revised.latest = self

    FirstDefined = event(Defined, Event, creates=True)
    Redefined = event(Defined, Event)
    RolledOut = event(DefinedWithRollout, Event)
    FirstPublished = event(CatalogPublished, Event, creates=True)
    PublishedAgain = event(CatalogPublished, Event)

    def __init__(self) -> None:
        self.latest: Any

    @classmethod
    def begin(cls, name: str, first: Defined | CatalogPublished) -> Self:
        happened = cls.FirstDefined if isinstance(first, Defined) else cls.FirstPublished
        return cls._create(happened, id=name, **asdict(first))

    def define(self, fleet: Fleet, defined: Defined, command: Define) -> None:
        """Adds a revision, unless the definition is unchanged. A canary or a rollback then stays.

        With `again`, an unchanged one that was taken back becomes a new revision.
        """
        taken_back = fleet.taken_back(self.id)
        ships_again = command.again and self.version in taken_back
        if defined.definition != self.latest.definition or ships_again:
            if not command.again:
                _, default = fleet.definition(self.id, fleet.default_revision(self.id))
                require_none_of(taken_back, defined.definition, default)
            revision = with_first_share(fleet, defined, command)
            rolls_out = isinstance(revision, DefinedWithRollout)
            self.trigger_event(self.RolledOut if rolls_out else self.Redefined, **asdict(revision))

    def publish(self, published: CatalogPublished) -> None:
        if asdict(published) != fields_of(self.latest, CatalogPublished):
            self.trigger_event(self.PublishedAgain, **asdict(published))
