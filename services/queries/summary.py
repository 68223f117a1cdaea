"""Answers what the fleet should run on, beside what its open turns do run on."""

from collections import Counter

from ...domain.diversion import diverted
from ...events.loop import Handle, Revision, Status
from ...events.queries import GetSummary
from ...events.replies import Group, SummaryReply
from ..state.paging import fitting
from ..state.shelver import Shelver
from ..state.view_reader import ViewReader

_MOST_GROUPS = 2000

_Key = tuple[Revision, str, str | None, Status]  # with the mode and the model


class SummaryQuery(ViewReader):
    async def summary(self, _: str, query: GetSummary) -> SummaryReply:
        await self.turns.tail.caught_up()
        journal, loops, running, behind = self.journal, Counter[_Key](), Counter[_Key](), 0
        for group in await Shelver(journal, self.turns).grouped():
            wanted = diverted(group.handle, journal.failovers.now)
            if wanted.status != "stopped":
                loops[_key(wanted, wanted.status)] += len(group.labels)
            for turns in (it for it in group.turns.values() if not it.lapsed):
                count = sum(map(len, turns.by_loop.values()))
                running[_key(turns.runs_on, wanted.status)] += count
                behind += 0 if turns.runs_on.runs_like(wanted) else count
        groups = (
            Group(
                definition=at[0],
                mode=at[1],
                model=at[2],
                status=at[3],
                loops=loops[at],
                turns=running[at],
            )
            for at, _count in (loops + running).most_common()
        )
        largest, cut = fitting(groups, _MOST_GROUPS)
        return SummaryReply(
            groups=largest,
            cut=cut,
            stopped=journal.census.stopped,
            resting=len(journal.replayed.resting),
            behind=behind,
            corrupt=len(journal.corrupt),
        )


def _key(handle: Handle, status: Status) -> _Key:
    model = handle.model_alias or (handle.model.name if handle.model else None)
    return handle.definition, handle.mode, model, status
