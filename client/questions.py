"""The client's questions about the whole fleet. A replica's first may wait for its index."""

import logging
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, TypeVar, Unpack

from ..events.health import ModelReport
from ..events.queries import GetLog, GetUsage, ListFleetTurns, ListModels, Question
from ..events.questions import FleetTurn, LogLine, UsageRow
from ..events.replies import FilteredPage, FleetTurnsPage, LogPage, ModelsPage, UsagePage
from .caller import Caller
from .records.reading import pages

log = logging.getLogger("loopsteer")

P = TypeVar("P", bound=FilteredPage[Any])


class Scope(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    selector: str | None  # on the labels that a loop had at the time
    limit: int  # of a page


class Questions:
    _caller: Caller

    async def log(
        self,
        *,
        by: str | Sequence[str] = (),
        types: str | Sequence[str] = (),
        **scope: Unpack[Scope],
    ) -> AsyncIterator[LogLine]:
        """Who changed what, newest first. An override's or a rollout's sweep is one line."""
        query = GetLog(by=_several(by), types=_several(types), **scope)
        async for page in self._answers(query, LogPage):
            for line in page.lines:
                yield line

    async def fleet_turns(
        self,
        *,
        loop: str | None = None,
        model: str | None = None,
        outcome: Any = None,
        **scope: Unpack[Scope],
    ) -> AsyncIterator[FleetTurn]:
        """The turns of all loops, newest first."""
        query = ListFleetTurns(loop=loop, model=model, outcome=outcome, **scope)
        async for page in self._answers(query, FleetTurnsPage):
            for turn in page.turns:
                yield turn

    async def usage(
        self, *, by: str | Sequence[str] = (), definition: str | None = None, **scope: Unpack[Scope]
    ) -> AsyncIterator[UsageRow]:
        """Turns, tokens and cost, by `label:KEY`, model, definition, revision, loop or time."""
        query = GetUsage(by=_several(by), definition=definition, **scope)
        async for page in self._answers(query, UsagePage):
            for row in page.rows:
                yield row

    async def models(self) -> AsyncIterator[ModelReport]:
        """The health of each definition's models."""
        async for page in pages(self._caller, ListModels(), ModelsPage):
            for report in page.models:
                yield report

    async def _answers(self, question: Question, reply: type[P]) -> AsyncIterator[P]:
        async for page in pages(self._caller, question, reply):
            for warning in page.warnings:
                log.warning("%s", warning)
            yield page


def _several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
