"""How overrides lie over a loop's own selection."""

from collections.abc import Sequence
from typing import NamedTuple

from ..events.errors import ChangeError
from ..events.loop import Selection
from ..events.model import EFFORTS
from ..events.override import Layer
from .menu import Menu


class Layered(NamedTuple):
    selection: Selection
    overridden: dict[str, str]  # a part, and the override that decides it
    effort_adjusted: bool = False


def refusal_of(menu: Menu, layer: Layer) -> ChangeError | None:
    """Why a loop with this menu cannot carry the layer."""
    try:
        if layer.set.mode is not None:
            menu.mode(layer.set.mode)
        if layer.set.model is not None:
            menu.model(layer.set.model)
            for alias in layer.replaces:
                menu.alias(alias)
        if layer.set.effort is not None:
            menu.check_effort(layer.set.effort)
    except ChangeError as refusal:
        return refusal
    return None


def lay_over(menu: Menu, own: Selection, layers: Sequence[Layer]) -> Layered:
    """The newest mode, then each model from the oldest on, then the newest effort."""
    if not layers:
        return Layered(own, {})
    base, overridden = own, {}
    for layer in layers:
        if layer.set.mode is not None:
            base = menu.mode(layer.set.mode)
            overridden = dict.fromkeys(("mode", "model", "effort"), layer.name)
    model, alias, wanted = base.model, base.model_alias, base.effort
    if model is None:
        return Layered(base, overridden)
    for layer in layers:
        if layer.set.model is not None and (
            not layer.replaces or model.key in [menu.alias(a).key for a in layer.replaces]
        ):
            model, alias = menu.model(layer.set.model)
            overridden["model"] = layer.name
        if layer.set.effort is not None:
            wanted, overridden["effort"] = layer.set.effort, layer.name
    effort = _nearest(wanted, menu.efforts(model, alias))
    if effort != wanted and "model" in overridden:
        overridden.setdefault("effort", overridden["model"])
    selection = Selection(
        mode=base.mode, model=model.at_effort(effort), effort=effort, model_alias=alias
    )
    return Layered(selection, overridden, effort != wanted)


def next_step(carried: Sequence[Layer], due: Sequence[Layer]) -> tuple[Layer, bool] | None:
    """The layer to apply (True) or remove (False) next, to get from `carried` towards `due`.

    Applying comes first, so that a loop passed from one failover to another never touches the
    failing model in between.
    """
    remaining = (layer.effect for layer in carried)
    for layer in due:
        if layer.effect not in remaining:  # consumes the iterator, so order counts too
            return layer, True
    names = {layer.name for layer in due}
    return next(((layer, False) for layer in carried if layer.name not in names), None)


def has_moved(name: str, then: Sequence[Layer], now: Sequence[Layer]) -> bool:
    """Whether an override has come, gone, changed or been put on top of another meanwhile."""

    def place(layers: Sequence[Layer]) -> tuple[object, set[str], set[str]]:
        names = [layer.name for layer in layers]
        if name not in names:
            return None, set(), set()
        at = names.index(name)
        return layers[at].effect, set(names[:at]), set(names[at + 1 :])

    (old, _, was_above), (new, is_below, _) = place(then), place(now)
    return old != new or not was_above.isdisjoint(is_below)


def _nearest(effort: str, supported: Sequence[str]) -> str:
    """`supported` ascends, so a tie goes to the lower."""
    return min(supported, key=lambda other: abs(EFFORTS.index(other) - EFFORTS.index(effort)))
