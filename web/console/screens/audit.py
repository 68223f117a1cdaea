"""The fleet's log and turns, on screen and as CSV, and the proof that they are whole."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from ....client.inspecting import verify_journal, verify_turns
from ....events import limits, queries, replies
from ....events.errors import LoopsteerError, Unavailable, at_place
from ....events.parsing import parse
from ....projections import Checkpoint, TurnVerifier, Verifier
from ....wording import spreadsheet
from ..visit import Visit, read_form

P = TypeVar("P", bound=replies.Page[Any])

_SCOPE = "since", "until", "selector"


async def log(visit: Visit) -> Response:
    return visit.page("log", found=await visit.ask(_log_query(visit), replies.LogPage))


async def turns(visit: Visit) -> Response:
    return visit.page("turns", found=await visit.ask(_turns_query(visit), replies.FleetTurnsPage))


async def log_csv(visit: Visit) -> Response:
    return await _csv(visit, _log_query(visit), replies.LogPage, lambda p: p.lines, spreadsheet.LOG)


async def turns_csv(visit: Visit) -> Response:
    query = _turns_query(visit)
    return await _csv(visit, query, replies.FleetTurnsPage, lambda p: p.turns, spreadsheet.TURNS)


async def verify(visit: Visit) -> Response:
    if visit.request.method != "POST":
        return visit.page("verify", proof=None, error=None)
    text = (await read_form(visit.request, limits.MESSAGE)).get("checkpoint", "").strip()
    with at_place("the checkpoint"):
        checkpoint = parse(text.encode(), Checkpoint) if text else None
    if (verifying := visit.request.app.state.verifying).locked():
        raise Unavailable("overloaded", "another verification is under way; try again shortly")
    try:
        async with verifying:
            of_turns = TurnVerifier(checkpoint.turns if checkpoint else None)
            await verify_turns(visit.login.steer.journal(turns=True), of_turns)
            verifier = Verifier(checkpoint, pins=of_turns.pins)
            await verify_journal(visit.login.steer.journal(), verifier)
        verifier.finish()
    except LoopsteerError as error:
        if error.kind != "journal_corrupt":
            raise
        return visit.page("verify", 422, proof=None, error=error)
    return visit.page("verify", proof=(verifier, of_turns), error=None)


def _log_query(visit: Visit) -> queries.GetLog:
    return visit.filters(queries.GetLog, *_SCOPE, "by", "types")


def _turns_query(visit: Visit) -> queries.ListFleetTurns:
    return visit.filters(queries.ListFleetTurns, *_SCOPE, "loop", "model", "outcome")


async def _csv(
    visit: Visit,
    query: queries.Question,
    reply: type[P],
    items: Callable[[P], Iterable[object]],
    columns: Sequence[str],
) -> Response:
    """Streams every page. If one fails, the download breaks off, and never looks complete."""
    pages = visit.login.steer.pages(replace(query, limit=1000), reply)

    async def chunks(page: P | None) -> AsyncIterator[bytes]:
        yield spreadsheet.header(columns)
        while page:
            yield b"".join(spreadsheet.row(columns, item) for item in items(page))
            page = await anext(pages, None)

    saved_as = {"Content-Disposition": f'attachment; filename="loopsteer-{query.what}.csv"'}
    return StreamingResponse(chunks(await anext(pages)), 200, saved_as, "text/csv")
