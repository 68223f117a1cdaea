"""The Loop aggregate. A decision validates and says what happened; `apply` only takes it in."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import replace

from ..events import limits
from ..events import loop as public
from ..events.commands import ChangeEffort, ChangeItem, ChangeMode, ChangeModel, Label, Start
from ..events.errors import ChangeError, RuntimeCatalogError
from ..events.loop import Basis, FromCatalog, Revision, Selection, Setting, Status, require_running
from ..events.override import CarriedOverride
from ..events.value import fields_of
from .aggregate import Aggregate, event, require_version
from .effective import refusal_of
from .fleet import Fleet
from .loop_fields import basis_fields, setting_fields, started_fields
from .menu import Menu
from .selection import select
from .sweep import Step, steps


class Loop(Aggregate):
    class Event(CanMutateAggregate[str]):
        def apply(self: Any, loop: "Loop") -> None:
            """Replaces the loop's setting, since every event holds all of it."""
            loop.setting, loop.status = self, public.status_after(self)
            if isinstance(self, Basis):
                loop.basis = self
            elif public.hands_over(self):
                loop.handover_version = self.originator_version

    Started = event(public.Started, Event, creates=True)
    Restarted = event(public.Started, Event)
    Redefined = event(public.Redefined, Event)
    ModeChanged = event(public.ModeChanged, Event)
    InferenceChanged = event(public.InferenceChanged, Event)
    Interrupted = event(public.Interrupted, Event)
    OverrideApplied = event(public.OverrideApplied, Event)
    OverrideRemoved = event(public.OverrideRemoved, Event)
    Stopping = event(public.Stopping, Event)
    Stopped = event(public.Stopped, Event)

    handover_version = 0  # of the last record that asked for a handover

    def __init__(self) -> None:
        self.basis: Basis  # its last start or redefinition
        self.setting: Setting
        self.status: Status

    @classmethod
    def start(cls, fleet: Fleet, name: str, command: Start) -> Self:
        started = started_fields(fleet, name, command)
        require_version(name, 0, command.if_version)
        return cls._create(cls.Started, id=name, **started)

    def start_again(self, fleet: Fleet, command: Start) -> None:
        """Handles `start` for a loop that exists. A repeat, as at each boot, changes nothing."""
        definition = self.basis.definition.name
        if self.status == "running" and command.definition == definition:
            return
        fleet.definition(command.definition, command.revision)
        require_running(self.id, self.status)
        message = f"{self.id} already runs on {definition}; stop it, then restart it"
        raise ChangeError("loop_exists", message, field="definition")

    def restart(self, fleet: Fleet, command: Start) -> None:
        if self.status == "running":
            raise ChangeError("loop_exists", f"{self.id} is running; stop it before a restart")
        if self.status == "stopping":
            require_running(self.id, self.status)
        require_version(self.id, self.version, command.if_version)
        self.trigger_event(self.Restarted, **started_fields(fleet, self.id, command))

    def change(
        self,
        fleet: Fleet,
        batch: Sequence[ChangeItem],
        if_version: int | None = None,
        handover: bool = False,
    ) -> None:
        if not batch:
            message = "the batch is empty; give a mode, a model or an effort"
            raise ChangeError("no_changes", message, field="changes")
        self._require(if_version)
        menu = self.menu(fleet)
        own, chosen = select(menu, self.own, self.setting.chosen, batch)
        if own == self.own and {*self.setting.chosen} <= {*chosen}:
            return  # unchanged. Dropping a live choice counts as a change, even to equal values
        setting = setting_fields(menu, own, chosen, self.setting.overrides)
        if any(isinstance(item, ChangeMode) for item in batch):
            self.trigger_event(
                self.ModeChanged, **setting, previous_mode=self.setting.mode, handover=handover
            )
        else:
            self.trigger_event(self.InferenceChanged, **setting, handover=handover)

    def hand_over(self) -> None:
        """Hands over the open runs that an earlier change has left on another setting."""
        require_running(self.id, self.status)
        self.trigger_event(self.InferenceChanged, **self._unchanged(), handover=True)

    def redefine(
        self,
        fleet: Fleet,
        revision: int | None = None,
        labels: Mapping[str, str] | None = None,
        if_version: int | None = None,
        force: bool = False,
        catalog_only: bool = False,
    ) -> None:
        self._require(if_version)
        old = self.basis
        labels = old.labels if labels is None else labels
        definition, explicit = old.definition, old.explicit
        if not catalog_only:
            definition, explicit = fleet.for_new_loop(definition.name, revision, self.id, labels)
        pin = old.pin and self._resolve_again(fleet, old.pin)
        before = old.definition, old.pin, old.labels, old.explicit
        if (definition, pin, labels, explicit) != before:
            basis = self._rebased(fleet, definition, pin, labels, explicit, force)
            self.trigger_event(self.Redefined, **basis)

    def label(self, fleet: Fleet, command: Label) -> None:
        self._require(command.if_version)
        old = self.basis
        given = {**old.labels, **command.labels}
        labels = {key: value for key, value in given.items() if value is not None}
        if labels == old.labels:
            return
        limits.check_labels(labels)
        basis = self._rebased(fleet, old.definition, old.pin, labels, old.explicit, command.force)
        for override in () if command.force else self.due(fleet):
            if override not in basis["overrides"]:
                raise _lost(self.id, override, "its new labels are not selected. Revert it first")
        self.trigger_event(self.Redefined, **basis)

    def next_revision(self, fleet: Fleet) -> int | None:
        """The revision that a rollout wants this loop on. None if the loop is on it."""
        basis = self.basis
        revision, rollout = basis.definition.revision, fleet.rollouts.get(basis.definition.name)
        if not (rollout and self.status == "running" and rollout.leads(revision, basis.explicit)):
            return None
        rejected = basis.came_from in fleet.taken_back(basis.definition.name)
        came_from = None if rejected else basis.came_from
        wanted = rollout.for_running(self.id, basis.labels, revision, came_from)
        return None if wanted == revision else wanted

    def follow_rollout(self, fleet: Fleet) -> None:
        if self.next_revision(fleet) and not self.rollout_refusal(fleet):
            self.trigger_event(self.Redefined, **self._rolled_out(fleet))

    def rollout_refusal(self, fleet: Fleet) -> ChangeError | None:
        """Why the loop cannot take its `next_revision`, or None if it can."""
        try:
            self._rolled_out(fleet)
        except ChangeError as refusal:
            return refusal
        return None

    def is_behind(self, fleet: Fleet) -> bool:
        """Whether an override or a rollout has yet to reach this loop."""
        takes_revision = self.next_revision(fleet) and not self.rollout_refusal(fleet)
        return bool(takes_revision or self.next_step(fleet))

    def interrupt(
        self,
        turns: Sequence[str],
        if_version: int | None = None,
        outdated: bool = False,
        more_may_run: bool = False,
    ) -> None:
        if self.status == "stopped":
            require_running(self.id, self.status)
        require_version(self.id, self.version, if_version)
        if turns or more_may_run:
            self.trigger_event(
                self.Interrupted,
                **self._unchanged(),
                turns=tuple(turns),
                status=self.status,
                outdated=outdated,
            )

    def stop(self, fleet: Fleet, if_version: int | None = None) -> None:
        """Begins to stop, and drops the loop's overrides, so that no revert need revisit it."""
        if self.status == "running":
            require_version(self.id, self.version, if_version)
            setting = self._under(fleet, ()) if self.setting.overrides else self._unchanged()
            self.trigger_event(self.Stopping, **setting)

    def finish_stopping(self, open_turns: int) -> None:
        if self.status == "stopping" and not open_turns:
            self.trigger_event(self.Stopped, **self._unchanged())

    def next_step(self, fleet: Fleet) -> Step | None:
        """The next override to apply or remove, if any. A corrupt revision has none."""
        carried = fleet.to_sweep(self.setting.overrides)
        if (fleet.overrides or carried) and self.status == "running":
            with suppress(ChangeError):
                return next(steps(carried, self.due(fleet)), None)
        return None

    def sweep(self, fleet: Fleet, step: Step) -> None:
        """Takes the step, if it is still the next."""
        if step == self.next_step(fleet):
            setting = self._under(fleet, step.taken(self.setting.overrides))
            name = step.override.name
            if step.applies:
                handover = step.override.handover and name in setting["overridden"].values()
                self.trigger_event(
                    self.OverrideApplied, **setting, override=name, handover=handover
                )
            else:
                self.trigger_event(self.OverrideRemoved, **setting, override=name)

    def once_swept(self, fleet: Fleet) -> Self:
        """A copy of the loop as it will be when its rollout and its overrides have reached it."""
        loop = copy(self)
        loop.follow_rollout(fleet)
        while step := loop.next_step(fleet):
            loop.sweep(fleet, step)
        return loop

    def rests_at(self, active_at: float, in_turn: bool) -> float | None:
        """When the loop begins to rest, given its last start or turn. None if it cannot now."""
        if self.basis.idle is None or self.status != "running" or in_turn:
            return None
        return active_at + self.basis.idle

    def due(self, fleet: Fleet) -> tuple[CarriedOverride, ...]:
        """The overrides that the loop should carry now."""
        return fleet.due(self.id, self.basis.definition, self.basis.labels, self.menu(fleet))

    def standing_for(self, name: str, labels: Mapping[str, str]) -> Self:
        """A copy that is another loop on the same setting, for a dry run."""
        other = copy(self)
        other._id, other.basis = name, replace(self.basis, labels=labels)
        return other

    @property
    def own(self) -> Selection:
        """The loop's selection without its overrides."""
        return self.setting.own or self.setting.selection

    def _require(self, if_version: int | None) -> None:
        require_running(self.id, self.status)
        require_version(self.id, self.version, if_version)

    def _rolled_out(self, fleet: Fleet) -> dict[str, Any]:
        old = self.basis
        definition, _ = fleet.definition(old.definition.name, self.next_revision(fleet))
        pin = old.pin and self._resolve_again(fleet, old.pin)
        force = fleet.rollouts[definition.name].cause.force
        return self._rebased(fleet, definition, pin, old.labels, None, force)

    def _rebased(
        self,
        fleet: Fleet,
        definition: Revision,
        pin: FromCatalog | None,
        labels: Mapping[str, str],
        explicit: int | None,
        force: bool,
    ) -> dict[str, Any]:
        """The fields of a Redefined event. Without `force`, refuses to lose an override."""
        old = self.basis
        basis = basis_fields(fleet, self.id, definition, pin, labels, old.keyed, self._choices())
        due = () if force else fleet.due(self.id, old.definition, labels, self.menu(fleet))
        for override in due:
            if refusal := refusal_of(fleet.menu(definition, pin), override):
                why = f"{refusal}. Keep what it names until it ends"
                raise _lost(self.id, override, why, refusal.kind)
        return basis | {"explicit": explicit, "came_from": self._came_from(fleet, definition)}

    def _came_from(self, fleet: Fleet, definition: Revision) -> int | None:
        """The revision to go back to on leaving a share, which is never an earlier canary."""
        old, rollout = self.basis, fleet.rollouts.get(definition.name)
        if rollout is None or definition == old.definition:
            return old.came_from
        left = old.definition.revision
        return old.came_from if left in rollout.tried else left

    def menu(self, fleet: Fleet) -> Menu:
        return fleet.menu(self.basis.definition, self.basis.pin)

    def _under(self, fleet: Fleet, overrides: tuple[CarriedOverride, ...]) -> dict[str, Any]:
        return setting_fields(self.menu(fleet), self.own, self.setting.chosen, overrides)

    def _unchanged(self) -> dict[str, Any]:
        return fields_of(self.setting, Setting)

    def _resolve_again(self, fleet: Fleet, old: FromCatalog) -> FromCatalog:
        """Resolves the catalog choice anew, falling back on live changes if it was retired."""
        choice, chosen = old.choice, self.setting.chosen
        try:
            return fleet.resolve_again(old.runtime, choice)
        except RuntimeCatalogError:
            alias = self.own.model_alias if "model" in chosen else choice.alias
            effort = None if "effort" in chosen else choice.effort
            return fleet.resolve_again(old.runtime, replace(choice, alias=alias, effort=effort))

    def _choices(self) -> list[ChangeItem]:
        """The batch that rebuilds the loop's own selection: its mode, and its live choices."""
        own = self.own
        batch: list[ChangeItem] = [ChangeMode(own.mode)]
        if "model" in self.setting.chosen and own.model is not None:
            batch.append(ChangeModel(own.model_alias or own.model))
        if "effort" in self.setting.chosen:
            batch.append(ChangeEffort(own.effort))
        return batch


def _lost(loop: str, override: CarriedOverride, why: str, cause: str | None = None) -> ChangeError:
    message = f"{loop} would lose the override {override.name}: {why}, or use force"
    return ChangeError("override_lost", message, cause=cause)
