"""The aggregates of a spend limit: its terms, which people set, and the marks that spend passes."""

from datetime import datetime, timedelta
from typing import Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict, replace

from ..events.commands import SetSpendLimit
from ..events.spend_limit import (
    SpendLimitRemoved,
    SpendLimitSet,
    SpendMark,
    SpendReached,
    SpendTerms,
    SpendWarned,
)
from ..events.value import fields_of
from .aggregate import Aggregate, event
from .spend_terms import terms_of, unknown_limit


class Limit(Aggregate):
    class Event(CanMutateAggregate[str]):
        def apply(self, limit: "Limit") -> None:
            is_set = isinstance(self, SpendLimitSet)
            limit.terms = SpendTerms(**fields_of(self, SpendTerms)) if is_set else None

    Declared = event(SpendLimitSet, Event, creates=True)
    Changed = event(SpendLimitSet, Event)
    Removed = event(SpendLimitRemoved, Event)

    def __init__(self) -> None:
        self.terms: SpendTerms | None

    @classmethod
    def declare(cls, name: str, command: SetSpendLimit, now: datetime) -> Self:
        return cls._create(cls.Declared, id=name, **asdict(_after(name, None, command, now)))

    def change(self, command: SetSpendLimit, now: datetime) -> None:
        if (terms := _after(self.id, self.terms, command, now)) != self.terms:
            self.trigger_event(self.Changed, **asdict(terms))

    def expire(self, now: datetime) -> None:
        """Restores the usual `dollars` once a temporary change has run out."""
        if self.terms and self.terms.until and self.terms.until <= now:
            self.trigger_event(self.Changed, **asdict(_as_usual(self.terms)))

    def remove(self) -> None:
        if self.terms:
            self.trigger_event(self.Removed, **asdict(self.terms))


class SpendMarks(Aggregate):
    """Records when a limit was nearly reached, and when it was reached.

    This is an aggregate of its own, since each record of a limit wakes every client.
    """

    class Event(CanMutateAggregate[str]):
        pass

    FirstWarned = event(SpendWarned, Event, creates=True)
    FirstReached = event(SpendReached, Event, creates=True)
    Warned = event(SpendWarned, Event)
    Reached = event(SpendReached, Event)

    @classmethod
    def begin(cls, mark: SpendMark) -> Self:
        first = cls.FirstReached if isinstance(mark, SpendReached) else cls.FirstWarned
        return cls._create(first, id=mark.limit, **asdict(mark))

    def add(self, mark: SpendMark) -> None:
        passed = self.Reached if isinstance(mark, SpendReached) else self.Warned
        self.trigger_event(passed, **asdict(mark))


def _after(name: str, old: SpendTerms | None, command: SetSpendLimit, now: datetime) -> SpendTerms:
    """The terms after a command. Applying a file again keeps a temporary raise in force."""
    if command.select is not None:
        terms = terms_of(command)
        if old and old.usual == terms.dollars:
            return replace(terms, dollars=old.dollars, usual=old.usual, until=old.until)
        return terms
    if old is None:
        raise unknown_limit(name)
    if command.expires_in is None:
        return replace(_as_usual(old), dollars=command.dollars)
    until = now + timedelta(seconds=command.expires_in)
    return replace(old, dollars=command.dollars, usual=_as_usual(old).dollars, until=until)


def _as_usual(terms: SpendTerms) -> SpendTerms:
    if terms.usual is None:
        return terms
    return replace(terms, dollars=terms.usual, usual=None, until=None)
