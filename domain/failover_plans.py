"""The failovers that a definition's revisions declare: one for each model with fallbacks."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from ..events.definition import BoundDefinition, Failover
from ..events.model import Model


class Plan(NamedTuple):
    """What some revisions of a definition declare for one of its models."""

    name: str  # of its override
    definition: str
    revisions: tuple[int, ...]
    alias: str
    model: Model
    fallbacks: dict[str, Model]  # in order
    settings: Failover


def plans(revisions: Sequence[BoundDefinition]) -> list[Plan]:
    """Revisions that declare the same fallbacks share a plan, with the newest one's settings."""
    found: dict[str, Plan] = {}
    for number, definition in enumerate(revisions, 1):
        for alias, chain in definition.fallbacks.items() if definition.failover.auto else ():
            models = {each: definition.models[each] for each in (alias, *chain)}
            what = repr([definition.name, [(each, m.served_at) for each, m in models.items()]])
            words = "".join(c if c.isascii() and c.isalnum() else "-" for c in alias[:32])
            digest = sha256(what.encode()).hexdigest()[:6]
            name = f"failover-{definition.name[:64]}-{words}-{digest}"
            earlier = found[name].revisions if name in found else ()
            model = models.pop(alias)
            found[name] = Plan(
                name, definition.name, (*earlier, number), alias, model, models, definition.failover
            )
    return [*found.values()]
