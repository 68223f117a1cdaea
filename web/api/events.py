"""The journal as server-sent events. An event's id is the cursor that resumes after it."""

import re
from collections.abc import AsyncIterator
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ...client import Entry, Steer
from ...client.inspecting import stand_in
from ...events.errors import ChangeError, LoopsteerError, Unavailable
from ...events.queries import GetJournal
from ...events.record import encode
from ...events.replies import JournalPage, Refused
from ..logins import Logins, login_of
from ..racing import first_to_end

MOST_STREAMS, MOST_FOR_A_USER = 256, 64
_RETRY = 1000  # milliseconds
_CURSOR = re.compile(r"(?:([ -~]{1,128}):)?([0-9]{1,18})")


async def events(request: Request) -> ASGIApp:
    logins: Logins = request.app.state.logins

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await stream(scope, receive, send)
        except Unavailable as error:
            if "text/event-stream" not in request.headers.get("accept", ""):
                raise
            await _come_back_later(error, _given_cursor(request))(scope, receive, send)

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        async with login_of(request) as login:
            journal_id, after = await _cursor(request, login.steer)
            if logins.streams >= MOST_STREAMS or login.streams >= MOST_FOR_A_USER:
                raise Unavailable("overloaded", "too many event streams are open; close one")
            response = EventSourceResponse(_events(login.steer, journal_id, after), send_timeout=30)
            login.streams += 1
            try:
                is_closing = await first_to_end(
                    response(scope, receive, send), logins.closing.wait()
                )
            finally:
                login.streams -= 1
            if is_closing:  # end the stream cleanly, so that its reader reconnects
                await send({"type": "http.response.body"})

    return answer


def _come_back_later(error: Unavailable, cursor: str | None) -> Response:
    """An EventSource gives up for good at any status but 200, and reconnects when a stream ends."""
    kept = cursor if _CURSOR.fullmatch(cursor or "") else None
    why = encode(Refused(error=error.problem)).decode()
    event = ServerSentEvent(why, event="unavailable", id=kept, retry=_RETRY)
    return Response(event.encode(), media_type="text/event-stream")


def _given_cursor(request: Request) -> str | None:
    return request.headers.get("last-event-id") or request.query_params.get("after")


async def _cursor(request: Request, steer: Steer) -> tuple[str, int]:
    given = _given_cursor(request)
    found = _CURSOR.fullmatch(given or "")
    if given is not None and not found:
        message = "Last-Event-ID and after take an event's id, or a position"
        raise ChangeError("bad_request", message, field="after")
    page = await steer.query(
        GetJournal(limit=1, journal_id=found[1] if found else None), JournalPage
    )
    after = int(found[2]) if found else page.head
    if after > page.head:
        message = f"position {after} is past the journal's last, {page.head}"
        raise ChangeError("journal_replaced", message, field="after")
    return page.journal_id, after


async def _events(steer: Steer, journal_id: str, after: int) -> AsyncIterator[Any]:
    # This empty event sets the cursor, in case the stream is cut before its first record.
    yield ServerSentEvent(id=f"{journal_id}:{after}")
    try:
        async for entry in steer.watch(after=after, journal_id=journal_id):
            yield _event(entry)
    except LoopsteerError as error:
        yield ServerSentEvent(encode(Refused(error=error.problem)).decode(), event="refused")


def _event(entry: Entry) -> ServerSentEvent:
    cursor = f"{entry.journal_id}:{entry.position}"
    try:
        _ = entry.record
    except ChangeError:
        return ServerSentEvent(stand_in(entry).decode(), event="corrupt", id=cursor)
    return ServerSentEvent(entry.stored.decode(), id=cursor)
