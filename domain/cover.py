"""Which spend limits cover a loop, and which models they let it call."""

from collections.abc import Container, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple, Self
from zlib import crc32

from ..events.definition import BoundDefinition
from ..events.diversion import Diversion
from ..events.loop import Handle, Revision, Selection
from ..events.model import Model
from ..events.record import encode
from ..events.spend_limit import KIND, SpendLimit
from .active_override import is_about
from .effective import nearest_effort
from .prices import cost_of
from .tokens import Tokens

_TYPICAL = Tokens(input=20_000, output=2000)


class LimitsInForce:
    """All of a fleet's spend limits at one moment, as the service and its clients share them."""

    def __init__(self, limits: Iterable[SpendLimit] = ()) -> None:
        self.by_name = {limit.name: limit for limit in sorted(limits, key=lambda it: it.name)}
        hashes = [(limit.record_hash, limit.owned) for limit in self.by_name.values()]
        self.digest = crc32(encode(hashes)) + 1 if hashes else 0
        self.covering = lru_cache(maxsize=1024)(self._covering)

    def bar_as_unpriced(self, handle: Handle, model: Model | None) -> bool:
        """Whether the model has no price, and a limit covers the loop."""
        is_unpriced = self.digest and typical_cost(model) is None
        return bool(is_unpriced and self.covering(handle.definition, handle.labels))

    def _covering(self, definition: Revision, labels: Mapping[str, str]) -> tuple[SpendLimit, ...]:
        return tuple(it for it in self.by_name.values() if _covers(it, definition, labels))


class Cover(NamedTuple):
    """The limits over one loop, the names of those that are reached, and its models by alias."""

    limits: tuple[SpendLimit, ...]
    reached: tuple[str, ...]
    models: Mapping[str, Model]

    @classmethod
    def of(
        cls,
        limits: tuple[SpendLimit, ...],
        reached: Container[str],
        handle: Handle,
        definition: BoundDefinition | None,
    ) -> Self:
        """Builds a loop's Cover. A loop from a catalog can reach only its fallbacks."""
        names = tuple([it.name for it in limits if it.name in reached or not it.dollars])
        if definition and not handle.runtime:
            return cls(limits, names, definition.models)
        listed = list[Handle | Selection]([handle, *handle.fallbacks])
        return cls(limits, names, {it.model_alias or "": it.model for it in listed if it.model})

    def capping(self, model: Model | None) -> list[SpendLimit]:
        """The limits that must have room for a request to this model."""
        if typical_cost(model) == 0:
            return [limit for limit in self.limits if _halts(limit)]
        return [limit for limit in self.limits if not self._lets_through(limit, model)]

    def barring(self, model: Model | None) -> SpendLimit | None:
        """The limit that refuses a request to this model, preferring one with no `then_model`."""
        full = [it for it in self.capping(model) if it.name in self.reached] if self.reached else []
        if full:
            return min(full, key=lambda limit: limit.then_model is not None)
        return self.limits[0] if self.limits and typical_cost(model) is None else None

    def over(self, handle: Handle) -> Handle:
        """Diverts the Handle to a `then_model`, if its own model is barred and that one is not."""
        for limit in self.limits if self.reached and self.barring(handle.model) else ():
            then = self._then(limit)
            if limit.then_model and then and limit.name in self.reached and not self.barring(then):
                by = Diversion(
                    record=f"{KIND}.{limit.name}.{limit.version}",
                    record_hash=limit.record_hash,
                    model=limit.then_model,
                    instead_of=handle.model_alias,
                    each_loop=limit.each_loop,
                    unlisted=then.at_effort(nearest_effort(handle.effort, then.supported_efforts)),
                )
                return handle.diverted(by)
        return handle

    def _then(self, limit: SpendLimit) -> Model | None:
        return self.models.get(limit.then_model) if limit.then_model else None

    def _lets_through(self, limit: SpendLimit, model: Model | None) -> bool:
        """True for the limit's own `then_model`, and for another limit's that is no dearer."""
        if limit.then_model is None or model is None:
            return False
        own, cost = typical_cost(self._then(limit)), typical_cost(model)
        named = (it.served_at for it in map(self._then, self.limits) if it)
        return own is not None and cost is not None and cost <= own and model.served_at in named


def is_diverted(handle: Handle) -> bool:
    """Whether a spend limit has chosen the Handle's model."""
    return handle.diverted_by is not None and handle.diverted_by.kind == KIND


def _covers(limit: SpendLimit, definition: Revision, labels: Mapping[str, str]) -> bool:
    is_theirs = any(fnmatchcase(definition.name, pattern) for pattern in limit.owned)
    return (is_theirs or not limit.select.teams) and is_about(limit.select, definition, labels)


def _halts(limit: SpendLimit) -> bool:
    """Whether the limit refuses even free models."""
    return not limit.dollars and limit.then_model is None


@lru_cache(maxsize=1024)
def typical_cost(model: Model | None) -> float | None:
    """A guess at one request's cost: 0 for a free model, and None for one with no price."""
    return cost_of(model, _TYPICAL) if model else None
