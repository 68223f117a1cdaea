"""Who decided each part of what a loop runs on."""

from typing import Any

from ..domain.active_override import ActiveOverride
from ..events.definition import BoundDefinition
from ..events.diversion import Diversion
from ..events.loop import Handle, Selection, Setting, Started
from ..events.model import NO_EFFORT
from ..events.override import CarriedOverride, Terms
from ..events.record import Record
from ..events.spend_limit import SpendTerms
from ..events.value import Instant, Value, recast
from .handle import fold


class Decision(Value, frozen=True, kw_only=True):
    """The record that set something: who, when and why."""

    version: int
    type: str
    actor: str
    time: Instant
    reason: str | None
    team: str | None = None  # whose right was used
    approved_by: str | None = None
    emergency: bool = False


class Cause(Value, frozen=True, kw_only=True):
    value: Any
    set_by: Decision
    override: CarriedOverride | None = None  # the override that decides it
    chosen_by: Decision | None = None  # if `set_by` only lifted an override: who chose the value
    # If a failover or a spend limit decides it, `set_by` is its record and `chosen_by` the loop's.
    diverted_by: Diversion | None = None
    failover: Terms | None = None
    spend_limit: SpendTerms | None = None


class Explanation:
    """Takes a loop's records in order, and holds a cause for each part of the latest."""

    handle: Handle

    def __init__(self) -> None:
        self.causes: dict[str, Cause] = {}
        self._own: dict[str, Cause] = {}
        self._previous: Handle | None = None

    def add(self, record: Record[Any], definition: BoundDefinition) -> None:
        """`definition` is the revision that the loop is on after the record."""
        event: Setting = record.data
        self.handle = self._previous = fold(self._previous, record)
        decision = recast(record, Decision)
        if isinstance(event, Started):
            self.causes, self._own = {}, {}
        for part, (own_value, value, override) in standing(event, definition).items():
            if part not in self._own or self._own[part].value != own_value:
                self._own[part] = Cause(value=own_value, set_by=decision)
            known = self.causes.get(part)
            if known is None or (known.value, known.override) != (value, override):
                own = self._own[part].set_by
                chosen_by = own if override is None and own != decision else None
                self.causes[part] = Cause(
                    value=value, set_by=decision, override=override, chosen_by=chosen_by
                )

    def divert(self, by: Diversion, decision: Decision, terms: Terms | SpendTerms) -> None:
        """Lays a failover's or a spend limit's record over the loop's latest. Call it last."""
        own, self.handle = self.handle, self.handle.diverted(by)
        why: dict[str, Any]
        if isinstance(terms, Terms):
            carried = ActiveOverride.named(by.name, terms, reason=decision.reason).carried
            why = {"override": carried, "failover": recast(terms, Terms)}
        else:
            why = {"spend_limit": recast(terms, SpendTerms)}
        moved: dict[str, Any] = {
            "model": self.handle.model and self.handle.model.at_effort(NO_EFFORT)
        }
        moved |= {"effort": self.handle.effort} if self.handle.effort != own.effort else {}
        for part, value in moved.items():
            self.causes[part] = Cause(
                value=value,
                set_by=decision,
                chosen_by=self.causes[part].set_by,
                diverted_by=by,
                **why,
            )


def standing(
    event: Setting, definition: BoundDefinition
) -> dict[str, tuple[Any, Any, CarriedOverride | None]]:
    """For each part: the loop's own value, the effective one, and the override that decides it."""
    own, overrides = _parts(event.own or event, definition), {o.name: o for o in event.overrides}
    found = {}
    for part, value in _parts(event, definition).items():
        chosen = part if part in ("model", "effort") else "mode"  # the others come with the mode
        found[part] = own[part], value, overrides.get(event.overridden.get(chosen, ""))
    return found


def _parts(selection: Selection, definition: BoundDefinition) -> dict[str, Any]:
    mode = definition.mode(selection.mode)
    assert mode is not None
    return {
        "mode": selection.mode,
        "model": selection.model and selection.model.at_effort(NO_EFFORT),
        "effort": selection.effort,
        "tools": mode.tools,
        "instructions": definition.effective_system(selection.mode),
    }
