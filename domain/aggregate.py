"""Joins the public events to the eventsourcing library.

The library creates, triggers, collects and replays events, and checks their versions. Its events
are only envelopes around the public Structs, so each event is defined once, and no class path is
stored.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, cast
from uuid import NAMESPACE_URL, UUID, uuid5

from eventsourcing.domain import Aggregate
from eventsourcing.utils import get_topic

from ..events.errors import ChangeError
from ..events.record import Event, Record
from ..events.value import now


class Journalled(Aggregate):
    """An aggregate whose state is the fold of its records.

    Attributes are annotated where they are set: the library would make class-level ones into
    fields of the first event.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @dataclass(frozen=True)
    class Begun(Aggregate.Created):
        name: str
        events: tuple[Event, ...]

        def apply(self, aggregate: Any) -> None:
            for event in self.events:
                aggregate._fold(event)

    @dataclass(frozen=True)
    class Happened(Aggregate.Event):
        events: tuple[Event, ...]

        def apply(self, aggregate: Any) -> None:
            aggregate._fold(*self.events)

    @classmethod
    def resume(cls, name: str, version: int, *events: Event) -> Self:
        """The aggregate at a version, from the few events that its state there depends on."""
        snapshot = cls.Begun(
            originator_id=_id(name),
            originator_version=version,
            originator_topic=get_topic(cls),
            timestamp=now(),
            name=name,
            events=events,
        )
        return cast(Self, snapshot.mutate(None))

    @classmethod
    def replay(cls, first: Record[Any], *later: Record[Any]) -> Self:
        """The aggregate after all of its records. The library refuses a gap in their versions."""
        aggregate = cls.resume(first.subject, first.version, first.data)
        for record in later:
            cls.Happened(_id(record.subject), record.version, record.time, (record.data,)).mutate(
                aggregate
            )
        return aggregate

    def collect(self) -> Event | None:
        """What a decision said happened. One decision makes one event at most."""
        pending = cast("list[Journalled.Happened]", self.collect_events())
        assert len(pending) <= 1
        return pending[0].events[0] if pending else None

    @classmethod
    def _begin(cls, name: str, event: Event) -> Self:
        return cls._create(cls.Begun, id=_id(name), name=name, events=(event,))

    def _record(self, event: Event) -> None:
        self.trigger_event(self.Happened, events=(event,))

    def _fold(self, event: Any) -> None:
        """Takes the event in. It never validates: old records are not judged by new rules."""
        raise NotImplementedError


def require_version(name: str, version: int, expected: int | None) -> None:
    """Version 0 is an aggregate that does not exist yet."""
    if expected is not None and expected != version:
        message = f"{name} is at version {version}, not {expected}"
        raise ChangeError("version_conflict", message, field="if_version", version=version)


@lru_cache(maxsize=4096)
def _id(name: str) -> UUID:
    return uuid5(NAMESPACE_URL, f"/loopsteer/{name}")
