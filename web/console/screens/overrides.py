"""Overrides and rollouts: what is laid over the fleet, and how far it has come."""

import asyncio

from starlette.responses import Response

from ....events import commands, queries, replies
from ..visit import ROWS, Visit

_ANY_NAME = "console"


async def overrides(visit: Visit) -> Response:
    pages, definitions, may = await asyncio.gather(
        visit.ask_all(queries.ListOverrides(), replies.OverridesPage),
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
        visit.may(commands.SetOverride(), _ANY_NAME),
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
        may=may,
    )


async def override(visit: Visit) -> Response:
    status = await visit.ask(visit.filters(queries.GetOverride), replies.OverridePage, visit.name)
    report, actions = status.override, (commands.SetOverride(), commands.Revert())
    offered = (commands.KeepFailover(), commands.EndFailover()) if report.evidence else actions
    may = [each.verb for each in offered if report.active and await visit.may(each, visit.name)]
    return visit.page("override", status=status, report=report, may=may)
