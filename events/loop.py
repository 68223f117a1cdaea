"""The events of a loop, and the Handle that they fold into."""

from collections.abc import Iterable, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any, Literal, assert_never

from msgspec.structs import replace

from .catalog import Runtime, RuntimeChoice
from .diversion import Diversion
from .errors import ChangeError, listed, quoted
from .model import Model
from .override import CarriedOverride
from .value import EMPTY, Instant, Value

Status = Literal["running", "stopping", "stopped"]


class Revision(Value, frozen=True, kw_only=True, cache_hash=True):
    """One revision of a definition or a catalog."""

    name: str
    revision: int

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"


class FromCatalog(Value, frozen=True, kw_only=True):
    """Ties a loop to one entry of a catalog."""

    catalog: Revision
    choice: RuntimeChoice  # asked again when the loop is redefined
    entry_source: str  # with the tuple's agent type and harness, it names the entry
    runtime: Runtime  # what every mode runs on


class Selection(Value, frozen=True, kw_only=True):
    mode: str
    model: Model | None  # None when the harness manages it
    effort: str
    model_alias: str | None = None

    @staticmethod
    def of(mode: str, model: Model, alias: str | None, effort: str) -> "Selection":
        """A selection whose model's own sampling holds the same effort."""
        return Selection(mode=mode, model=model.at_effort(effort), effort=effort, model_alias=alias)


class Detour(Selection, frozen=True, kw_only=True):
    """What a loop runs on when a failover sends it to one of its fallbacks."""

    runtime: Runtime | None = None
    fallbacks: tuple[Selection, ...] = ()  # of that model, besides the loop's


class Setting(Selection, frozen=True, kw_only=True):
    """The effective selection after a record, and what it is made of."""

    runtime: Runtime | None = None
    own: Selection | None = None  # only where overrides make it differ
    chosen: tuple[str, ...] = ()  # "model", "effort": the parts that a live change picked
    overrides: tuple[CarriedOverride, ...] = ()  # oldest first
    overridden: Mapping[str, str] = EMPTY  # a part, and the override that decides it
    fallbacks: tuple[Selection, ...] = ()  # where a run may go when the model fails, in order
    # By alias: the failovers that need more than a model from `fallbacks`.
    detours: Mapping[str, Detour] = EMPTY
    small: Selection | None = None  # its catalog entry's small model, which a run may ask for

    @property
    def failover(self) -> str | None:
        """The name of the failover that has chosen the model, in a record from before 0.3.0."""
        chosen_by = self.model_override
        return chosen_by.name if chosen_by and chosen_by.is_automatic else None

    @property
    def model_override(self) -> CarriedOverride | None:
        """The override that names the model. One that only sets a mode does not."""
        name = self.overridden.get("model")
        named = (o for o in self.overrides if o.name == name and o.set.model is not None)
        return next((o for o in named if o.set.model == self.model_alias), None) if name else None

    @property
    def selection(self) -> Selection:
        return Selection(
            mode=self.mode, model=self.model, effort=self.effort, model_alias=self.model_alias
        )


class Basis(Setting, frozen=True, kw_only=True):
    """A setting together with what stays fixed until the next start or redefinition."""

    definition: Revision
    labels: Mapping[str, str]
    modes: tuple[str, ...]
    pin: FromCatalog | None = None
    # Set if the loop's revision was named at its start: the definition's count of rollouts then.
    explicit: int | None = None
    keyed: bool = False
    idle: float | None = None  # seconds with no turn, after which it rests
    came_from: int | None = None  # the revision that it ran before a rollout moved it

    @property
    def catalog(self) -> Revision | None:
        return self.pin.catalog if self.pin else None


class Started(Basis, frozen=True, kw_only=True):
    pass


class Redefined(Basis, frozen=True, kw_only=True):
    pass


class ModeChanged(Setting, frozen=True, kw_only=True):
    previous_mode: str
    handover: bool = False


class InferenceChanged(Setting, frozen=True, kw_only=True):
    handover: bool = False


class Interrupted(Setting, frozen=True, kw_only=True):
    turns: tuple[str, ...]
    status: Status  # a stopping loop can be interrupted too
    # Stale turns that the service has not heard of are interrupted too. If this is true, only
    # those on another setting are.
    outdated: bool = False


class OverrideApplied(Setting, frozen=True, kw_only=True):
    override: str
    handover: bool = False


class OverrideRemoved(Setting, frozen=True, kw_only=True):
    override: str


class Stopping(Setting, frozen=True, kw_only=True):
    pass


class Stopped(Setting, frozen=True, kw_only=True):
    pass


