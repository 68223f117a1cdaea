"""Applies a batch of changes to a loop's own selection: all of it, or none."""

from collections.abc import Sequence

from ..events.commands import ChangeEffort, ChangeItem, ChangeMode, ChangeModel
from ..events.errors import ChangeError, quoted
from ..events.loop import Selection
from .menu import Menu
from .models import lacks_effort


def select(
    menu: Menu, own: Selection, chosen: Sequence[str], batch: Sequence[ChangeItem]
) -> tuple[Selection, tuple[str, ...]]:
    """The selection after the batch, and which of its parts a live change has then chosen.

    Every item is checked, also one that a later item replaces: modes first, then models, then
    efforts. The last of each sort counts.
    """
    model, alias, effort = own.model, own.model_alias, own.effort
    parts, blamed = set(chosen), None
    try:
        for index, item in enumerate(batch):  # noqa: B007 - the handler below reads it
            if isinstance(item, ChangeMode):
                own, parts = menu.mode(item.mode), set()
                model, alias, effort = own.model, own.model_alias, own.effort
        for index, item in enumerate(batch):
            if isinstance(item, ChangeModel):
                (model, alias), blamed = menu.model(item.model), index
                parts.add("model")
        for index, item in enumerate(batch):
            if isinstance(item, ChangeEffort):
                menu.check_effort(item.effort)
                effort, blamed = item.effort, index
                parts.add("effort")
    except ChangeError as refusal:
        refusal.index = index
        if refusal.kind == "invalid_effort":
            refusal.allowed = refusal.allowed and menu.efforts(model, alias)
        raise
    if model is None or blamed is None:
        return own, tuple(sorted(parts))

    supported = menu.efforts(model, alias)
    if effort not in supported:
        message = lacks_effort(alias or quoted(model.name), supported, effort)
        raise ChangeError(
            "invalid_effort", message, field="effort", index=blamed, allowed=supported
        )
    if alias is None and model.at_effort(own.effort) == own.model:
        alias = own.model_alias  # spelling out the model that it has is no change
    return Selection.of(own.mode, model, alias, effort), tuple(sorted(parts))
