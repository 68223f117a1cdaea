"""A definition's revisions, and how far its rollout has come."""

from ...domain.fleet import Fleet
from ...domain.marks import Mark
from ...domain.sweep import rollout_name
from ...events.loop import Revision
from ...events.rollout import DefinitionReport, RevisionReport, RolloutReport, Share
from ...events.value import fields_of
from ...projections.live.tally import Tally
from .override_progress import OverrideProgress

_REVISIONS = 300  # the newest, which always fit half a page


def definition_report(
    progress: OverrideProgress,
    fleet: Fleet,
    tally: Tally,
    name: str,
    moving: set[str] | None,
    in_use: bool = False,
) -> DefinitionReport:
    """`moving` is as `OverrideProgress.settled` gives it."""
    records = fleet.defined[name]
    revisions = [
        RevisionReport(
            revision=record.version,
            defined_at=record.time,
            defined_by=record.actor,
            reason=record.reason,
            loops=progress.loops_on(Revision(name=name, revision=record.version)),
            base=fleet.base_of(record),
            taken_back=record.version in fleet.taken_back(name),
        )
        for record in records
    ]
    shown = [r for r in revisions if r.loops or r.revision == len(records) or not in_use]
    return DefinitionReport(
        name=name,
        latest=len(records),
        default=fleet.default_revision(name),
        loops=sum(revision.loops for revision in revisions),
        revisions=tuple(shown[-_REVISIONS:]),
        rollout=_rollout_report(fleet, tally, name, moving),
    )


def _rollout_report(
    fleet: Fleet, tally: Tally, definition: str, moving: set[str] | None
) -> RolloutReport | None:
    if (rollout := fleet.rollout(definition)) is None:
        return None
    name, cause = rollout_name(definition), rollout.cause
    return RolloutReport(
        **fields_of(rollout.share, Share),
        revision=rollout.revision,
        began_at=rollout.began_at,
        updated_at=cause.time,
        updated_by=cause.actor,
        reason=cause.reason,
        canary=rollout.share.is_partial,
        moving=moving is None or name in moving or tally.counts[name, Mark.MOVING] > 0,
        matched=tally.counts[name, Mark.MATCHED],
        moved=tally.counts[name, Mark.APPLIED],
        refused=tally.counts[name, Mark.REFUSED],
    )
