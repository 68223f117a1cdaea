"""Says whether a command took effect, for a screen that has the details."""

from ..events.commands import Command, Interrupt
from ..events.errors import counted
from ..events.override import OverrideReport
from ..events.replies import Done, LoopDone, OverrideDone, RolloutDone
from ..events.rollout import RolloutReport
from .layout import Caution, Said
from .loops import hidden

_APPLIED = "The change is applied, and is in the journal."


def outcome(command: Command, done: Done) -> Said:
    if not done.changed:
        is_interrupt = isinstance(command, Interrupt)
        why = "the turns in the preview were over" if is_interrupt else "nothing was left to do"
        yield Caution(f"Nothing was changed, since {why}.")
    elif isinstance(done, OverrideDone) and done.override.active:
        yield _of_override(done.override)
    elif isinstance(done, RolloutDone) and done.definition.rollout:
        yield _of_rollout(done.definition.rollout)
    else:
        yield _APPLIED
    if isinstance(done, LoopDone):
        yield from hidden(done)


def _of_override(report: OverrideReport) -> str | Caution:
    stored = "The override is in the journal"
    if report.sweeping and report.refused == report.matched:
        return Caution(f"{stored}, but its loops are still being counted.")
    if report.refused:
        who = "every loop refuses" if report.refused == report.matched else None
        return Caution(f"{stored}, but {who or _loops_refuse(report.refused)} it.")
    if report.selects_nothing:
        return Caution(f"{stored}, but it matches no loop, so no running loop has taken it.")
    return _APPLIED


def _of_rollout(report: RolloutReport) -> str | Caution:
    stored = "The rollout is in the journal"
    if report.refused:
        return Caution(f"{stored}, but {_loops_refuse(report.refused)} to move.")
    if report.canary and not report.matched:
        return Caution(f"{stored}, but it has reached no running loop so far.")
    return _APPLIED


def _loops_refuse(count: int) -> str:
    return f"{counted(count, 'loop')} refuse{'s' * (count == 1)}"
