"""Answers the queries about definitions and their rollouts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain.fleet import Fleet
from ...domain.marks import Mark
from ...domain.sweep import rollout_name
from ...events import queries, replies
from ...events.override import LoopRefusal
from ..state.journal_view import JournalView
from ..state.override_progress import OverrideProgress, refusal_by
from ..state.paging import fitting
from ..state.rollout_report import definition_report


@dataclass
class DefinitionQueries:
    """Each is called once the journal's view has caught up."""

    journal: JournalView
    progress: OverrideProgress

    async def definitions(self, _: str, query: queries.ListDefinitions) -> replies.DefinitionsPage:
        journal, (moving, _awaited) = self.journal, await self.progress.settled()
        names = (name for name in journal.fleet.definition_names() if name > (query.after or ""))
        reports = (
            definition_report(
                self.progress, journal.fleet, self.progress.tally, name, moving, in_use=True
            )
            for name in names
        )
        page, more = fitting(reports, query.limit)
        return replies.DefinitionsPage(definitions=page, next=page[-1].name if more else None)

    async def rollout(self, name: str, query: queries.GetRollout) -> replies.RolloutPage:
        journal, (moving, _) = self.journal, await self.progress.settled()
        journal.fleet.definition(name)
        page, more = fitting(
            self._refusals(journal.fleet, name, query.after or ""), query.limit, 0.5
        )
        report = definition_report(self.progress, journal.fleet, self.progress.tally, name, moving)
        return replies.RolloutPage(
            definition=report,
            refusals=page,
            next=page[-1].loop if more else None,
        )

    def _refusals(self, fleet: Fleet, definition: str, after: str) -> Iterator[LoopRefusal]:
        for name in sorted(self.progress.tally.loops(rollout_name(definition), Mark.REFUSED)):
            loop = self.journal.sound_loop(name) if name > after else None
            if (
                loop
                and loop.aggregate.next_revision(fleet)
                and (why := loop.aggregate.rollout_refusal(fleet))
            ):
                yield refusal_by(name, why)
