"""Outages: those that go on, with what can be done about each, and those that are over."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from starlette.responses import Response

from ....events import queries, replies
from ....events.incident import Incident
from ....events.override import OverrideReport
from ....events.value import now
from ...api.addresses import query_from
from .. import actions
from ..charts import Span
from ..usage import charts_of
from ..visit import Visit

_MARGIN = timedelta(minutes=15)  # that the charts show before and after


class Outage(NamedTuple):
    incident: Incident
    failovers: list[tuple[OverrideReport, list[actions.Action]]]  # those in force


async def incidents(visit: Visit) -> Response:
    listed, current = await asyncio.gather(
        visit.ask(visit.filters(queries.ListIncidents), replies.IncidentsPage), outages(visit)
    )
    return visit.page("incidents", listed=listed, outages=current)


async def incident(visit: Visit) -> Response:
    query = query_from([("id", visit.name)], queries.ListIncidents)
    [found] = (await visit.ask(query, replies.IncidentsPage)).incidents
    until = min(found.ended_at + _MARGIN, now()) if found.ended_at else now()
    span = Span.between(found.began_at - _MARGIN, until)
    [outage], charts = await asyncio.gather(
        _with_failovers(visit, [found]),
        charts_of(visit, queries.GetUsage(until=span.until), span, "model"),
    )
    return visit.page("incident", outage=outage, charts=charts)


async def outages(visit: Visit) -> list[Outage]:
    """The incidents that go on now."""
    since = now().replace(second=0, microsecond=0)  # so that refreshes can share the answer
    page = await visit.ask(queries.ListIncidents(since=since), replies.IncidentsPage)
    return await _with_failovers(visit, [it for it in page.incidents if it.ended_at is None])


async def latest_of(visit: Visit, failover: str) -> Incident | None:
    query = queries.ListIncidents(failover=failover, limit=1)
    for found in (await visit.ask(query, replies.IncidentsPage)).incidents:
        page = await visit.ask(queries.ListIncidents(id=found.id), replies.IncidentsPage)
        return page.incidents[0]
    return None


async def _with_failovers(visit: Visit, incidents: Sequence[Incident]) -> list[Outage]:
    async def in_force(name: str) -> list[tuple[OverrideReport, list[actions.Action]]]:
        report = (await visit.ask(queries.GetOverride(), replies.OverridePage, name)).override
        is_failover = report.active and report.evidence
        return [(report, await actions.on(visit, report))] if is_failover else []

    async def outage(incident: Incident) -> Outage:
        each = await asyncio.gather(*map(in_force, () if incident.ended_at else incident.failovers))
        return Outage(incident, [failover for found in each for failover in found])

    return [*await asyncio.gather(*map(outage, incidents))]
