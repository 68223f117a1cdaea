"""The Loop aggregate. A decision validates and says what happened; the fold only takes it in."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from ..events.commands import ChangeEffort, ChangeItem, ChangeMode, ChangeModel, Start
from ..events.errors import ChangeError, RuntimeCatalogError
from ..events.loop import (
    Basis,
    InferenceChanged,
    Interrupted,
    LoopEvent,
    ModeChanged,
    OverrideApplied,
    OverrideRemoved,
    Pin,
    Redefined,
    Revision,
    Selection,
    Setting,
    Started,
    Status,
    Stopped,
    Stopping,
    require_running,
)
from ..events.override import Layer
from ..events.value import fields_of
from .aggregate import Journalled, require_version
from .fleet import Fleet
from .layering import lay_over, next_step, refusal_of
from .menu import Menu
from .selection import select


class Loop(Journalled):
    @classmethod
    def start(cls, fleet: Fleet, name: str, command: Start) -> Self:
        started = _started(fleet, name, command)
        require_version(name, 0, command.if_version)
        return cls._begin(name, started)

    def start_again(self, fleet: Fleet, command: Start) -> None:
        """An agent sends `start` whenever it boots, so that must never reset its loop."""
        definition = self.basis.definition.name
        if self.status == "running" and command.definition == definition:
            return
        fleet.definition(command.definition, command.revision)
        require_running(self.name, self.status)
        message = f"{self.name} already runs on {definition}; stop it, then restart it"
        raise ChangeError("loop_exists", message, field="definition")

    def restart(self, fleet: Fleet, command: Start) -> None:
        if self.status == "running":
            raise ChangeError("loop_exists", f"{self.name} is running; stop it before a restart")
        if self.status == "stopping":
            require_running(self.name, self.status)
        require_version(self.name, self.version, command.if_version)
        self._record(_started(fleet, self.name, command))

    def change(
        self, fleet: Fleet, batch: Sequence[ChangeItem], if_version: int | None = None
    ) -> None:
        if not batch:
            message = "the batch is empty; give a mode, a model or an effort"
            raise ChangeError("no_changes", message, field="changes")
        self._require(if_version)
        menu = self._menu(fleet)
        own, chosen = select(menu, self.own, self.setting.chosen, batch)
        if own == self.own and {*self.setting.chosen} <= {*chosen}:
            return  # a mode gives up what was chosen live, even where the values are the same
        setting = _setting(menu, own, chosen, self.setting.overrides)
        if any(isinstance(item, ChangeMode) for item in batch):
            self._record(ModeChanged(**setting, previous_mode=self.setting.mode))
        else:
            self._record(InferenceChanged(**setting))

    def redefine(
        self,
        fleet: Fleet,
        revision: int | None = None,
        labels: Mapping[str, str] | None = None,
        if_version: int | None = None,
        force: bool = False,
    ) -> None:
        self._require(if_version)
        old = self.basis
        definition, _ = fleet.definition(old.definition.name, revision)
        pin = old.pin and self._pin_again(fleet, old.pin)
        labels = old.labels if labels is None else labels
        if (definition, pin, labels) != (old.definition, old.pin, old.labels):
            basis = _basis(fleet, self.name, definition, pin, labels, self._choices())
            if not force:
                self._require_overrides_kept(fleet, fleet.menu(definition, pin), labels)
            self._record(Redefined(**basis))

    def interrupt(self, turns: Sequence[str], if_version: int | None = None) -> None:
        if self.status == "stopped":
            require_running(self.name, self.status)
        require_version(self.name, self.version, if_version)
        if turns:
            self._record(Interrupted(**self._unchanged(), turns=tuple(turns), status=self.status))

    def stop(self, fleet: Fleet, if_version: int | None = None) -> None:
        """Overrides are for running loops, so a loop sheds them here and no revert revisits it."""
        if self.status == "running":
            require_version(self.name, self.version, if_version)
            if self.setting.overrides:
                self._record(Stopping(**self._under(fleet, ())))
            else:
                self._record(Stopping(**self._unchanged()))

    def finish_stopping(self, open_turns: int) -> None:
        if self.status == "stopping" and not open_turns:
            self._record(Stopped(**self._unchanged()))

    def align(self, fleet: Fleet) -> None:
        """Takes one step towards the overrides that it should carry."""
        if self.status != "running":
            return
        carried = self.setting.overrides
        step = next_step(carried, fleet.layers(self.name, self.basis.labels, self._menu(fleet)))
        if step is None:
            return
        layer, applied = step
        others = tuple(other for other in carried if other.name != layer.name)
        if applied:
            self._record(
                OverrideApplied(**self._under(fleet, (*others, layer)), override=layer.name)
            )
        else:
            self._record(OverrideRemoved(**self._under(fleet, others), override=layer.name))

    @property
    def own(self) -> Selection:
        return self.setting.own or self.setting.selection

    def _fold(self, event: LoopEvent) -> None:
        self.setting: Setting = event
        match event:
            case Basis():
                self.basis: Basis = event
                self.status: Status = "running"
            case Interrupted():
                self.status = event.status
            case Stopping():
                self.status = "stopping"
            case Stopped():
                self.status = "stopped"

    def _require(self, if_version: int | None) -> None:
        require_running(self.name, self.status)
        require_version(self.name, self.version, if_version)

    def _require_overrides_kept(self, fleet: Fleet, menu: Menu, labels: Mapping[str, str]) -> None:
        """Or an edit of a file would end a failover or a lockdown, which nobody decided."""
        for layer in fleet.layers(self.name, labels, self._menu(fleet)):
            if refusal := refusal_of(menu, layer):
                message = (
                    f"{self.name} would lose the override {layer.name}: {refusal}. "
                    "Keep what it names until it ends, or use force"
                )
                raise ChangeError("override_lost", message, cause=refusal.kind)

    def _menu(self, fleet: Fleet) -> Menu:
        return fleet.menu(self.basis.definition, self.basis.pin)

    def _under(self, fleet: Fleet, layers: tuple[Layer, ...]) -> dict[str, Any]:
        return _setting(self._menu(fleet), self.own, self.setting.chosen, layers)

    def _unchanged(self) -> dict[str, Any]:
        return fields_of(self.setting, Setting)

    def _pin_again(self, fleet: Fleet, old: Pin) -> Pin:
        """What its parent chose may be retired, once a live change has moved the loop off it."""
        choice, chosen = old.choice, self.setting.chosen
        try:
            return fleet.pin_again(old.runtime, choice)
        except RuntimeCatalogError:
            alias = self.own.model_alias if "model" in chosen else choice.alias
            effort = None if "effort" in chosen else choice.effort
            return fleet.pin_again(old.runtime, replace(choice, alias=alias, effort=effort))

    def _choices(self) -> list[ChangeItem]:
        """The batch that would make its own selection again: the mode, and what was chosen live."""
        own = self.own
        batch: list[ChangeItem] = [ChangeMode(own.mode)]
        if "model" in self.setting.chosen and own.model is not None:
            batch.append(ChangeModel(own.model_alias or own.model))
        if "effort" in self.setting.chosen:
            batch.append(ChangeEffort(own.effort))
        return batch


def _started(fleet: Fleet, name: str, command: Start) -> Started:
    revision, definition = fleet.definition(command.definition, command.revision)
    pin = fleet.pin(definition.name, command.runtime) if command.runtime else None
    mode = definition.initial_mode if command.mode is None else command.mode
    return Started(**_basis(fleet, name, revision, pin, command.labels, [ChangeMode(mode)]))


def _basis(
    fleet: Fleet,
    name: str,
    definition: Revision,
    pin: Pin | None,
    labels: Mapping[str, str],
    batch: Sequence[ChangeItem],
) -> dict[str, Any]:
    menu = fleet.menu(definition, pin)
    try:
        own, chosen = select(menu, menu.mode(""), (), batch)
    except ChangeError as refusal:
        refusal.index = None  # the caller sent no batch
        raise
    setting = _setting(menu, own, chosen, fleet.layers(name, labels, menu))
    return setting | {
        "definition": definition,
        "labels": labels,
        "modes": tuple(menu.modes),
        "pin": pin,
    }


def _setting(
    menu: Menu, own: Selection, chosen: tuple[str, ...], layers: tuple[Layer, ...]
) -> dict[str, Any]:
    effective, overridden, _ = lay_over(menu, own, layers)
    return {
        "mode": effective.mode,
        "model": effective.model,
        "effort": effective.effort,
        "model_alias": effective.model_alias,
        "runtime": menu.runtime(effective),
        "own": None if own == effective else own,
        "chosen": chosen,
        "overrides": layers,
        "overridden": overridden,
    }
