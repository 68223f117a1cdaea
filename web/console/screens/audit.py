"""The fleet's log and turns, on screen and as CSV."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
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
Asking = Callable[[Visit], Awaitable[queries.Question]]


async def log(visit: Visit) -> Response:
    return await _screen(visit, "log", _log_query, replies.LogPage)


async def turns(visit: Visit) -> Response:
    return await _screen(visit, "turns", _turns_query, replies.FleetTurnsPage)


async def log_csv(visit: Visit) -> Response:
    return await _csv(visit, _log_query, replies.LogPage, lambda p: p.lines, spreadsheet.LOG)


async def turns_csv(visit: Visit) -> Response:
    reply = replies.FleetTurnsPage
    return await _csv(visit, _turns_query, reply, lambda p: p.turns, spreadsheet.TURNS)


async def _log_query(visit: Visit) -> queries.GetLog:
    return await _question(visit, queries.GetLog, "by", "types")


async def _turns_query(visit: Visit) -> queries.ListFleetTurns:
    return await _question(visit, queries.ListFleetTurns, "loop", "model", "outcome")


async def _question(visit: Visit, shape: type[Q], *more: str) -> Q:
    """As on the Spend screen, a fleet that declares no teams goes by its label `team`."""
    query = visit.filters(shape, "since", "until", "selector", "team", *more)
    if query.team and not (await visit.ask(queries.ListTeams(), replies.TeamsReply)).teams:
        selector = ",".join(filter(None, [query.selector, f"team={query.team}"]))
        return replace(query, team=None, selector=selector)
    return query


async def _screen(visit: Visit, template: str, asking: Asking, reply: type[P]) -> Response:
    found, fault = None, None
    try:
        query = await asking(visit)
        found, fleet = await asyncio.gather(visit.ask(query, reply), visit.choices())
    except ChangeError as error:
        if not (fault := fault_of(error)):
            raise
        fleet = await visit.choices()
    teams = fleet.teams or [it[5:] for it in fleet.labels if it.startswith("team=")]
    status = 400 if fault else 200
    return visit.page(template, status, found=found, fleet=fleet, teams=teams, fault=fault)


async def _csv(
    visit: Visit,
    asking: Asking,
    reply: type[P],
    items: Callable[[P], Iterable[object]],
    columns: Sequence[str],
) -> Response:
    """Streams every page. If one fails, the download breaks off, and never looks complete."""
    try:
        query = replace(await asking(visit), limit=1000)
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
