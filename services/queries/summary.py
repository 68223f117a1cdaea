"""Answers what the fleet should run on, beside what its open turns do run on."""

from collections import Counter

from msgspec.structs import replace

from ...domain.diversion import diverted
from ...events.queries import GetSummary
from ...events.replies import Group, SummaryReply
from ...projections.live.census import GroupKey, group_key, group_of
from ..state.paging import fitting
from ..state.shelver import Shelver
from ..state.ticks import yielding
from ..state.view_reader import ViewReader

_MOST_GROUPS = 2000


class SummaryQuery(ViewReader):
    async def summary(self, _: str, query: GetSummary) -> SummaryReply:
        await self.turns.tail.caught_up()
        journal, running, behind = self.journal, Counter[GroupKey](), 0
        async for turn in yielding(self.turns.book.all_open()):
            loop = journal.sound_loop(turn.last.subject)
            is_plain = not (turn.latest.fallback or journal.failovers.now.active)
            if loop and turn.latest.version == loop.latest.version and is_plain:
                running[group_of(loop.aggregate)] += 1
            elif loop and turn.latest.version <= loop.latest.version:
                pinned = await journal.past.pinned_by(loop, turn.latest)
                behind += not pinned.runs_like(journal.current(loop))
                running[group_key(pinned.definition, pinned, loop.aggregate.status)] += 1
        loops = await self._awake()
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

    async def _awake(self) -> Counter[GroupKey]:
        await Shelver(self.journal, self.turns).settle()
        journal, failovers = self.journal, self.journal.failovers.now
        shapes = journal.replayed.resting.shapes()
        resting = ((it.basis.definition, it.setting, count) for it, count in shapes)
        groups = journal.census.awake(failovers, resting)
        for name in {name for failover in failovers.active for name in failover.but}:
            if loop := journal.replayed.awake_loop(name):  # on trial, so it is not diverted
                counted = diverted(replace(loop.handle, id=""), failovers)
                for handle, count in (counted, -1), (journal.current(loop), 1):
                    groups[group_key(handle.definition, handle, handle.status)] += count
        return groups
