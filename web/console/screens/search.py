"""Finds whatever has this id, key, label or name."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from starlette.responses import Response

from ....events import queries, replies
from ....events.errors import ChangeError, counted
from ....events.selector import requirements
from ....events.subjects import NAME, loop_for
from ....wording import overrides, spend_limits
from ....wording.layout import Cell, Link, State
from ..page import go_to
from ..visit import ROWS, Visit

LOOP_FILTERS = "selector", "definition", "mode", "model", "status"


class Match(NamedTuple):
    link: Link
    detail: Cell


async def search(visit: Visit) -> Response:
    if not (text := visit.given("q")):
        return go_to(visit.request, "/")
    exact, named, loops = await asyncio.gather(
        _exact(visit, text), _named(visit, text.lower()), _loops(visit, text)
    )
    if len(exact) == 1 and not (named or loops.next):
        id = exact[0].link.name
        if all(handle.id == id for handle in loops.handles):
            return go_to(visit.request, f"/loops/{id}")
    return visit.page("search", text=text, matches=[*exact, *named][:ROWS], loops=loops)


async def _exact(visit: Visit, text: str) -> list[Match]:
    """The loop with this id, and the one with this key. A key may begin or end with a space."""
    ids = {text: "this id"} if NAME.fullmatch(text) else {}
    ids |= {loop_for(key): "this key" for key in (text, visit.request.query_params["q"])}
    found = []
    for id, what in ids.items():
        with suppress(ChangeError):
            reply = await visit.ask(queries.GetHandle(), replies.HandleReply, id)
            status = State("resting" if reply.resting else reply.handle.status)
            found.append(Match(Link("loop", id), [f"has {what} ", status]))
    return found


async def _loops(visit: Visit, text: str) -> replies.LoopsPage:
    query = visit.filters(queries.ListLoops, *LOOP_FILTERS)
    query = replace(query, status=query.status or "all")
    with suppress(ChangeError):  # it is no selector
        if not query.selector and any(it.values or it.negated for it in requirements(text)):
            query, text = replace(query, selector=text), ""
    return await visit.ask(replace(query, search=text or None), replies.LoopsPage)


async def _named(visit: Visit, text: str) -> list[Match]:
    definitions, laid_over, models, limits, teams, proposals = await asyncio.gather(
        visit.ask_all(queries.ListDefinitions(), replies.DefinitionsPage),
        visit.ask_all(queries.ListOverrides(), replies.OverridesPage),
        visit.ask_all(queries.ListModels(), replies.ModelsPage),
        visit.ask_all(queries.ListSpendLimits(wait=False), replies.SpendLimitsPage),
        visit.ask(queries.ListTeams(), replies.TeamsReply),
        visit.ask(queries.ListProposals(limit=ROWS), replies.ProposalsPage),
    )

    def everything() -> Iterator[Match]:
        for definition in (it for page in definitions for it in page.definitions):
            yield Match(Link("definition", definition.name), counted(definition.loops, "loop"))
        for override in (it for page in laid_over for it in page.overrides):
            detail: Cell = [State(override.status), " ", overrides.summary(override)]
            yield Match(Link("override", override.name), detail)
        for model in (it for page in models for it in page.models):
            named = f"{model.alias} ({model.name})" if model.alias else model.name
            yield Match(Link("model", model.name, text=named), f"of {model.definition}")
        for limit in (it for page in limits for it in page.limits):
            yield Match(Link("spend_limit", limit.name), spend_limits.summary(limit))
        for team in teams.teams:
            yield Match(Link("team", team.name), ", ".join(team.definitions))
        for proposal in proposals.proposals:
            yield Match(Link("proposal", proposal.id), State(proposal.status))

    found = (it for it in everything() if text in (it.link.text or it.link.name).lower())
    return sorted(found, key=lambda it: it.link.name.lower() != text)
