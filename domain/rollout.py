"""The Rollout aggregate: the steps of a definition's rollouts, but for a revision's first."""

from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict, replace

from ..events.commands import Define, SetRollout
from ..events.definition import Defined
from ..events.errors import ChangeError
from ..events.rollout import DefinedWithRollout, RolloutSet, Share
from ..events.value import recast
from .aggregate import Aggregate, event
from .fleet import Fleet
from .taken_back import require_none_of, rolled_back


class Rollout(Aggregate):
    class Event(CanMutateAggregate[str]):
        pass

    Begun = event(RolloutSet, Event, creates=True)
    Stepped = event(RolloutSet, Event)

    @classmethod
    def begin(cls, fleet: Fleet, name: str, command: SetRollout) -> Self | None:
        step = _step(fleet, name, command)
        return cls._create(cls.Begun, id=name, **step) if step else None

    def step(self, fleet: Fleet, command: SetRollout) -> None:
        if step := _step(fleet, self.id, command):
            self.trigger_event(self.Stepped, **step)


def with_first_share(fleet: Fleet, defined: Defined, command: Define) -> Defined:
    """A new revision's event, with its first share. During a canary, a share is required."""
    name = defined.definition.name
    if command.percent is not None or command.selector is not None or command.redefine:
        return recast(defined, DefinedWithRollout, rollout=_share(fleet, name, command))
    if (canary := fleet.rollout(name)) and canary.share.is_partial:
        message = (
            f"{name} has a canary on revision {canary.revision}, so say which loops get the new "
            "one: --percent, -l, or --redefine for all"
        )
        raise ChangeError("rollout_running", message, field="percent")
    return defined


def _step(fleet: Fleet, name: str, command: SetRollout) -> dict[str, Any] | None:
    present = fleet.rollout(name)
    wanted = command.revision or (present.revision if present else None)
    revision, share = fleet.definition(name, wanted)[0].revision, _share(fleet, name, command)
    # A canary at 0% is paused, and whoever raises its share means this very revision.
    if not command.again and not (present and present.revision == revision):
        _require_not_taken_back(fleet, name, revision)
    if share.is_partial and revision == share.base:
        share = replace(share, base=_before(fleet, name, revision))
    terms = revision, share.percent, share.selector
    same = present and (present.revision, present.share.percent, present.share.selector) == terms
    if same and not command.force and not share.all:
        return None
    return asdict(share) | {"revision": revision}


def _require_not_taken_back(fleet: Fleet, name: str, revision: int) -> None:
    taken_back, default = fleet.taken_back(name), fleet.default_revision(name)
    if taken := taken_back.get(revision):
        raise rolled_back(f"revision {revision} of {name}", taken, "Name another")
    if revision > default:  # going further back must not be held up by a part in common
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
