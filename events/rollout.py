"""A rollout: which revision of a definition its loops should be on."""

from typing import Annotated

from msgspec import Meta

from .definition import Defined
from .guard import Comparison
from .value import Instant, Value

Percent = Annotated[float, Meta(ge=0, le=100)]


class Share(Value, frozen=True, kw_only=True):
    """Which loops take a revision."""

    base: int  # the revision for the others
    percent: float = 100.0
    selector: str | None = None
    all: bool = False  # also move loops whose revision was named explicitly
    all_at_end: bool = False  # do that only at the guard's last step

    @property
    def is_partial(self) -> bool:
        return self.percent < 100 or self.selector is not None


class DefinedWithRollout(Defined, frozen=True, kw_only=True):
    """A revision that begins a rollout. One record holds both, so no loop takes it early."""

    rollout: Share


class RolloutSet(Share, frozen=True, kw_only=True):
    revision: int
    evidence: Comparison | None = None  # on which the guard decided


class RolloutTakenBack(RolloutSet, frozen=True, kw_only=True):
    """Ends a canary. New loops get `revision`, and of the running ones only the canary's move."""

    taken_back: int  # the canary's revision


class RolloutReport(RolloutSet, frozen=True, kw_only=True, omit_defaults=False):
    began_at: Instant  # of this revision's first share
    updated_at: Instant
    updated_by: str
    reason: str | None
    canary: bool  # it is for a share of the loops, and not finished
    moving: bool  # the service has loops left to move
    matched: int  # running loops that should be on the revision
    moved: int  # of those, the ones that are
    refused: int  # loops that cannot be moved
    resting: int = 0  # loops that it will move as they wake
    taken_back: int | None = None  # the revision of the canary that this step ended
    pinned: int = 0  # loops that stay on that revision, since they were given it explicitly
    pinned_loops: tuple[str, ...] = ()  # the first of those


class RevisionReport(Value, frozen=True, kw_only=True, omit_defaults=False):
    revision: int
    defined_at: Instant
    defined_by: str
    reason: str | None
    loops: int  # that run on it
    base: int | None = None  # what new loops got outside a canary, when it was defined
    taken_back: bool = False  # rolled back, so only `again` rolls it out


class DefinitionReport(Value, frozen=True, kw_only=True, omit_defaults=False):
    name: str
    latest: int
    default: int  # what a new loop gets, outside any share
    loops: int
    revisions: tuple[RevisionReport, ...]  # in a list, only the latest and those in use
    rollout: RolloutReport | None
