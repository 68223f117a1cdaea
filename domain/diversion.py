"""Lays the active failovers over a Handle. It only looks up what the loop's record lists."""

from msgspec.structs import replace

from ..events.diversion import ActiveFailover, Diversion, Failovers
from ..events.loop import Handle
from .active_override import share


def diverted(handle: Handle, failovers: Failovers, new_run: str | None = None) -> Handle:
    """The Handle that a turn gets. `new_run` is the id of a turn that begins a run.

    While a model is coming back, that id decides whether the run is in the share that tries it.
    """
    for failover in failovers.active:
        by = _diversion_of(handle, failover)
        if by and not (new_run and by.percent and share(by.name, new_run) >= by.percent):
            handle = handle.diverted(by)
    return handle


def defied_by(handle: Handle, failovers: Failovers) -> str | None:
    """The name of a failover that keeps loops off this Handle's model, though not this loop."""
    place = handle.definition.name, handle.model and handle.model.served_at
    names = (it.diversion.name for it in failovers.active if (it.definition, it.served_at) == place)
    return next(names, None)


def is_handed_over(runs_on: Handle, chose_model: bool, wanted: Handle) -> bool:
    """Whether a failover moves an open turn. A run that chose its own fallback stays on it."""
    by = wanted.diverted_by
    return bool(by and by.percent is None and not chose_model and runs_on.model != wanted.model)


def by_detour(by: Diversion, handle: Handle) -> Diversion:
    """Adjusts a failover's diversion for a loop whose override replaces that fallback."""
    detour = handle.detours.get(by.model)
    return replace(by, model=detour.model_alias) if detour else by


def _diversion_of(handle: Handle, failover: ActiveFailover) -> Diversion | None:
    model, by = handle.model, failover.diversion
    if not (
        model
        and model.served_at == failover.served_at
        and handle.definition.name == failover.definition
        and handle.definition.revision in failover.revisions
        and handle.id not in failover.but
        and handle.status == "running"
        and handle.model_override is None
    ):
        return None
    if detour := handle.detours.get(by.model):
        is_back = detour.model and detour.model.served_at == model.served_at
        return None if is_back else by_detour(by, handle)
    return by if any(it.model_alias == by.model for it in handle.fallbacks) else None
