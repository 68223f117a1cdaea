"""Where a run may go when its model fails: declared fallbacks that no override rules out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..events import limits
from ..events.definition import Definition, Failover
from ..events.errors import ChangeError, DefinitionError, listed, quoted
from ..events.loop import Selection
from ..events.model import Model
from ..events.override import CarriedOverride
from .effective import effective_selection, nearest_effort, replaces
from .menu import Menu

_LONGEST = 86400  # seconds


def checked_fallbacks(definition: Definition) -> Mapping[str, tuple[str, ...]]:
    aliases = [*definition.models]
    for failing, chain in definition.fallbacks.items():
        named = [failing, *chain]
        if unknown := [alias for alias in named if alias not in aliases]:
            why = f"{quoted(unknown[0])} is no alias; the aliases are {listed(aliases)}"
        elif isinstance(chain, str) or not 1 <= len(chain) <= limits.FALLBACKS:
            why = f"list 1 to {limits.FALLBACKS} aliases"
        elif len({definition.models[alias].served_at for alias in named}) < len(named):
            why = "each must be another model or endpoint than it, and than the others"
        else:
            continue
        message = f"the fallbacks of {quoted(failing)}: {why}"
        raise DefinitionError("invalid_fallback", message, field="fallbacks", allowed=aliases)
    return {failing: tuple(chain) for failing, chain in definition.fallbacks.items()}


def checked_failover(failover: Failover) -> Failover:
    times = failover.hold, failover.timeout, _LONGEST if failover.slow is None else failover.slow
    if failover.after < 1 or not all(0 < seconds <= _LONGEST for seconds in times):
        message = (
            "failover needs `after` of at least 1, and `hold`, `timeout` and `slow` "
            "of more than 0 seconds and up to a day"
        )
        raise DefinitionError("invalid_failover", message, field="failover")
    return failover


def fallbacks_of(
    menu: Menu, own: Selection, overrides: Sequence[CarriedOverride], effective: Selection
) -> tuple[Selection, ...]:
    """A loop's fallbacks in order. After a failover, its own model comes last among them."""
    if not menu.definition.fallbacks or effective.model is None:
        return ()
    peoples = [override for override in overrides if not override.is_automatic]
    wanted = without_failovers(menu, own, overrides)
    assert wanted.model is not None
    passed = {wanted.model.served_at, effective.model.served_at}
    found = []
    for alias in (*declared(menu, wanted.model), *declared(menu, effective.model)):
        with suppress(ChangeError):  # the loop's catalog entry lacks it
            model, _ = menu.model(alias)
            if model.served_at not in passed and not _is_moved_off(menu, own, peoples, model):
                passed.add(model.served_at)
                effort = nearest_effort(wanted.effort, menu.efforts(model, alias))
                found.append(Selection.of(wanted.mode, model, alias, effort))
    if wanted.model.served_at != effective.model.served_at:
        own_alias = wanted.model_alias or next(_aliases_with_fallbacks(menu, wanted.model), None)
        found += [replace(wanted, model_alias=own_alias)] if own_alias else []
    return tuple(found)


def without_failovers(
    menu: Menu, own: Selection, overrides: Sequence[CarriedOverride]
) -> Selection:
    """What a loop would run on if only people's overrides applied."""
    peoples = [override for override in overrides if not override.is_automatic]
    return effective_selection(menu, own, peoples).selection


def declared(menu: Menu, model: Model) -> Iterator[str]:
    """The fallbacks of a model, however the loop came by it."""
    for alias in _aliases_with_fallbacks(menu, model):
        yield from menu.definition.fallbacks[alias]


def _aliases_with_fallbacks(menu: Menu, model: Model) -> Iterator[str]:
    for alias in menu.definition.fallbacks:
        if alias in menu.models and menu.models[alias].served_at == model.served_at:
            yield alias


def _is_moved_off(
    menu: Menu, own: Selection, overrides: Sequence[CarriedOverride], model: Model
) -> bool:
    """Whether one of the overrides has taken the loop off this model, or names it for that."""
    modes = [override.set.mode for override in overrides if override.set.mode is not None]
    beneath = (menu.mode(modes[-1]) if modes else own).model
    assert beneath is not None
    for override in overrides:
        if override.set.model is None:
            continue
        target = menu.alias(override.set.model)
        concerned = override.is_conditional or beneath.served_at == model.served_at
        if concerned and replaces(menu, override, model) and target.served_at != model.served_at:
            return True
        beneath = target if replaces(menu, override, beneath) else beneath
    return False
