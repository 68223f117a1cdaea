"""Where a proposal stands."""

from datetime import datetime

from ...domain.proposal import LASTS, Proposal, VersionOf
from ...events.proposal import ProposalReport
from ...events.value import recast
from .replayed import Replayed


def report_of(replayed: Replayed[Proposal], now: datetime, version_of: VersionOf) -> ProposalReport:
    proposal, latest = replayed.aggregate, replayed.latest
    status, error = proposal.status(now, version_of)
    return recast(
        proposal.proposed,
        ProposalReport,
        id=proposal.id,
        status=status,
        proposed_at=proposal.proposed.expires_at - LASTS,
        reason=proposal.proposed.command.get("reason"),
        decided_by=latest.approved_by or latest.actor if latest.version > 1 else None,
        error=error,
    )
