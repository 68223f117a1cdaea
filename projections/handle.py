"""Folds a loop's records into its Handle."""

from typing import Any

from msgspec.structs import asdict, replace

from ..events.loop import Basis, Handle, LoopEvent, NewerSetting, Revision, Status, status_after
from ..events.record import Record
from ..events.turn import TurnState
from ..events.value import EMPTY

_UNKNOWN_OFFLINE: dict[str, Any] = {
    **dict.fromkeys(("runtime", "failover", "model_override")),
    **dict.fromkeys(("overrides", "fallbacks"), ()),
    "detours": EMPTY,
}


def fold(handle: Handle | None, record: Record[LoopEvent | NewerSetting]) -> Handle:
    """The Handle after a record.

    Every record holds the whole setting, so `handle` may be any earlier one since the loop's last
    `started` or `redefined`, and None for those two.
    """
    event = record.data
    if isinstance(event, Basis):
        return handle_of(event, record)
    if isinstance(event, NewerSetting):
        kept = (
            part
            for part in ("status", "definition", "labels", "modes", "idle")
            if getattr(event, part) is None
        )
        fixed: Any = replace(event, **{part: getattr(handle, part, None) for part in kept})
        catalog = event.pin.catalog if event.pin else handle.catalog if handle else None
        return _handle(record, fixed, catalog, fixed.status or "running")
    assert handle is not None
    return handle_of(handle, record)


def handle_of(fixed: Basis | Handle, record: Record[Any]) -> Handle:
    """The Handle after a record. `fixed` gives the definition, catalog and labels of that time."""
    return _handle(record, fixed, fixed.catalog, status_after(record.data))


def runs_on(turn: TurnState, basis: Basis, record: Record[Any]) -> Handle:
    """What a turn runs on, given the record that it pins. One begun offline takes any record."""
    pinned = handle_of(basis, record)
    if turn.setting:
        return replace(pinned, version=0, **asdict(turn.setting), **_UNKNOWN_OFFLINE)
    return turn.runs_on(pinned)


def _handle(
    record: Record[Any], fixed: Basis | Handle, catalog: Revision | None, status: Status
) -> Handle:
    event = record.data
    chosen_by = event.model_override if event.overrides and event.fallbacks else None
    return Handle(
        id=record.subject,
        version=record.version,
        status=status,
        definition=fixed.definition,
        catalog=catalog,
        labels=fixed.labels,
        mode=event.mode,
        modes=fixed.modes,
        model=event.model,
        model_alias=event.model_alias,
        effort=event.effort,
        runtime=event.runtime,
        overrides=tuple([override.name for override in event.overrides]),
        updated_at=record.time,
        updated_by=record.actor,
        idle=fixed.idle,
        fallbacks=event.fallbacks,
        failover=event.failover if event.overrides else None,
        detours=event.detours,
        small=event.small,
        model_override=chosen_by.name if chosen_by and not chosen_by.is_automatic else None,
    )
