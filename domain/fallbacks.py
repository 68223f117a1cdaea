"""Where a run may go when its model fails: declared fallbacks that no override rules out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from ..events import limits
from ..events.definition import Definition, Failover
from ..events.errors import ChangeError, DefinitionError, listed, quoted
from ..events.loop import Detour, Selection
from ..events.model import Model
from ..events.override import CarriedOverride
from ..events.value import EMPTY, recast
from .effective import nearest_effort, replaces
from .menu import Menu
from .sweep import Overrides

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


@lru_cache(maxsize=1024)  # a fleet has many loops, and few settings
def fallbacks_of(
    menu: Menu, own: Selection, overrides: Overrides, effective: Selection
) -> tuple[Selection, ...]:
    """A loop's fallbacks in order."""
    return _reachable(menu, own, overrides, effective, effective.model)


@lru_cache(maxsize=1024)
def detours_of(
    menu: Menu, own: Selection, overrides: Overrides, effective: Selection
) -> Mapping[str, Detour]:
    """Where each failover would send a loop, for the cases that its fallbacks do not cover.

    Those are: a person's override replaces that fallback, the fallback has further fallbacks of its
    own, or the loop has a runtime from a catalog.
    """
    if not (menu.definition.fallbacks and effective.model):
        return EMPTY
    found, known = {}, (effective, *fallbacks_of(menu, own, overrides, effective))
    places = {it.model.served_at for it in known if it.model}
    for alias in _declared(menu, effective.model):
        with suppress(ChangeError):  # the loop's catalog entry lacks it
            name, (model, _) = alias, menu.model(alias)
            for override in overrides:
                target = override.set.model
                if target and override.is_conditional and replaces(menu, override, model):
                    name, (model, _) = target, menu.model(target)
            to = _moved_to(menu, effective, model, name)
            further = _reachable(menu, own, overrides, effective, model)
            further = tuple(it for it in further if it.model and it.model.served_at not in places)
            if name != alias or further or menu.runtime(to):
                found[alias] = recast(to, Detour, runtime=menu.runtime(to), fallbacks=further)
    return found or EMPTY


def small_of(
    menu: Menu, own: Selection, overrides: Overrides, effective: Selection
) -> Selection | None:
    """The small model of a loop's catalog entry, unless an override keeps the loop off it."""
    if option := menu.small_option:
        with suppress(ChangeError):  # the definition does not admit its transport
            model, alias = menu.model(option.alias)
            if not _is_moved_off(menu, own, overrides, model):
                return Selection.of(effective.mode, model, alias, option.default_effort)
    return None


def _reachable(
    menu: Menu,
    own: Selection,
    overrides: Sequence[CarriedOverride],
    effective: Selection,
    failing: Model | None,
) -> tuple[Selection, ...]:
    """The fallbacks of one model that the loop may use."""
    if not menu.definition.fallbacks or failing is None:
        return ()
    passed, found = {failing.served_at}, []
    for alias in _declared(menu, failing):
        with suppress(ChangeError):  # the loop's catalog entry lacks it
            model, _ = menu.model(alias)
            if model.served_at not in passed and not _is_moved_off(menu, own, overrides, model):
                passed.add(model.served_at)
                found.append(_moved_to(menu, effective, model, alias))
    return tuple(found)


def _moved_to(menu: Menu, selection: Selection, model: Model, alias: str) -> Selection:
    effort = nearest_effort(selection.effort, menu.efforts(model, alias))
    return Selection.of(selection.mode, model, alias, effort)


def _declared(menu: Menu, model: Model) -> Iterator[str]:
    """The aliases declared as a model's fallbacks, under whichever alias the loop has it."""
    for alias, chain in menu.definition.fallbacks.items():
        if alias in menu.models and menu.models[alias].served_at == model.served_at:
            yield from chain


def _is_moved_off(
    menu: Menu, own: Selection, overrides: Sequence[CarriedOverride], model: Model
) -> bool:
    """Whether an override has taken the loop off this model, or would if the loop were on it."""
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
