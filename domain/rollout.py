"""The Rollout aggregate: the steps of a definition's rollouts. The first is in its revision."""

from typing import Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict, replace

from ..events.commands import Define, SetRollout
from ..events.definition import Defined
from ..events.errors import ChangeError
from ..events.rollout import DefinedWithRollout, RolloutSet, RolloutTakenBack, Share
from ..events.value import recast
from .active_rollout import ActiveRollout
from .aggregate import Aggregate, event
from .fleet import Fleet
from .guard import Decision, first_step
from .taken_back import require_none_of, rolled_back


class Rollout(Aggregate):
    class Event(CanMutateAggregate[str]):
        pass

    Begun = event(RolloutSet, Event, creates=True)
    Stepped = event(RolloutSet, Event)
    TakenBackAtOnce = event(RolloutTakenBack, Event, creates=True)
    TakenBack = event(RolloutTakenBack, Event)

    @classmethod
    def begin(cls, fleet: Fleet, name: str, order: SetRollout | Decision) -> Self | None:
        if (step := _step(fleet, name, order)) is None:
            return None
        happened = cls.TakenBackAtOnce if isinstance(step, RolloutTakenBack) else cls.Begun
        return cls._create(happened, id=name, **asdict(step))

    def step(self, fleet: Fleet, order: SetRollout | Decision) -> None:
        if step := _step(fleet, self.id, order):
            happened = self.TakenBack if isinstance(step, RolloutTakenBack) else self.Stepped
            self.trigger_event(happened, **asdict(step))


def with_first_share(fleet: Fleet, defined: Defined, command: Define) -> Defined:
    """A new revision's event, with its first share. During a canary, a share is required."""
    name, is_given = defined.definition.name, (command.percent, command.selector) != (None, None)
    if not is_given and (percent := first_step(defined.definition)):
        share = Share(
            base=fleet.default_revision(name), percent=percent, all_at_end=command.redefine
        )
        return recast(defined, DefinedWithRollout, rollout=share)
    if is_given or command.redefine:
        return recast(defined, DefinedWithRollout, rollout=_share(fleet, name, command))
    if (canary := fleet.rollout(name)) and canary.share.is_partial:
        message = (
            f"{name} has a canary on revision {canary.revision}, so say which loops get the new "
            "one: --percent, -l, or --redefine for all"
        )
        raise ChangeError("rollout_running", message, field="percent")
    return defined


def _step(fleet: Fleet, name: str, order: SetRollout | Decision) -> RolloutSet | None:
    if isinstance(order, Decision):
        return _guards_step(fleet.rollouts[name], order)
    return _back(fleet, name) if order.back else _persons_step(fleet, name, order)


def _guards_step(canary: ActiveRollout, decision: Decision) -> RolloutSet:
    if decision.widen_to is None:
        return replace(_end_of(canary), evidence=decision.evidence)
    return RolloutSet(
        revision=canary.revision,
        base=canary.share.base,
        percent=decision.widen_to,
        selector=canary.share.selector,
        all=canary.all_at_end and decision.widen_to == 100 and not canary.share.selector,
        evidence=decision.evidence,
    )


def _back(fleet: Fleet, name: str) -> RolloutSet | None:
    fleet.definition(name)  # raises if it is unknown
    present = fleet.rollout(name)
    if present and present.share.is_partial:
        return _end_of(present)
    if present and (present.taken_back or present.revision < present.share.base):
        return None  # already taken back; a repeat must not go back further
    message = f"{name} has no canary to take back; --revision moves its loops to any revision"
    raise ChangeError("bad_request", message, field="back")


def _end_of(canary: ActiveRollout) -> RolloutTakenBack:
    base = canary.share.base
    return RolloutTakenBack(revision=base, base=base, taken_back=canary.revision)


def _persons_step(fleet: Fleet, name: str, command: SetRollout) -> RolloutSet | None:
    present = fleet.rollout(name)
    wanted = command.revision or (present.taken_back or present.revision if present else None)
    revision, share = fleet.definition(name, wanted)[0].revision, _share(fleet, name, command)
    # A canary at 0% is paused, and whoever raises its share means this very revision.
    if not command.again and not (present and present.revision == revision):
        _require_not_taken_back(fleet, name, revision)
    if share.is_partial and revision == share.base:
        share = replace(share, base=_before(fleet, name, revision))
    terms = revision, share.percent, share.selector, None
    same = present and terms == (
        present.revision,
        present.share.percent,
        present.share.selector,
        present.taken_back,
    )
    if same and not command.force and not share.all:
        return None
    return recast(share, RolloutSet, revision=revision)


def _require_not_taken_back(fleet: Fleet, name: str, revision: int) -> None:
    taken_back, default = fleet.taken_back(name), fleet.default_revision(name)
    if taken := taken_back.get(revision):
        raise rolled_back(f"revision {revision} of {name}", taken, "Name another")
    if revision > default:  # an older revision is allowed, even if it shares a part
        new, old = (fleet.definition(name, each)[1] for each in (revision, default))
        require_none_of(taken_back, new, old)


def _before(fleet: Fleet, name: str, revision: int) -> int:
    """The revision for loops outside a share, when every loop had `revision` so far.

    It is never one that has been rolled back.
    """
    last, before = fleet.rollouts.get(name), revision - 1
    if last and last.latest >= revision:
        before = last.share.base if last.revision == revision else revision
    elif last and last.latest >= before:
        before = last.share.base if last.share.is_partial else last.revision
    if not 0 < before < revision or before in fleet.taken_back(name):
        message = (
            f"the other loops would be on revision {revision} too; name the revision that the "
            "share is to get"
        )
        raise ChangeError("bad_request", message, field="revision")
    return before


def _share(fleet: Fleet, name: str, command: Define | SetRollout) -> Share:
    percent = 100.0 if command.percent is None else command.percent
    base = fleet.default_revision(name)
    return recast(command, Share, base=base, percent=percent, all=command.redefine)
