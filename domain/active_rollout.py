"""A definition's rollout as it stands, and the revision that it wants for each loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..events.record import Record
from ..events.rollout import RolloutSet, RolloutTakenBack, Share
from ..events.selector import Requirement, matches, requirements
from ..events.value import EMPTY, Instant
from .active_override import share


class ActiveRollout(NamedTuple):
    cause: Record[Any]
    share: Share
    revision: int
    latest: int  # the definition's revision at that time. Loops on a later one are left alone.
    number: int  # how many rollouts the definition has had
    last_for_all: int  # the `number` of the last that also moved explicit loops
    tried: frozenset[int]  # the revisions of this canary, and of those that it replaced
    began_at: Instant
    last_in_full: tuple[int, int] | None  # `revision` and `latest` of the last full rollout
    all_at_end: bool  # the guard's last step moves explicit loops too

    @property
    def taken_back(self) -> int | None:
        """The revision of the canary that this step ended, if it ended one."""
        step = self.cause.data
        return step.taken_back if isinstance(step, RolloutTakenBack) else None

    @property
    def is_canary(self) -> bool:
        return self.share.is_partial and self.share.percent > 0

    def is_for(self, loop: str, labels: Mapping[str, str]) -> bool:
        """Whether the loop is in the share. A wider share only adds loops."""
        return matches(labels, EMPTY, self.share.selector) and (self.picks_all or self.picks(loop))

    def picks(self, loop: str) -> bool:
        return share(f"{self.cause.subject}@{self.revision}", loop) < self.share.percent

    @property
    def picks_all(self) -> bool:
        return self.share.percent >= 100

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return requirements(self.share.selector)

    def may_select(self, definition: str, labels: Mapping[str, str]) -> bool:
        """Whether the rollout would be for such a loop at 100 percent."""
        return definition == self.cause.subject and matches(labels, EMPTY, self.share.selector)

    def leads(self, revision: int, explicit: int | None) -> bool:
        """Whether the rollout may move a loop that runs on this revision."""
        return revision <= self.latest and (explicit is None or explicit < self.last_for_all)

    def for_new(self, loop: str, labels: Mapping[str, str]) -> int:
        return self.revision if self.is_for(loop, labels) else self.share.base

    def for_running(
        self, loop: str, labels: Mapping[str, str], revision: int, came_from: int | None
    ) -> int:
        """The revision that a running loop should be on.

        Outside the share a loop stays as it is, or goes back if an earlier share had moved it.
        A resting loop may also have slept through the last rollout to all.
        """
        if self.is_for(loop, labels) and not self.taken_back:
            return self.revision
        if revision in self.tried:
            if came_from is None or came_from >= self.share.base or came_from in self.tried:
                return self.share.base
            revision = came_from
        in_full, latest_then = self.last_in_full or (revision, 0)
        if revision > latest_then:
            return revision
        if in_full in self.tried:  # that rollout has since been narrowed to a share
            return revision if revision == came_from else self.share.base
        return in_full


class Standing(NamedTuple):
    """Which revisions a definition gives new loops at one moment."""

    default: int  # the revision outside any canary
    rollout: ActiveRollout | None

    @property
    def offered(self) -> int:
        """The canary's revision while anybody gets it, and else the default."""
        rollout = self.rollout
        return rollout.revision if rollout and rollout.share.percent else self.default


def fold_rollout(
    before: ActiveRollout | None, record: Record[Any], share: Share, revision: int, latest: int
) -> ActiveRollout:
    is_same = before is not None and before.revision == revision
    evidence = share.evidence if isinstance(share, RolloutSet) else None
    if before and evidence and evidence.revision != before.revision:
        return before  # a new revision began its rollout just as the guard judged the last one
    number = before.number + 1 if before else 1
    earlier, ends = before.tried if before else frozenset(), isinstance(share, RolloutTakenBack)
    last_in_full = before.last_in_full if before else None
    return ActiveRollout(
        cause=record,
        share=share,
        revision=revision,
        latest=latest,
        number=number,
        last_for_all=number if share.all else before.last_for_all if before else 0,
        tried=earlier | {revision} if share.is_partial else earlier if ends else frozenset(),
        began_at=before.began_at if before and is_same else record.time,
        last_in_full=last_in_full if share.is_partial or ends else (revision, latest),
        all_at_end=share.all_at_end or bool(before and is_same and before.all_at_end),
    )
