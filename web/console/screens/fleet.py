"""The fleet: what needs attention, what it runs on, and its loops."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from starlette.responses import Response

from ....events import queries, replies
from ....events.replies import Group
from ....wording.models import problem_of
from ..visit import Visit
from .incidents import health, outages
from .search import LOOP_FILTERS, search

_WAITING = queries.ListProposals(status="pending", limit=3)


class Share(NamedTuple):
    value: str
    wanted: int  # loops
    running: int  # open turns


async def fleet(visit: Visit) -> Response:
    if visit.given("q"):
        return await search(visit)
    listed, fault = visit.filters_or_fault(queries.ListLoops, *LOOP_FILTERS)
    summary, loops, models, overrides, definitions, limits = await asyncio.gather(
        visit.ask(queries.GetSummary(), replies.SummaryReply),
        visit.ask(listed, replies.LoopsPage),
        health(visit),
        visit.ask_all(queries.ListOverrides(), replies.OverridesPage),
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
        visit.ask_all(queries.ListSpendLimits(wait=False), replies.SpendLimitsPage),
    )
    current = await outages(visit, models)
    in_outage = {report.name for outage in current for report, _ in outage.failovers}
    laid_over = [it for page in overrides for it in page.overrides if it.active or it.sweeping]
    defined = [it for page in definitions for it in page.definitions]
    rollouts = [(it.name, it.rollout) for it in defined if it.rollout]
    return visit.page(
        "fleet",
        400 if fault else 200,
        fault=fault,
        summary=summary,
        total=sum(group.loops for group in summary.groups),
        shares={
            "model": _shares(summary.groups, lambda group: group.model or ""),
            "mode": _shares(summary.groups, lambda group: group.mode),
            "revision": _shares(summary.groups, lambda group: str(group.definition)),
        },
        loops=loops,
        definitions=[it.name for it in defined],
        aliases=sorted({it.alias or it.name for it in models}),
        requests=sum(model.requests for model in models),
        failures=sum(sum(model.failures.values()) for model in models),
        outages=current,
        unwell=[it for it in models if problem_of(it) and all(it not in o.models for o in current)],
        limits=[
            it for page in limits for it in page.limits if it.state != "ok" and not it.old_news
        ],
        overrides=[it for it in laid_over if it.name not in in_outage],
        rollouts=[(name, it) for name, it in rollouts if it.canary or it.moving or it.refused],
        waiting=await visit.ask(_WAITING, replies.ProposalsPage),
        canaries=await _canaries(visit, [name for name, it in rollouts if it.canary]),
    )


async def _canaries(visit: Visit, names: Sequence[str]) -> dict[str, object]:
    query = queries.GetRollout(limit=1)
    pages = await asyncio.gather(*(visit.ask_aside(query, replies.RolloutPage, it) for it in names))
    return {it.definition.name: it.comparison for it in pages if it and it.comparison}


def _shares(groups: Sequence[Group], value_of: Callable[[Group], str]) -> list[Share]:
    wanted, running = Counter[str](), Counter[str]()
    for group in groups:
        wanted[value_of(group)] += group.loops
        running[value_of(group)] += group.turns
    return [Share(value, loops, running[value]) for value, loops in wanted.most_common()]
