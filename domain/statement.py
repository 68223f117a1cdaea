"""The aggregate of the teams, of an actor's groups, and of an emergency."""

from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict

from ..events.proposal import EmergencyDeclared
from ..events.team import GroupsSet, TeamsSet
from ..events.value import Value, fields_of
from .aggregate import Aggregate, event


class Statement(Aggregate):
    """An aggregate whose every record holds its whole state, and replaces the one before."""

    class Event(CanMutateAggregate[str]):
        def apply(self, statement: "Statement") -> None:
            statement.latest = self

    def __init__(self) -> None:
        self.latest: Any

    @classmethod
    def begin(cls, name: str, first: Value) -> Self:
        return cls._create(_FIRST[type(first)], id=name, **asdict(first))

    def restate(self, said: Value) -> None:
        if asdict(said) != fields_of(self.latest, type(said)):
            self.trigger_event(_LATER[type(said)], **asdict(said))

    def sign_on(self, token: GroupsSet) -> None:
        """Records a token's groups, or a later expiry. An older token restores no lost group."""
        known: GroupsSet = self.latest
        if token.groups == known.groups:
            is_news = bool(token.groups) and token.expires_at > known.expires_at
        else:
            is_news = token.issued_at >= known.issued_at
        if is_news:
            self.restate(token)


_SAID: tuple[type[Value], ...] = TeamsSet, GroupsSet, EmergencyDeclared
_FIRST = {said: event(said, Statement.Event, creates=True) for said in _SAID}
_LATER = {said: event(said, Statement.Event) for said in _SAID}
