"""A change that waits for a second person, and one that could not wait."""

from collections.abc import Mapping
from typing import Any, Literal

from .errors import Problem
from .questions import Difference
from .value import Instant, Value

ProposalStatus = Literal["pending", "approved", "applied", "failed", "rejected", "expired"]


class AboutCommand(Value, frozen=True, kw_only=True):
    verb: str
    name: str  # as in the command's subject

    @property
    def asked(self) -> Difference:
        return Difference(self.verb, None, self.name)


class Intent(AboutCommand, frozen=True, kw_only=True):
    """What a command would do."""

    teams: tuple[str, ...]  # whose guarded loops it could reach
    changes: tuple[Difference, ...]
    diff: str | None = None  # of the prompts, unified


class EmergencyDeclared(Intent, frozen=True, kw_only=True):
    """Stored just before the change itself, so that no emergency goes without its notice."""


class Proposed(Intent, frozen=True, kw_only=True):
    proposed_by: str
    command: Mapping[str, Any]
    dry_run: Mapping[str, Any] | None = None  # its reply, unless that is very large
    versions: Mapping[str, int]  # by aggregate: the proposal fails once one has moved on
    expires_at: Instant


class ProposalApproved(AboutCommand, frozen=True, kw_only=True):
    pass


class ProposalRejected(AboutCommand, frozen=True, kw_only=True):
    pass


class ProposalApplied(AboutCommand, frozen=True, kw_only=True):
    pass


class ProposalFailed(AboutCommand, frozen=True, kw_only=True):
    error: Problem


ProposalEvent = Proposed | ProposalApproved | ProposalRejected | ProposalApplied | ProposalFailed


class ProposalReport(Proposed, frozen=True, kw_only=True, omit_defaults=False):
    id: str
    status: ProposalStatus
    proposed_at: Instant
    reason: str | None
    decided_by: str | None  # who approved or rejected it
    error: Problem | None  # why it failed
