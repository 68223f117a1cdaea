"""A definition as its author writes it, and as loops use it once it is bound."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Self

from .guard import Guard
from .limits import check_finite
from .model import NO_MODEL, Integer, Model, Transport
from .value import EMPTY, Value, freeze, unset


class ToolLimits(Value, frozen=True, kw_only=True, omit_defaults=False):
    """For one turn. In a definition 0 means "inherit"; once bound, only `result_bytes` can be 0."""

    iterations: Integer = 0
    calls: Integer = 0
    parallel: Integer = 0
    result_bytes: Integer = 0


class Failover(Value, frozen=True, kw_only=True):
    """When the whole fleet leaves a failing model, and for how long."""

    auto: bool = True
    after: Integer = 5  # faults of the provider in a row
    hold: float = 30.0  # seconds
    timeout: float = 600.0  # seconds with no token, after which a request has failed
    slow: float | None = None  # seconds, after which a first token counts as a fault

    def __post_init__(self) -> None:
        check_finite("failover.slow", self.slow)


DEFAULT_FAILOVER = Failover()
DEFAULT_IDLE = 3600.0  # for a keyed loop. Others rest only if their definition says so.


class Mode(Value, frozen=True, kw_only=True):
    name: str = ""
    model: str | Model | None = None
    effort: str = ""
    tools: Sequence[str] | None = None  # None inherits; an empty list gives none
    tool_limits: ToolLimits = ToolLimits()
    instructions: str = ""


class Definition(Value, frozen=True, kw_only=True):
    name: str = ""
    system: str = ""
    model: str | Model = NO_MODEL
    effort: str = ""
    models: Mapping[str, Model] = EMPTY
    tools: Sequence[str] = ()
    tool_limits: ToolLimits = ToolLimits()
    transports: Sequence[Transport] | None = None  # None admits those of the declared models
    modes: Sequence[Mode] = ()
    initial_mode: str = ""
    fallbacks: Mapping[str, tuple[str, ...]] = EMPTY  # by alias
    failover: Failover = DEFAULT_FAILOVER
    idle: float | None = None  # seconds with no turn, after which a loop rests
    start_offline: bool = False
    guard: Guard | bool | None = None  # of its canary. False turns off the default one.

    def __post_init__(self) -> None:
        check_finite("idle", self.idle)
        freeze(self)
        unset(self, failover=DEFAULT_FAILOVER)


class _Globbed(tuple[str, ...]):
    _patterns: list[str]

    def __new__(cls, tools: Sequence[str], patterns: Sequence[str] = ()) -> Self:
        made = super().__new__(cls, tools)
        made._patterns = [pattern.replace("[", "[[]") for pattern in patterns]
        return made

    def __contains__(self, name: object) -> bool:
        globbed = isinstance(name, str) and any(fnmatchcase(name, p) for p in self._patterns)
        return globbed or super().__contains__(name)


class BoundMode(Value, frozen=True, kw_only=True):
    name: str
    model: Model
    model_alias: str | None = None
    effort: str
    tools: tuple[str, ...]
    patterns: tuple[str, ...] = ()  # the tools that are globs; the others are plain names
    tool_limits: ToolLimits
    instructions: str

    @property
    def allowed(self) -> tuple[str, ...]:
        """The mode's tools, as a tuple whose `in` also matches the globs."""
        return _Globbed(self.tools, self.patterns) if self.patterns else self.tools


class BoundDefinition(Value, frozen=True, kw_only=True):
    name: str
    system: str
    initial_mode: str
    models: Mapping[str, Model]
    transports: tuple[Transport, ...]
    transports_listed: bool = False  # the author listed them, so they also bind a catalog's targets
    modes: tuple[BoundMode, ...]  # the base mode, named "", comes first
    fallbacks: Mapping[str, tuple[str, ...]] = EMPTY
    failover: Failover = DEFAULT_FAILOVER
    idle: float | None = None
    start_offline: bool = False
    guard: Guard | bool | None = None

    def __post_init__(self) -> None:
        freeze(self)
        unset(self, failover=DEFAULT_FAILOVER)

    def mode(self, name: str) -> BoundMode | None:
        return next((mode for mode in self.modes if mode.name == name), None)

    def effective_system(self, mode: str) -> str:
        """The system text and the mode's instructions. Raises KeyError for an unknown mode."""
        bound = self.mode(mode)
        if bound is None:
            raise KeyError(mode)
        return "\n\n".join(text for text in (self.system, bound.instructions) if text)


class Defined(Value, frozen=True, kw_only=True):
    """The record of a definition's revision, which is the record's version."""

    definition: BoundDefinition
