"""The part of `apply` and `check` that concerns spend limits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...client import Handle, Steer
from ...domain.active_override import is_about
from ...domain.spend_terms import terms_of, unknown_definition, warnings_about
from ...events.definition import BoundDefinition
from ...events.spend_limit import SpendTerms
from ..fleet_file import FleetFile


class Surroundings(NamedTuple):
    """What the service has and the files lack."""

    limits: Mapping[str, SpendTerms] = {}
    definitions: Mapping[str, BoundDefinition] = {}


async def surroundings(steer: Steer, fleet: FleetFile, definitions: set[str]) -> Surroundings:
    limits = {it.name: it async for it in steer.spend_limits() if it.name not in fleet.spend_limits}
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


def likely_typos(
    fleet: FleetFile, definitions: Collection[str], running: Sequence[Handle]
) -> Iterator[str]:
    """Warns of each limit that covers nothing, which would otherwise look like a safeguard."""
    for name, command in fleet.spend_limits.items():
        terms = terms_of(command)
        yield from unknown_definition(name, terms, {*definitions, *fleet.definitions})
        loops = [it for it in running if terms.select.definition in (None, it.definition.name)]
        if loops and not any(is_about(terms.select, it.definition, it.labels) for it in loops):
            why = f"no running loop has the labels {terms.select.selector}"
            yield f"the spend limit {name} covers no loop yet, since {why}"
