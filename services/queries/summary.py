"""Answers what the fleet should run on, beside what its open turns do run on."""

from collections import Counter

from ...domain.loop import Loop
from ...events.queries import GetSummary
from ...events.replies import Group, SummaryReply
from ...projections.live.census import GroupKey, group_key, group_of
from ...projections.live.replayed import Replayed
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
        awake = await self._awake()
        loops = await self._never_resting() + awake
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
            resting=max(journal.census.may_rest - awake.total(), 0),
            behind=behind,
            corrupt=len(journal.corrupt),
        )

    def _wanted(self, loop: Replayed[Loop]) -> GroupKey:
        if not self.journal.failovers.now.active:
            return group_of(loop.aggregate)
        handle = self.journal.current(loop)
        return group_key(handle.definition, handle, handle.status)

    async def _never_resting(self) -> Counter[GroupKey]:
        """The census knows of no failover, so during one each loop is looked at."""
        journal, found = self.journal, Counter[GroupKey]()
        if not (journal.failovers.now.active and any(journal.census.never_rest.values())):
            return Counter(journal.census.never_rest)
        async for name in yielding(journal.replayed.names()):
            loop = journal.replayed.awake_loop(name)
            if loop and not loop.aggregate.basis.idle and loop.aggregate.status != "stopped":
                found[self._wanted(loop)] += 1
        return found

    async def _awake(self) -> Counter[GroupKey]:
        """Counts the loops that may rest but do not."""
        await Shelver(self.journal, self.turns).settle()
        awake = Counter[GroupKey]()
        async for name in yielding([*self.turns.resting.watched]):
            loop = self.journal.replayed.awake_loop(name)
            if loop and loop.aggregate.basis.idle and loop.aggregate.status != "stopped":
                awake[self._wanted(loop)] += 1
        return awake
