"""Outages: those that go on, with what can be done about each, and those that are over."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from starlette.responses import Response

from ....events import queries, replies
from ....events.health import ModelReport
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
    incident: Incident  # with the id 0 if no failover has put it in the journal
    failovers: list[tuple[OverrideReport, list[actions.Action]]]  # those in force
    models: list[ModelReport]  # its model, in each definition that has trouble with it
    movable: list[str]  # the definitions with no failover whose loops this user may move


async def incidents(visit: Visit) -> Response:
    listed = await visit.ask(visit.filters(queries.ListIncidents), replies.IncidentsPage)
    return visit.page("incidents", listed=listed, outages=await outages(visit, await health(visit)))


async def incident(visit: Visit) -> Response:
    query = query_from([("id", visit.name)], queries.ListIncidents)
    [found] = (await visit.ask(query, replies.IncidentsPage)).incidents
    until = min(found.ended_at + _MARGIN, now()) if found.ended_at else now()
    span = Span.between(found.began_at - _MARGIN, until)
    outage, charts = await asyncio.gather(
        _outage(visit, found, await health(visit)),
        charts_of(visit, queries.GetUsage(until=span.until), span, "model"),
    )
    return visit.page("incident", outage=outage, charts=charts)


async def health(visit: Visit) -> list[ModelReport]:
    pages = await visit.ask_all(queries.ListModels(), replies.ModelsPage)
    return [model for page in pages for model in page.models]


async def outages(visit: Visit, models: Sequence[ModelReport]) -> list[Outage]:
    """One for each model that is down now, whether or not it has a failover."""
    since = now().replace(second=0, microsecond=0)  # so that refreshes can share the answer
    page = await visit.ask(queries.ListIncidents(since=since), replies.IncidentsPage)
    down = {(it.provider, it.model, it.base_url): it for it in page.incidents if not it.ended_at}
    for began_at, at in sorted((it.failing_since, _at(it)) for it in models if it.failing_since):
        unrecorded = Incident(id=0, provider=at[0], model=at[1], base_url=at[2], began_at=began_at)
        down.setdefault(at, unrecorded)
    return [*await asyncio.gather(*(_outage(visit, it, models) for it in down.values()))]


async def latest_of(visit: Visit, failover: str) -> Incident | None:
    query = queries.ListIncidents(failover=failover, limit=1)
    for found in (await visit.ask(query, replies.IncidentsPage)).incidents:
        page = await visit.ask(queries.ListIncidents(id=found.id), replies.IncidentsPage)
        return page.incidents[0]
    return None


async def _outage(visit: Visit, incident: Incident, models: Sequence[ModelReport]) -> Outage:
    async def in_force(name: str) -> list[tuple[OverrideReport, list[actions.Action]]]:
        report = (await visit.ask(queries.GetOverride(), replies.OverridePage, name)).override
        is_failover = report.active and report.evidence
        return [(report, await actions.on(visit, report))] if is_failover else []

    each = await asyncio.gather(*map(in_force, () if incident.ended_at else incident.failovers))
    at = incident.provider, incident.model, incident.base_url
    troubled = [it for it in models if it.state != "well" and _at(it) == at]
    # Whoever may roll a definition out may also lay an override over its loops.
    stranded = [it.definition for it in troubled if it.failing_since]
    movable = [name for name in stranded if await actions.is_allowed(visit, "rollout", name)]
    return Outage(incident, [failover for found in each for failover in found], troubled, movable)


def _at(model: ModelReport) -> tuple[str, str, str]:
    return model.provider, model.name, model.base_url
