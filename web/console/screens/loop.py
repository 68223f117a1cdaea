"""One loop: its setting, who decided it, and what has happened to it."""

import asyncio

from starlette.responses import Response

from ....client.inspecting import open_turns
from ....events import queries, replies
from ....events.loop import Handle
from ....events.record import decode_record
from ....events.value import now
from ....projections import Explanation, History, Step
from ....projections.runs import timeline
from ....wording.layout import Paragraph
from ....wording.loops import activity
from ....wording.spend_limits import over_a_loop
from ....wording.turns import still_open
from .. import actions
from ..visit import ROWS, Visit

_TURNS = 100


async def loop(visit: Visit) -> Response:
    name, version = visit.name, visit.number("version")
    reply = await visit.ask(queries.GetHandle(at_version=version), replies.HandleReply, name)
    handle = reply.handle
    until = handle.updated_at if version else None
    recent = queries.ListFleetTurns(loop=name, until=until, limit=_TURNS)
    explanation, steps, turns = await asyncio.gather(
        _explanation(visit, handle),
        _steps(visit, handle),
        visit.ask_aside(recent, replies.FleetTurnsPage),
    )
    oldest = handle.version - len(steps) + 1  # of the versions whose records are shown
    shown = [it for it in (turns.turns if turns else ()) if oldest == 1 or it.version >= oldest]
    return visit.page(
        "loop",
        handle=handle,
        status="resting" if reply.resting and not version else handle.status,
        present=None if version else await _present(visit, reply),
        causes=explanation.causes,
        timeline=timeline(steps, shown),
        turns=turns,
        earlier=oldest - 1,
        actions=[] if version else await actions.on(visit, handle),
    )


async def _present(visit: Visit, reply: replies.HandleReply) -> list[Paragraph]:
    """Says what runs now. It needs no index, and misses no open turn, however old."""
    name = reply.handle.id
    running, unended, limits = await asyncio.gather(
        open_turns(visit.login.steer, name),
        visit.ask(queries.ListTurns(open=True, limit=ROWS), replies.TurnsPage, name),
        visit.ask(queries.ListSpendLimits(loop=name, wait=False), replies.SpendLimitsPage),
    )
    return [
        *activity(reply.handle, *running, reply.resting),
        *still_open(unended.turns, now()),
        *over_a_loop(limits.limits),
    ]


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
