"""The fleet's log and turns, on screen and as CSV."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.responses import RedirectResponse, Response, StreamingResponse

from ....events import queries, replies
from ....events.errors import ChangeError
from ....wording import spreadsheet
from ....wording.forms import fault_of
from ..visit import Visit

P = TypeVar("P", bound=replies.Page[Any])
Q = TypeVar("Q", bound=queries.Question)
Asking = Callable[[Visit], queries.Question]


async def log(visit: Visit) -> Response:
    return await _screen(visit, "log", _log_query, replies.LogPage)


async def turns(visit: Visit) -> Response:
    return await _screen(visit, "turns", _turns_query, replies.FleetTurnsPage)


async def log_csv(visit: Visit) -> Response:
    return await _csv(visit, _log_query, replies.LogPage, lambda p: p.lines, spreadsheet.LOG)


async def turns_csv(visit: Visit) -> Response:
    reply = replies.FleetTurnsPage
    return await _csv(visit, _turns_query, reply, lambda p: p.turns, spreadsheet.TURNS)


def _log_query(visit: Visit) -> queries.GetLog:
    return _question(visit, queries.GetLog, "by", "types")


def _turns_query(visit: Visit) -> queries.ListFleetTurns:
    return _question(visit, queries.ListFleetTurns, "loop", "model", "outcome")


def _question(visit: Visit, shape: type[Q], *more: str) -> Q:
    query = visit.filters(shape, "since", "until", "selector", *more)
    if team := visit.given("team"):
        return replace(query, selector=",".join(filter(None, [query.selector, f"team={team}"])))
    return query


async def _screen(visit: Visit, template: str, asking: Asking, reply: type[P]) -> Response:
    found, fault = None, None
    try:
        found, fleet = await asyncio.gather(visit.ask(asking(visit), reply), visit.choices())
    except ChangeError as error:
        if not (fault := fault_of(error)):
            raise
        fleet = await visit.choices()
    status = 400 if fault else 200
    return visit.page(template, status, found=found, fleet=fleet, fault=fault)


async def _csv(
    visit: Visit,
    asking: Asking,
    reply: type[P],
    items: Callable[[P], Iterable[object]],
    columns: Sequence[str],
) -> Response:
    """Streams every page. If one fails, the download breaks off, and never looks complete."""
    try:
        query = replace(asking(visit), limit=1000)
        first = await anext(pages := visit.login.steer.pages(query, reply))
    except ChangeError as error:
        if not fault_of(error):
            raise
        screen = visit.request.url.path.removesuffix(".csv").removesuffix("/log")
        return RedirectResponse(f"{screen}?{visit.request.url.query}", 303)

    async def chunks(page: P | None) -> AsyncIterator[bytes]:
        yield spreadsheet.header(columns)
        while page:
            yield b"".join(spreadsheet.row(columns, item) for item in items(page))
            page = await anext(pages, None)

    saved_as = {"Content-Disposition": f'attachment; filename="loopsteer-{query.what}.csv"'}
    return StreamingResponse(chunks(first), 200, saved_as, "text/csv")
