"""Overrides and rollouts: what is laid over the fleet, and how far it has come."""

import asyncio

from starlette.responses import Response

from ....events import queries, replies
from .. import actions
from ..visit import ROWS, Visit
from .incidents import latest_of


async def overrides(visit: Visit) -> Response:
    pages, definitions = await asyncio.gather(
        visit.ask_all(queries.ListOverrides(), replies.OverridesPage),
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
    )
    reports = [report for page in pages for report in page.overrides]
    reports.sort(key=lambda report: (report.active, report.updated_at), reverse=True)
    shown = len(reports) if visit.given("all") else sum(r.active for r in reports) + ROWS
    return visit.page(
        "overrides",
        reports=reports[:shown],
        more=len(reports) > shown,
        corrupt=[problem for page in pages for problem in page.corrupt],
        definitions=[report for page in definitions for report in page.definitions],
        actions=await actions.on(visit, None),
    )


async def override(visit: Visit) -> Response:
    status = await visit.ask(visit.filters(queries.GetOverride), replies.OverridePage, visit.name)
    offered = await actions.on(visit, status.override)
    incident = await latest_of(visit, visit.name) if status.override.evidence else None
    return visit.page(
        "override", status=status, report=status.override, incident=incident, actions=offered
    )
