"""The part of `apply` and `check` that concerns spend limits."""

from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ...client import Steer
from ...domain.spend_terms import terms_of, unknown_definition, warnings_about
from ...events.definition import BoundDefinition
from ...events.queries import ListLoops, ListSpendLimits
from ...events.replies import LoopsPage, SpendLimitsPage
from ...events.spend_limit import SpendTerms
from ..fleet_file import FleetFile


class Surroundings(NamedTuple):
    """What the service has and the files lack."""

    limits: Mapping[str, SpendTerms] = {}
    definitions: Mapping[str, BoundDefinition] = {}


async def surroundings(steer: Steer, fleet: FleetFile, definitions: set[str]) -> Surroundings:
    pages = steer.pages(ListSpendLimits(wait=False), SpendLimitsPage)
    limits = {it.name: it async for page in pages for it in page.limits}
    limits = {name: it for name, it in limits.items() if name not in fleet.spend_limits}
    covered = {it.select.definition for it in map(terms_of, fleet.spend_limits.values())}
    names = (definitions if None in covered else definitions & covered) - fleet.definitions.keys()
    return Surroundings(limits, {n: (await steer.definition(n)).definition for n in sorted(names)})


def limit_warnings(fleet: FleetFile, around: Surroundings) -> list[str]:
    """What the files' limits would refuse, and what any limit would of the files' definitions."""
    own = {name: bound for name, (_, bound) in fleet.definitions.items()}
    found = [w for name, it in around.limits.items() for w in warnings_about(name, it, own)]
    for name, command in fleet.spend_limits.items():
        found += warnings_about(name, terms_of(command), {**around.definitions, **own})
    return found


async def likely_typos(
    steer: Steer, fleet: FleetFile, definitions: Collection[str]
) -> AsyncIterator[str]:
    """Warns of each limit that covers nothing, which would otherwise look like a safeguard."""
    for name, command in fleet.spend_limits.items():
        terms = terms_of(command)
        for warning in unknown_definition(name, terms, {*definitions, *fleet.definitions}):
            yield warning
        selector = terms.select.selector
        running = ListLoops(definition=terms.select.definition, status="running", limit=1)
        covered = replace(running, selector=selector)
        if selector and await _finds_any(steer, running) and not await _finds_any(steer, covered):
            why = f"no running loop has the labels {selector}"
            yield f"the spend limit {name} covers no loop yet, since {why}"


async def _finds_any(steer: Steer, query: ListLoops) -> bool:
    page = await steer.query(query, LoopsPage)
    return bool(page.handles or page.next)
