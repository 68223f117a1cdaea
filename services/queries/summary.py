"""Answers what the fleet should run on, beside what its open turns do run on."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from ...domain.turn import Turn
from ...events.queries import GetSummary
from ...events.replies import SummaryReply
from ...events.summary import Group
from ..state.census import Place, place
from ..state.journal_view import JournalView
from ..state.paging import fitting
from ..state.resting import Resting
from ..state.turns_view import TurnsView

_MOST_GROUPS = 2000


@dataclass
class SummaryQuery:
    journal: JournalView
    turns: TurnsView

    async def summary(self, _: str, query: GetSummary) -> SummaryReply:
        await self.turns.tail.caught_up()
        journal, running, behind = self.journal, Counter[Place](), 0
        for number, turn in enumerate(self._open_turns(), 1):
            if number % 500 == 0:
                await asyncio.sleep(0)  # let single commands through
            loop = journal.sound_loop(turn.last.subject)
            if loop and turn.latest.version <= loop.latest.version:
                aggregate = loop.aggregate
                if turn.latest.version == loop.latest.version and not turn.latest.fallback:
                    running[
                        place(aggregate.basis.definition, aggregate.setting, aggregate.status)
                    ] += 1
                    continue
                pinned = await journal.past.pinned_by(loop, turn.latest)
                behind += not pinned.runs_like(loop.handle)
                running[place(pinned.definition, pinned, aggregate.status)] += 1
        active, self.turns.active = self.turns.active, set()
        loops, resting = await journal.census.counts(
            journal.stopped, active, Resting(self.turns).rests
        )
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
            stopped=len(journal.stopped),
            resting=resting,
            behind=behind,
            corrupt=len(journal.corrupt),
        )

    def _open_turns(self) -> list[Turn]:
        book = self.turns.book
        found = (book.find(*key) for lease in book.leases() for key in lease.open)
        return [turn for turn in found if turn]
