"""The Proposal aggregate: a command that is kept until a second person decides on it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict

from ..events import proposal as public
from ..events.errors import ChangeError, Problem
from ..events.loop import Basis
from ..events.proposal import ProposalStatus, Proposed
from ..events.record import Record
from .aggregate import Aggregate, event

LASTS = timedelta(days=1)

VersionOf = Callable[[str], int]  # of an aggregate, which is 0 if there is none

_STATUS: dict[type, ProposalStatus] = {
    Proposed: "pending",
    public.ProposalApproved: "approved",
    public.ProposalRejected: "rejected",
    public.ProposalApplied: "applied",
    public.ProposalFailed: "failed",
}


class Proposal(Aggregate):
    class Event(CanMutateAggregate[str]):
        def apply(self: Any, proposal: "Proposal") -> None:
            proposal.recorded = _STATUS[self.public]
            if isinstance(self, Proposed):
                proposal.proposed, proposal.error = self, None
            elif isinstance(self, public.ProposalFailed):
                proposal.error = self.error

    Made = event(Proposed, Event, creates=True)
    Approved = event(public.ProposalApproved, Event)
    Rejected = event(public.ProposalRejected, Event)
    Applied = event(public.ProposalApplied, Event)
    Failed = event(public.ProposalFailed, Event)

    def __init__(self) -> None:
        self.proposed: Proposed
        self.recorded: ProposalStatus  # `status` adds expiry and conflicts, which have no record
        self.error: Problem | None

    @classmethod
    def make(cls, id: str, proposed: Proposed) -> Self:
        return cls._create(cls.Made, id=id, **asdict(proposed))

    def status(self, now: datetime, version_of: VersionOf) -> tuple[ProposalStatus, Problem | None]:
        if self.recorded != "pending":
            return self.recorded, self.error
        if now >= self.proposed.expires_at:
            return "expired", None
        conflict = self.conflict(version_of)
        return ("failed", conflict.problem) if conflict else ("pending", None)

    def conflict(self, version_of: VersionOf) -> ChangeError | None:
        """The refusal of a proposal whose target has changed since its dry run."""
        for aggregate, then in self.proposed.versions.items():
            if version_of(aggregate) != then:
                target = aggregate.replace(".", " ")
                message = f"{target} has changed since {self.id} was proposed; propose it again"
                return ChangeError("version_conflict", message)
        return None

    def approve(self, now: datetime, version_of: VersionOf) -> None:
        self._require_undecided()
        if now >= self.proposed.expires_at:
            raise ChangeError("proposal_closed", f"{self.id} has expired; propose it again")
        if conflict := self.conflict(version_of):
            raise conflict
        self._record(self.Approved)

    def reject(self) -> None:
        if self.recorded != "rejected":
            self._require_undecided()
            self._record(self.Rejected)

    def conclude(self, error: Problem | None) -> None:
        """Records whether an approved command was applied or failed."""
        if self.recorded == "approved" and error:
            self._record(self.Failed, error=error)
        elif self.recorded == "approved":
            self._record(self.Applied)

    def _record(self, happened: Any, **more: Any) -> None:
        self.trigger_event(happened, verb=self.proposed.verb, name=self.proposed.name, **more)

    def _require_undecided(self) -> None:
        if self.recorded != "pending":
            state = "has failed" if self.error else f"is already {self.recorded}"
            raise ChangeError("proposal_closed", f"{self.id} {state}")


def versions_behind(rehearsed: Record[Any], version_of: VersionOf) -> dict[str, int]:
    """The versions that a dry run's record rests on: its aggregate's, and its definition's."""
    definition = None
    if isinstance(rehearsed.data, Basis):
        definition = rehearsed.data.definition.name
    elif rehearsed.kind in ("definition", "rollout"):
        definition = rehearsed.subject
    others = [f"definition.{definition}", f"rollout.{definition}"] if definition else []
    return {it: version_of(it) for it in others} | {rehearsed.aggregate: rehearsed.version - 1}
