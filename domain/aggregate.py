"""The base of our aggregates, on the eventsourcing library.

The library creates aggregates, triggers and applies their events, and checks versions. Each of its
events here is a public Struct with the library's own fields added, so no class path is stored.
"""

from datetime import datetime
from typing import Any, Self

from eventsourcing.domain import BaseAggregate, CanInitAggregate, CanMutateAggregate
from eventsourcing.utils import get_topic
from msgspec import defstruct
from msgspec.structs import asdict

from ..events.errors import ChangeError
from ..events.record import Event, Record
from ..events.value import Value, fields_of

_ORIGIN = [("originator_id", str), ("originator_version", int), ("timestamp", datetime)]
_EVENTS: dict[tuple[type, bool], Any] = {}  # by public Struct, and whether it creates


class Creates(CanInitAggregate[str]):
    def _as_dict(self: Any) -> dict[str, Any]:
        return asdict(self)


def event(public: type[Value], base: type[CanMutateAggregate[str]], creates: bool = False) -> Any:
    """The aggregate's event for a public Struct. `base` says how it is applied."""
    _EVENTS[public, creates] = made = defstruct(
        public.__name__,
        [*_ORIGIN, *[("originator_topic", str)] * creates],
        bases=(public, *[Creates] * creates, base),
        namespace={"public": public},
        module=base.__module__,
        frozen=True,
        kw_only=True,
        gc=True,
    )
    return made


class Aggregate(BaseAggregate[str]):
    """An aggregate whose id is its name. The library wants attributes annotated in `__init__`."""

    @classmethod
    def replay(cls, before: Self | None, record: Record[Any]) -> Self:
        """Applies an aggregate's next record. Old records are never judged by today's rules."""
        fields = asdict(record.data)
        if before is None:
            fields["originator_topic"] = get_topic(cls)
        replayed: Self = _EVENTS[type(record.data), before is None](
            **fields,
            originator_id=record.subject,
            originator_version=record.version,
            timestamp=record.time,
        ).mutate(before)
        return replayed

    def decided(self) -> Event | None:
        """The event that a decision made, in its stored form. A decision makes one at most."""
        happened = next(iter(self.collect_events()), None)
        public = getattr(happened, "public", None)
        return public and public(**fields_of(happened, public))

    def __copy__(self) -> Self:
        """A copy to decide on. The original changes only once the journal has the record."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_pending_events": []}
        return twin


def require_version(name: str, version: int, expected: int | None) -> None:
    """Refuses any version but the expected. An aggregate that does not exist is at 0."""
    if expected is not None and expected != version:
        message = f"{name} is at version {version}, not {expected}"
        raise ChangeError("version_conflict", message, field="if_version", version=version)