class NewerSetting(Setting, frozen=True, kw_only=True):
    """What we can read of a loop record whose type a later release added. None is unchanged."""

    status: Status | None = None
    definition: Revision | None = None
    labels: Mapping[str, str] | None = None
    modes: tuple[str, ...] | None = None
    idle: float | None = None
    pin: FromCatalog | None = None


LoopEvent = (
    Started
    | Redefined
    | ModeChanged
    | InferenceChanged
    | Interrupted
    | OverrideApplied
    | OverrideRemoved
    | Stopping
    | Stopped
)


_what_runs = attrgetter("definition", "mode", "model", "effort", "runtime")


class Handle(Value, frozen=True, kw_only=True):
    """What a loop runs on: its setting at one version, and any failover that diverts it."""

    id: str
    version: int
    status: Status
    definition: Revision
    catalog: Revision | None
    labels: Mapping[str, str]
    mode: str
    modes: tuple[str, ...]
    model: Model | None
    model_alias: str | None
    effort: str
    runtime: Runtime | None
    overrides: tuple[str, ...]
    updated_at: Instant
    updated_by: str
    idle: float | None = None
    fallbacks: tuple[Selection, ...] = ()
    failover: str | None = None  # the name of the failover that has chosen its model
    diverted_by: Diversion | None = None
    # What a failover needs to know of a loop that has fallbacks:
    detours: Mapping[str, Detour] = EMPTY
    model_override: str | None = None  # a person's override that has chosen the model, and wins
    small: Selection | None = None  # its catalog entry's small model, which a run may ask for

    def runs_like(self, other: "Handle") -> bool:
        """Whether a turn would get the same setting from either."""
        return _what_runs(self) == _what_runs(other)

    def on_fallback(self, alias: str | None) -> "Handle":
        """Returns this Handle on a fallback, or its small model. Else raises `invalid_model`."""
        if alias is None or alias == self.model_alias:
            return self
        if alias in (allowed := [it.model_alias or "" for it in self._others]):
            return self.on_listed(alias)
        message = f"{self.id} cannot fall back to {quoted(alias)}; it may to {listed(allowed)}"
        raise ChangeError("invalid_model", message, field="fallback", allowed=allowed)

    def on_listed(self, alias: str) -> "Handle":
        """Returns this Handle on a model that its record lists anywhere, or else as it is."""
        return self._on(found) if (found := self._listed(alias)) else self

    def diverted(self, by: Diversion) -> "Handle":
        """Returns this Handle on the diversion's model, with its own as the last fallback."""
        to = self._listed(by.model)
        if model := by.unlisted:
            to = Selection.of(self.mode, model, by.model, model.sampling.effort)
        if to is None:
            return self
        alias = self.model_alias or by.instead_of
        own = Selection(mode=self.mode, model=self.model, effort=self.effort, model_alias=alias)
        further = to.fallbacks if isinstance(to, Detour) else ()
        failover = by.name if by.kind == "override" else None
        return self._on(
            to,
            fallbacks=tuple(
                [it for it in (*self.fallbacks, *further, own) if it.model_alias != by.model]
            ),
            overrides=(failover, *self.overrides) if failover else self.overrides,
            failover=failover,
            diverted_by=by,
        )

    @property
    def _others(self) -> tuple[Selection, ...]:
        return (*self.fallbacks, self.small) if self.small else self.fallbacks

    def _listed(self, alias: str) -> Selection | None:
        known: Iterable[Selection] = self._others
        if detours := self.detours.values():
            known = chain(detours, known, *(detour.fallbacks for detour in detours))
        return next((it for it in known if it.model_alias == alias), None)

    def _on(self, it: Selection, **more: Any) -> "Handle":
        runtime = it.runtime if isinstance(it, Detour) else self.runtime
        alias = it.model_alias
        return replace(
            self, model=it.model, model_alias=alias, effort=it.effort, runtime=runtime, **more
        )


def hands_over(event: Setting) -> bool:
    """Whether open runs on another setting are to go on under this one."""
    return getattr(event, "handover", False)


def require_running(name: str, status: Status) -> None:
    if status == "stopped":
        raise ChangeError("loop_exited", f"{name} is stopped; `start --restart` begins it afresh")
    if status == "stopping":
        raise ChangeError("loop_shutting_down", f"{name} is stopping, once its open turns end")


def status_after(event: LoopEvent) -> Status:
    match event:
        case Interrupted():
            return event.status
        case (
            InferenceChanged()
            | OverrideApplied()
            | ModeChanged()
            | Started()
            | Redefined()
            | OverrideRemoved()
        ):
            return "running"
        case Stopping():
            return "stopping"
        case Stopped():
            return "stopped"
        case _:
            assert_never(event)
