"""A loop that begins while loopsteer cannot be reached, where its definition allows that."""

from collections.abc import Mapping
from datetime import datetime

from ..events.definition import BoundDefinition
from ..events.errors import ChangeError
from ..events.loop import Handle, Revision
from ..events.value import EMPTY, recast
from .fallbacks import fallbacks_of
from .menu import Menu


def offline_handle(
    name: str,
    revision: Revision,
    definition: BoundDefinition,
    mode: str | None,
    now: datetime,
    labels: Mapping[str, str] = EMPTY,
) -> Handle:
    """The Handle at version 0: the definition's own setting, with no change or override."""
    if not definition.start_offline:
        message = f"{revision} does not say start_offline, so a turn must pin a version"
        raise ChangeError("bad_request", message, field="stale.definition")
    menu = Menu(definition)
    own = menu.mode(definition.initial_mode if mode is None else mode)
    return recast(
        own,
        Handle,
        id=name,
        version=0,
        status="running",
        definition=revision,
        catalog=None,
        labels=labels,
        modes=tuple(menu.modes),
        runtime=None,
        overrides=(),
        updated_at=now,
        updated_by="",
        fallbacks=fallbacks_of(menu, own, (), own),
    )
