"""The fleet's log and turns, on screen and as CSV, and the proof that they are whole."""

import csv
import io
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from ....client import Steer
from ....events import limits, queries, replies
from ....events.errors import LoopsteerError, Unavailable, at_place
from ....events.parsing import parse
from ....events.record import encode
from ....projections import Checkpoint, TurnVerifier, Verifier
from ....projections.checkpoint import corrupt
from ....projections.numbers import as_number
from ..visit import Visit, read_form

P = TypeVar("P", bound=replies.Page)

_SCOPE = "since", "until", "selector"
_LOG_COLUMNS = (
    *("position", "time", "kind", "name", "version", "type", "actor", "reason", "labels"),
    *("loops", "changes"),
)
_TURN_COLUMNS = (
    *("loop", "turn", "started_at", "ended_at", "version", "actor", "outcome", "model"),
    *("served_model", "fallback", "continues", "failure", "stale", "usage", "cost", "labels"),
)


async def log(visit: Visit) -> Response:
    return visit.page("log", found=await visit.ask(_log_query(visit), replies.LogPage))


async def turns(visit: Visit) -> Response:
    return visit.page("turns", found=await visit.ask(_turns_query(visit), replies.FleetTurnsPage))


async def log_csv(visit: Visit) -> Response:
    return await _csv(visit, _log_query(visit), replies.LogPage, lambda p: p.lines, _LOG_COLUMNS)


async def turns_csv(visit: Visit) -> Response:
    query = _turns_query(visit)
    return await _csv(visit, query, replies.FleetTurnsPage, lambda p: p.turns, _TURN_COLUMNS)


async def verify(visit: Visit) -> Response:
    if visit.request.method != "POST":
        return visit.page("verify", proof=None, error=None)
    text = (await read_form(visit.request, limits.MESSAGE)).get("checkpoint", "").strip()
    with at_place("the checkpoint"):
        checkpoint = parse(text.encode(), Checkpoint) if text else None
    state = visit.request.app.state
    if getattr(state, "verifying", False):
        raise Unavailable("overloaded", "another verification is under way; try again shortly")
    state.verifying = True
    try:
        return visit.page("verify", proof=await _prove(visit.login.steer, checkpoint), error=None)
    except LoopsteerError as error:
        if error.kind != "journal_corrupt":
            raise
        return visit.page("verify", 422, proof=None, error=error)
    finally:
        state.verifying = False


async def _prove(steer: Steer, checkpoint: Checkpoint | None) -> tuple[Verifier, TurnVerifier]:
    """The turns come first, so that the journal that is read has every record that they pin."""
    of_turns = TurnVerifier(checkpoint.turns if checkpoint else None)
    async for entry in steer.journal(turns=True):
        of_turns.add(entry.position, entry.stored)
    of_turns.finish()
    verifier = Verifier(checkpoint, pins=of_turns.pins)
    async for entry in steer.journal():
        if entry.position != (due := verifier.records + 1):
            raise corrupt(f"position {due} is missing from the journal", due)
        verifier.add(entry.position, entry.stored, entry.aggregate)
    verifier.finish()
    return verifier, of_turns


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
    """Page by page. If one fails, the download breaks off, and never looks complete."""
    steer, as_cell = visit.login.steer, visit.request.app.state.settings.as_cell
    query = replace(query, limit=1000)

    def cell(value: Any) -> object:
        if value is None or type(value) in (int, float):
            return as_number(value)
        if isinstance(value, bool):
            return value
        return as_cell(value if isinstance(value, str) else encode(value).decode().strip('"'))

    def text(rows: Iterable[Iterable[object]]) -> str:
        csv.writer(buffer := io.StringIO()).writerows(rows)
        return buffer.getvalue()

    async def chunks(page: P) -> AsyncIterator[str]:
        yield "\ufeff" + text([columns])  # the mark that makes Excel read UTF-8
        while True:
            yield text([cell(getattr(item, name)) for name in columns] for item in items(page))
            if page.next is None:
                return
            page = await steer.query(replace(query, after=page.next), reply)

    saved_as = {"Content-Disposition": f'attachment; filename="loopsteer-{query.what}.csv"'}
    return StreamingResponse(chunks(await steer.query(query, reply)), 200, saved_as, "text/csv")
