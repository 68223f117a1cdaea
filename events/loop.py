"""The events of a loop, and the Handle that they fold into."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Literal, assert_never

from msgspec.structs import replace

from .catalog import Runtime, RuntimeChoice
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


class Setting(Selection, frozen=True, kw_only=True):
    """The effective selection after a record, and what it is made of."""

    runtime: Runtime | None = None
    own: Selection | None = None  # only where overrides make it differ
    chosen: tuple[str, ...] = ()  # "model", "effort": the parts that a live change picked
    overrides: tuple[CarriedOverride, ...] = ()  # oldest first
    overridden: Mapping[str, str] = EMPTY  # a part, and the override that decides it
    fallbacks: tuple[Selection, ...] = ()  # where a run may go when the model fails, in order

    @property
    def failover(self) -> str | None:
        """The name of the failover that has chosen the model, if one has."""
        name = self.overridden.get("model")
        return name and next(
            (name for o in self.overrides if o.name == name and o.is_automatic), None
        )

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
    """What a loop runs on, at one version."""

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

    def runs_like(self, other: "Handle") -> bool:
        """Whether a turn would get the same setting from either."""
        return _what_runs(self) == _what_runs(other)

    def on_fallback(self, alias: str | None) -> "Handle":
        """Returns this Handle on one of its fallbacks. Raises `invalid_model` for any other."""
        if alias is None:
            return self
        for it in self.fallbacks:
            if it.model_alias == alias:
                return replace(self, model=it.model, model_alias=alias, effort=it.effort)
        allowed = [it.model_alias or "" for it in self.fallbacks]
        message = f"{self.id} cannot fall back to {quoted(alias)}; it may to {listed(allowed)}"
        raise ChangeError("invalid_model", message, field="fallback", allowed=allowed)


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
