"""One loop: its setting, who decided it, and what has happened to it."""

import asyncio
from typing import Any

from starlette.responses import Response

from ....client.inspecting import open_turns
from ....events import queries, replies
from ....events.loop import Handle
from ....events.record import decode_record
from ....projections import Explanation, History, Step
from ....wording.loops import activity
from .. import actions
from ..visit import ROWS, Visit

_RUNS = 15


async def loop(visit: Visit) -> Response:
    name, version = visit.name, visit.number("version")
    reply = await visit.ask(queries.GetHandle(at_version=version), replies.HandleReply, name)
    handle = reply.handle
    until = handle.updated_at if version else None
    explanation, steps, runs = await asyncio.gather(
        _explanation(visit, handle),
        _steps(visit, handle),
        visit.ask_aside(
            queries.ListFleetTurns(loop=name, until=until, limit=_RUNS), replies.FleetTurnsPage
        ),
    )
    timeline: list[tuple[Any, str, object]] = [(step.record.time, "change", step) for step in steps]
    timeline += [(turn.started_at, "run", turn) for turn in (runs.turns if runs else ())]
    running = None if version else await open_turns(visit.login.steer, name)
    return visit.page(
        "loop",
        handle=handle,
        activity=activity(handle, *running, reply.resting) if running else (),
        causes=explanation.causes,
        timeline=sorted(timeline, key=lambda item: item[0], reverse=True),
        runs_known=runs is not None,
        earlier=max(handle.version - ROWS, 0),
        actions=[] if version else await actions.on_loop(visit, handle),
    )


async def _explanation(visit: Visit, handle: Handle) -> Explanation:
    """Returns the causes of a setting. They take several reads, so they are cached by version."""
    key = "explanation", handle.id, handle.version, handle.updated_at, handle.diverted_by
    found: Explanation | None = visit.login.known.get(key)
    if found is None:
        found = await visit.login.steer.explain(
            handle.id, at_version=handle.version, diverted_by=handle.diverted_by
        )
    visit.login.known[key] = found
    return found


async def _steps(visit: Visit, handle: Handle) -> list[Step]:
    history, after = History(), max(handle.version - ROWS, 0)
    if after:
        query_before = queries.GetHandle(at_version=after)
        before = await visit.ask(query_before, replies.HandleReply, handle.id)
        history.handles[handle.id] = before.handle
    steps: list[Step] = []
    while (left := handle.version - after - len(steps)) > 0:
        query = queries.GetHistory(after=after + len(steps), limit=left)
        page = await visit.ask(query, replies.HistoryPage, handle.id)
        steps += [history.add(decode_record(bytes(stored))) for stored in page.records]
        if page.next is None:
            break
    return steps
