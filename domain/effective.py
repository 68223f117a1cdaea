"""The selection that a loop runs on: its own, with the overrides that it carries laid over it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..events.errors import ChangeError
from ..events.loop import Selection
from ..events.model import EFFORTS, Model
from ..events.override import CarriedOverride
from .menu import Menu


class Effective(NamedTuple):
    selection: Selection
    overridden: dict[str, str]  # a part, and the override that decides it
    effort_adjusted: bool = False


def refusal_of(menu: Menu, override: CarriedOverride) -> ChangeError | None:
    """Why a loop with this menu cannot carry the override."""
    try:
        if override.set.mode is not None:
            menu.mode(override.set.mode)
        if override.set.model is not None:
            menu.model(override.set.model)
            for alias in override.replaces:
                menu.alias(alias)
        if override.set.effort is not None:
            menu.check_effort(override.set.effort)
    except ChangeError as refusal:
        return refusal
    return None


def not_refused(menu: Menu, overrides: tuple[CarriedOverride, ...]) -> tuple[CarriedOverride, ...]:
    return tuple(override for override in overrides if refusal_of(menu, override) is None)


def effective_selection(
    menu: Menu, own: Selection, overrides: Sequence[CarriedOverride]
) -> Effective:
    """Applies the newest mode, then each model from the oldest on, then the newest effort."""
    if not overrides:
        return Effective(own, {})
    base, overridden = own, {}
    for override in overrides:
        if override.set.mode is not None:
            base = menu.mode(override.set.mode)
            overridden = dict.fromkeys(("mode", "model", "effort"), override.name)
    model, alias, wanted = base.model, base.model_alias, base.effort
    if model is None:
        return Effective(base, overridden)
    for override in overrides:
        if override.set.model is not None and replaces(menu, override, model):
            model, alias = menu.model(override.set.model)
            overridden["model"] = override.name
        if override.set.effort is not None:
            wanted, overridden["effort"] = override.set.effort, override.name
    effort = nearest_effort(wanted, menu.efforts(model, alias))
    if effort != wanted and "model" in overridden:
        overridden.setdefault("effort", overridden["model"])
    return Effective(Selection.of(base.mode, model, alias, effort), overridden, effort != wanted)


def replaces(menu: Menu, override: CarriedOverride, model: Model) -> bool:
    """Whether the override's own model takes this one's place."""
    keys, providers = [menu.alias(a).key for a in override.replaces], override.when_providers
    named = model.key in keys or model.provider in providers or not (keys or providers)
    return named and override.when_base_url in (None, model.base_url)


def nearest_effort(effort: str, supported: Sequence[str]) -> str:
    """The supported effort nearest to `effort`. `supported` ascends, so ties go to the lower."""
    return min(supported, key=lambda other: abs(EFFORTS.index(other) - EFFORTS.index(effort)))
