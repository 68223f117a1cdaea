"""Definitions: their revisions, what differs between two, and their rollouts."""

import asyncio

from starlette.responses import Response

from ....events import queries, replies
from ....projections.revisions import definition_changes, is_prompt, prompt_diff
from ....wording.revisions import readable
from .. import actions
from ..visit import Visit


async def definitions(visit: Visit) -> Response:
    listed = await visit.ask(visit.filters(queries.ListDefinitions), replies.DefinitionsPage)
    return visit.page("definitions", listed=listed)


async def definition(visit: Visit) -> Response:
    name = visit.name
    status = await visit.ask(visit.filters(queries.GetRollout), replies.RolloutPage, name)
    new = visit.number("to") or status.definition.latest
    bases = {it.revision: it.base for it in status.definition.revisions}
    old = visit.number("from") or bases.get(new) or 1
    before, after = await asyncio.gather(
        visit.ask(queries.GetDefinition(revision=old), replies.DefinitionReply, name),
        visit.ask(queries.GetDefinition(revision=new), replies.DefinitionReply, name),
    )
    both = before.definition, after.definition
    diff = prompt_diff(*both, (f"{name}@{old}", f"{name}@{new}"))
    return visit.page(
        "definition",
        status=status,
        report=status.definition,
        old=old,
        new=new,
        shown=after.definition,
        changes=readable(it for it in definition_changes(*both) if not (diff and is_prompt(it))),
        diff=diff,
        actions=await actions.on(visit, status.definition),
    )
