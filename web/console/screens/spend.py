"""What the fleet spends, by any group, and the limits on that."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace
from starlette.responses import Response

from ....events import queries, replies
from ....events.errors import ChangeError, listed
from ....events.selector import as_labels
from ....events.spend_limit import SpendLimitReport
from ....wording.spend_limits import briefly
from .. import actions
from ..usage import SPANS, charts_of, span_named
from ..visit import ROWS, Visit

_GROUPS = "team", "definition", "model", "revision", "loop"
_MOST_STACKED, _MOST_KEYS = 8, 6


async def spend(visit: Visit) -> Response:
    span = span_named(name := visit.given("span") or "24h")
    teams, defined, sample, pages = await asyncio.gather(
        visit.ask(queries.ListTeams(), replies.TeamsReply),
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
        visit.ask(queries.ListLoops(status="all", limit=ROWS), replies.LoopsPage),
        visit.ask_all(queries.ListSpendLimits(wait=False), replies.SpendLimitsPage),
    )
    limits = sorted((it for page in pages for it in page.limits), key=lambda it: it.state == "ok")
    keys = [*dict.fromkeys(_keys_of(limits)), *(k for it in sample.handles for k in it.labels)]
    groups = [*_GROUPS, *(f"label:{key}" for key in dict.fromkeys(keys))]
    if not teams.teams:  # then the label stands in for them
        groups[:1] = ["label:team"] * ("team" in keys)
    label = visit.given("label")
    by = f"label:{label}" if label else visit.given("by") or groups[0]
    if by not in _GROUPS and not by.startswith("label:"):
        raise ChangeError("bad_request", f"group by label:KEY, or {listed(_GROUPS)}", field="by")

    scope, fault = visit.filters_or_fault(queries.GetUsage, "selector", "definition")
    query = replace(scope, since=span.since, by=(by,), dearest_first=True)
    found = None if fault else await visit.ask_aside(query, replies.UsagePage)
    are_few = found and len(found.rows) <= _MOST_STACKED and not query.after
    whole = replace(scope, after=None, limit=queries.GetUsage().limit)
    charts = found and await charts_of(visit, whole, span, by if are_few else "")
    offered = await asyncio.gather(*(actions.on(visit, it) for it in limits[:ROWS]))
    return visit.page(
        "spend",
        400 if fault else 200,
        fault=fault,
        definitions=[it.name for page in defined for it in page.definitions],
        span=name,
        spans=SPANS,
        by=by,
        groups=[*dict.fromkeys([*groups[: len(_GROUPS) + _MOST_KEYS], by])],
        keys=sorted({*keys}),
        found=found,
        charts=charts,
        limits=limits,
        actions=dict(zip((it.name for it in limits), offered, strict=False)),
        limit_on=lambda value: briefly([it for it in limits if _is_on(it, by, value, teams)]),
    )


def _labels_of(limit: SpendLimitReport) -> dict[str, str]:
    """The labels that a limit selects, if it selects by nothing but plain labels."""
    select = limit.select
    return (
        as_labels(select.selector, select.labels) if select.selector else {**select.labels}
    ) or {}


def _keys_of(limits: Iterable[SpendLimitReport]) -> list[str]:
    return [key for limit in limits for key in _labels_of(limit)]


def _is_on(limit: SpendLimitReport, by: str, value: str, teams: replies.TeamsReply) -> bool:
    """Whether a limit names this group or, for a team, one of its definitions."""
    if by.startswith("label:"):
        return _labels_of(limit).get(by.removeprefix("label:")) == value
    select = limit.select
    if by == "team":
        owners = [team.name for team in teams.teams if select.definition in team.owns]
        return value in (*select.teams, *owners)
    return by == "definition" and value == select.definition
