"""The aggregates of a definition and of a catalog, whose versions are their revisions."""

from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict

from ..events import CatalogPublished, Defined
from ..events.value import fields_of
from .aggregate import Aggregate, event


class Revised(Aggregate):
    """A definition or a catalog."""

    class Event(CanMutateAggregate[str]):
        def apply(self, revised: "Revised") -> None:
            revised.latest = self

    FirstDefined = event(Defined, Event, creates=True)
    DefinedAgain = event(Defined, Event)
    FirstPublished = event(CatalogPublished, Event, creates=True)
    PublishedAgain = event(CatalogPublished, Event)

    def __init__(self) -> None:
        self.latest: Any

    @classmethod
    def begin(cls, name: str, first: Defined | CatalogPublished) -> Self:
        happened = cls.FirstDefined if isinstance(first, Defined) else cls.FirstPublished
        return cls._create(happened, id=name, **asdict(first))

    def revise(self, revision: Defined | CatalogPublished) -> None:
        """The same again makes no revision."""
        if asdict(revision) != fields_of(self.latest, type(revision)):
            happened = self.DefinedAgain if isinstance(revision, Defined) else self.PublishedAgain
            self.trigger_event(happened, **asdict(revision))
