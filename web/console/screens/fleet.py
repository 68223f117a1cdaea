"""The fleet: what needs attention, what it runs on, and its loops."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from starlette.responses import Response

from ....events import queries, replies
from ....events.replies import Group
from ....wording.models import trouble
from ..visit import Visit


class Share(NamedTuple):
    value: str
    wanted: int  # loops
    running: int  # open turns


async def fleet(visit: Visit) -> Response:
    summary, loops, models, overrides, definitions = await asyncio.gather(
        visit.ask(queries.GetSummary(), replies.SummaryReply),
        _loops(visit),
        visit.ask_all(queries.ListModels(), replies.ModelsPage),
        visit.ask_all(queries.ListOverrides(), replies.OverridesPage),
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
    )
    rollouts = [(d.name, d.rollout) for page in definitions for d in page.definitions if d.rollout]
    return visit.page(
        "fleet",
        summary=summary,
        total=sum(group.loops for group in summary.groups),
        shares={
            "model": _shares(summary.groups, lambda group: group.model or ""),
            "mode": _shares(summary.groups, lambda group: group.mode),
            "revision": _shares(summary.groups, lambda group: str(group.definition)),
        },
        loops=loops,
        unwell=[m for page in models for m in page.models if trouble(m)],
        overrides=[o for page in overrides for o in page.overrides if o.active or o.sweeping],
        rollouts=[(name, r) for name, r in rollouts if r.canary or r.moving or r.refused],
    )


async def _loops(visit: Visit) -> replies.LoopsPage:
    query = visit.filters(queries.ListLoops, "selector", "definition", "mode", "model", "status")
    if not (start := visit.given("q")):
        return await visit.ask(query, replies.LoopsPage)
    # Loops are listed by id, so start the page just before the first id with this prefix.
    just_before = f"{start[:-1]}{chr(min(max(ord(start[-1]) - 1, 0), 127))}\x7f"
    page = await visit.ask(replace(query, after=query.after or just_before), replies.LoopsPage)
    found = tuple(handle for handle in page.handles if handle.id.startswith(start))
    return replace(page, handles=found, next=page.next if found == page.handles else None)


def _shares(groups: Sequence[Group], value_of: Callable[[Group], str]) -> list[Share]:
    wanted, running = Counter[str](), Counter[str]()
    for group in groups:
        wanted[value_of(group)] += group.loops
        running[value_of(group)] += group.turns
    return [Share(value, loops, running[value]) for value, loops in wanted.most_common()]
