"""The commands on one loop."""

from collections.abc import Mapping, Sequence

from msgspec import UNSET, UnsetType

from .. import limits
from ..catalog import RuntimeChoice
from ..model import Model
from ..subjects import check_name
from ..value import EMPTY, Count, Instant, Value, freeze
from .base import Command


class ChangeMode(Value, frozen=True):
    mode: str


class ChangeModel(Value, frozen=True):
    model: str | Model


class ChangeEffort(Value, frozen=True):
    effort: str


ChangeItem = ChangeMode | ChangeModel | ChangeEffort


class WireItem(Value, frozen=True, kw_only=True):
    """One item of a batch as JSON has it: an object with exactly one of these fields."""

    mode: str | UnsetType = UNSET
    model: str | Model | UnsetType = UNSET
    effort: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.mode is UNSET) + (self.model is UNSET) + (self.effort is UNSET) != 2:
            raise ValueError("Expected exactly one of `mode`, `model` and `effort`")

    @property
    def item(self) -> ChangeItem:
        if self.mode is not UNSET:
            return ChangeMode(self.mode)
        if self.model is not UNSET:
            return ChangeModel(self.model)
        assert self.effort is not UNSET
        return ChangeEffort(self.effort)


class Start(Command, frozen=True, kw_only=True):
    """Start a loop. One that already runs on this definition is left as it is."""

    verb = "start"

    definition: str
    revision: Count | None = None
    labels: Mapping[str, str] = EMPTY
    mode: str | None = None
    runtime: RuntimeChoice | None = None
    keyed: bool = False  # it is one of many, as for a conversation, so it rests when it is idle

    def _check(self) -> None:
        check_name(self.definition, "definition")
        if self.runtime:
            check_name(self.runtime.catalog, "runtime.catalog")
        limits.check_labels(self.labels)
        freeze(self)


class Restart(Start, frozen=True, kw_only=True):
    """Begin a stopped loop afresh. Its history goes on."""

    verb = "restart"


class SetMode(Command, frozen=True, kw_only=True):
    """Put a loop into a mode, with that mode's model and effort."""

    verb = "set_mode"

    mode: str
    handover: bool = False


class Change(Command, frozen=True, kw_only=True):
    """Change a loop's mode, model and effort: all of the batch, or none of it."""

    verb = "change"

    changes: Sequence[WireItem]
    handover: bool = False

    def _check(self) -> None:
        limits.check_size("changes", len(self.changes), limits.BATCH, "items")


class Redefine(Command, frozen=True, kw_only=True):
    """Move a loop to another revision of its definition, and to its catalog's latest."""

    verb = "redefine"

    revision: Count | None = None  # by default, the one that a new loop would get
    labels: Mapping[str, str] | None = None
    catalog_only: bool = False  # its definition's revision stays

    def _check(self) -> None:
        limits.check_labels(self.labels)


class Label(Command, frozen=True, kw_only=True):
    """Set some of a loop's labels, and remove those that are null. The others stay."""

    verb = "label"

    labels: Mapping[str, str | None]

    def _check(self) -> None:
        limits.check_labels({key: value or "" for key, value in self.labels.items()})


class Stop(Command, frozen=True, kw_only=True):
    """Refuse new turns, and stop the loop once none is open."""

    verb = "stop"


class Interrupt(Command, frozen=True, kw_only=True):
    """Cancel a loop's open turns; with `outdated`, only those on another setting than its own.

    With `started_by`, a turn that began after that time goes on.
    """

    verb = "interrupt"

    outdated: bool = False
    started_by: Instant | None = None
