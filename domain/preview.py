"""Holds a command to the dry run that a person saw before sending it."""

from collections.abc import Callable
from typing import NamedTuple, Self

from ..events.errors import ChangeError, counted
from ..events.override import Move
from ..events.record import digest, encode
from ..events.replies import Done, LoopDone, OverrideDone, RolloutDone

# Loops start all the time in a busy fleet, so an exact count could never be applied.
_MAY_GROW_BY = 0.1


class Preview(NamedTuple):
    """As text, this is the `preview` of a dry run's reply and the `if_preview` of a command."""

    basis: str  # a digest of the versions that the dry run was decided on
    effect: str  # a digest of what it would put loops on
    loops: int  # that it would reach

    @classmethod
    def of(cls, basis: str, dry_run: Done) -> Self:
        effect, loops = _outcome(dry_run)
        return cls(basis, _digest([dry_run.changed, effect]), loops)

    @classmethod
    def parse(cls, text: str) -> Self:
        basis, effect, loops = text.split(".")
        return cls(basis, effect, int(loops))

    def __str__(self) -> str:
        return ".".join(map(str, self))

    def require_basis(self, basis: str, aggregate: str) -> None:
        if basis != self.basis:
            raise _outdated(f"{aggregate.partition('.')[2]} has changed since the preview")

    def require_outcome(self, dry_run: Done) -> None:
        """Refuses if the same command would now do something else, or reach many more loops."""
        fresh = self.of(self.basis, dry_run)
        if fresh.loops > self.loops * (1 + _MAY_GROW_BY):
            reached = counted(fresh.loops, "loop")
            raise _outdated(f"it would now reach {reached}, and the preview had {self.loops:,}")
        if fresh.effect != self.effect:
            raise _outdated("the fleet has changed, so it would not do what the preview showed")


def basis_of(aggregate: str, version_of: Callable[[str], int]) -> str:
    """A definition and its rollout count as one, since a new revision can begin a rollout."""
    kind, _, name = aggregate.partition(".")
    kinds = ("definition", "rollout") if kind in ("definition", "rollout") else (kind,)
    return _digest([aggregate, *(version_of(f"{each}.{name}") for each in kinds)])


def _outcome(done: Done) -> tuple[object, int]:
    match done:
        case LoopDone(handle=it):
            return [it.definition, it.mode, it.model, it.effort, done.hidden_by], 0
        case OverrideDone(override=report):
            return sorted(
                {encode(_effect_of(it)) for it in done.moves}
            ), report.matched + report.resting
        case RolloutDone() if rollout := done.definition.rollout:
            return None, rollout.matched + rollout.resting
    return None, 0


def _effect_of(move: Move) -> object:
    """Leaves out a mode or an effort that stays, since agents may be changing their own."""
    before, after = move.before, move.after
    mode = after.mode if after.mode != before.mode else None
    effort = after.effort if after.effort != before.effort else None
    return after.model, mode, effort, move.lost_tools, move.diff, move.against_failover


def _digest(value: object) -> str:
    return digest(encode(value))[:16]


def _outdated(message: str) -> ChangeError:
    return ChangeError("version_conflict", message, field="if_preview")
