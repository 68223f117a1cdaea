"""The client's questions about the whole fleet. A replica's first may wait for its index."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from ..events.health import ModelReport
from ..events.incident import Incident
from ..events.queries import GetLog, GetUsage, ListFleetTurns, ListIncidents, ListModels
from ..events.questions import FleetTurn, LogLine, UsageRow
from ..events.replies import FleetTurnsPage, IncidentsPage, LogPage, ModelsPage, UsagePage
from .caller import Caller


class Scope(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    selector: str | None  # on the labels that a loop had at the time
    team: str | None  # that owns the definition now
    limit: int  # of a page


class Questions:
    _caller: Caller

    def log(
        self,
        *,
        by: str | Sequence[str] = (),
        types: str | Sequence[str] = (),
        **scope: Unpack[Scope],
    ) -> AsyncIterator[LogLine]:
        """Who changed what, newest first. An override's or a rollout's sweep is one line."""
        query = GetLog(by=_several(by), types=_several(types), **scope)
        return self._caller.items(query, LogPage, lambda page: page.lines)

    def fleet_turns(
        self,
        *,
        loop: str | None = None,
        model: str | None = None,
        outcome: Any = None,
        **scope: Unpack[Scope],
    ) -> AsyncIterator[FleetTurn]:
        """The turns of all loops, newest first."""
        query = ListFleetTurns(loop=loop, model=model, outcome=outcome, **scope)
        return self._caller.items(query, FleetTurnsPage, lambda page: page.turns)

    def usage(
        self,
        *,
        by: str | Sequence[str] = (),
        definition: str | None = None,
        dearest_first: bool = False,
        **scope: Unpack[Scope],
    ) -> AsyncIterator[UsageRow]:
        """Turns, tokens and cost, by `label:KEY`, team, model, definition, loop, time and more."""
        query = GetUsage(
            by=_several(by), definition=definition, dearest_first=dearest_first, **scope
        )
        return self._caller.items(query, UsagePage, lambda page: page.rows)

    def models(self) -> AsyncIterator[ModelReport]:
        """The health of each definition's models."""
        return self._caller.items(ListModels(), ModelsPage, lambda page: page.models)

    def incidents(
        self, *, id: int | None = None, since: datetime | None = None
    ) -> AsyncIterator[Incident]:
        """The outages that have caused a failover, newest first. With `id`, one with its steps."""
        query = ListIncidents(id=id, since=since)
        return self._caller.items(query, IncidentsPage, lambda page: page.incidents)


def _several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
