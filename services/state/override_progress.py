"""How far each override and rollout has come. A loop is recounted only after it changes."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from msgspec.structs import asdict, replace

from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.marks import Mark, Marks, awake_marks, refusal, resting_marks
from ...domain.sweep import Overrides, has_moved, rollout_name
from ...domain.turn import Turn
from ...events.errors import ChangeError
from ...events.loop import Revision, Setting
from ...events.override import LapsedTurn, LoopRefusal, OverrideReport
from ...events.record import Record
from ...events.rollout import DefinitionReport, RevisionReport
from ...projections.live.packing import Packed
from ...projections.live.replayed import Replayed
from ...projections.live.tally import Tally
from ..jetstream.clock import now
from .journal_view import JournalView
from .resting_counts import RestingCounts
from .shelver import Shelver
from .survey import Survey
from .ticks import yielding
from .turns_view import TurnsView

# The overrides that were still moving, or None if the count was late; and the clients awaited.
Settled = tuple[set[str] | None, int]

_REVISIONS = 300  # the newest, which always fit half a page
_COUNT_WAIT = 0.5  # seconds, after which a report says `applying` with what is counted so far
_UNSETTLED = Mark.MOVING, Mark.IN_TURN, Mark.LAPSED


class OverrideProgress:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self.tally = Tally()
        self.behind: set[str] = set()  # loops that the sweep should look at
        self.journal = journal
        self.turns = turns
        self._counted = 0  # of the journal's sweep causes
        self._counting: asyncio.Task[None] | None = None
        # Resting loops are counted apart, so that a million of them delay no sweep.
        self._resting = RestingCounts(journal.replayed.resting, journal.fleet, self.tally)
        self._counting_resting: asyncio.Task[None] | None = None
        journal.replayed.on_resting = self._on_resting

    async def recount(self) -> None:
        """Brings the tally up to date with what the views hold now."""
        if self._counting:
            await asyncio.shield(self._counting)  # it began before this call
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._recount())
        await asyncio.shield(self._counting)

    async def settled(self) -> Settled:
        """Recounts for a report, and returns what is still unsettled.

        The turns are read after the loops, so that no turn that raced the sweep is missed. For
        the same reason they are counted after the clients that have checked in.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_COUNT_WAIT):
                await self.recount()
                if self._counting_resting:
                    await asyncio.shield(self._counting_resting)
                moving = {name for name, mark in +self.tally.counts if mark is Mark.MOVING}
                await self.turns.tail.caught_up()
                awaited = self.turns.awaited
                await self.recount()
                return moving, awaited
        return None, self.turns.awaited

    def report(self, record: Record[Any], settled: Settled) -> OverrideReport:
        moving, awaited = settled
        complete = moving is not None and record.subject not in moving
        return self.tally.report(record, complete, awaited)

    def definition_report(
        self, fleet: Fleet, tally: Tally, name: str, moving: set[str] | None, in_use: bool = False
    ) -> DefinitionReport:
        """A definition's revisions and its rollout. `moving` is as `settled` gives it."""
        records = fleet.defined[name]
        revisions = [
            RevisionReport(
                revision=record.version,
                defined_at=record.time,
                defined_by=record.actor,
                reason=record.reason,
                loops=self._loops_on(Revision(name=name, revision=record.version)),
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
            rollout=tally.rollout_report(fleet, name, moving),
        )

    def _loops_on(self, revision: Revision) -> int:
        """How many loops run on a revision. A resting loop counts on the one it will wake on."""
        counts, name = self.tally.counts, str(revision)
        recorded = self.journal.census.by_revision[revision]
        return max(recorded - counts[name, Mark.RESTING] + counts[name, Mark.WAKES_ON], 0)

    async def lapsed_turns(self, name: str, most: int) -> list[LapsedTurn]:
        found = []
        for loop in sorted(islice(self.tally.loops(name, Mark.LAPSED), most)):
            if replayed := self.journal.sound_loop(loop):
                carried = replayed.aggregate.setting.overrides
                for turn in self.turns.book.unended(loop):
                    if turn.lapsed and has_moved(name, await self._pinned(replayed, turn), carried):
                        found.append(LapsedTurn(loop, turn.latest.turn))
        return found[:most]

    async def _pinned(self, loop: Replayed[Loop], turn: Turn) -> Overrides:
        if turn.latest.setting:
            return ()
        version = min(turn.latest.version, loop.latest.version)
        setting: Setting = (await self.journal.past.loop_at(loop, version)).record.data
        return setting.overrides

    async def _marks_of(self, name: str) -> Marks:
        """A shelved loop has none, since `RestingCounts` counts it."""
        fleet = self.journal.fleet
        unended, replayed = self.turns.book.unended(name), self.journal.replayed.awake_loop(name)
        if replayed is None or f"loop.{name}" in self.journal.corrupt:
            return frozenset()
        if replayed.aggregate.status == "stopped" and not unended:
            return frozenset()
        if replayed.aggregate.basis.idle and self.turns.resting.rests(replayed, now()):
            return resting_marks(fleet, replayed.aggregate)
        pinned: list[Overrides] = []
        lapsed: list[Overrides] = []
        alike = {(turn.latest.version, turn.lapsed): turn for turn in unended}
        for (version, _), turn in alike.items():
            if version < replayed.latest.version:
                (lapsed if turn.lapsed else pinned).append(await self._pinned(replayed, turn))
        return awake_marks(fleet, replayed.aggregate, tuple(pinned), tuple(lapsed))

    async def _concerned(self, causes: set[str]) -> set[str]:
        """The awake loops whose marks these overrides and rollouts may change."""
        overrides = self.journal.fleet.overrides
        active = [overrides[name] for name in causes if name in overrides]
        found = {*self.tally.marked_by(causes)}
        groups = await Survey(self.journal, self.turns).awake(active)
        async for loop, names, older_turns in yielding(groups):
            # A turn may still run on an override that its loop has dropped.
            carried = chain(loop.setting.overrides, *(it.overrides for it in older_turns))
            basis, own = loop.basis, rollout_name(loop.basis.definition.name)
            if not causes.isdisjoint((own, *(it.name for it in carried))) or any(
                it.selects(loop.id, basis.definition, basis.labels) for it in active
            ):
                found.update(names)
        return found

    def refusals(
        self, fleet: Fleet, tally: Tally, name: str, after: str = ""
    ) -> Iterator[LoopRefusal]:
        """The loops that refuse an override or a rollout, and why."""
        for loop in sorted(tally.loops(name, Mark.REFUSED)):
            if loop > after:
                try:
                    why = refusal(fleet, self.journal.loop(loop).aggregate, name)
                except ChangeError as corrupt:
                    why = corrupt
                if why:
                    yield refusal_by(loop, why)

    def _on_resting(self, loop: Packed, change: int) -> None:
        self._resting.moved(loop, change)
        self.tally.put(loop.name, frozenset())

    async def _recount(self) -> None:
        journal, turns, news = self.journal, self.turns, self.journal.sweep_news
        await Shelver(journal, turns).settle()
        loops, news.changed = news.changed, set()
        if not news.causes:
            return
        if causes := {*news.causes[self._counted :]}:
            self._counted = len(news.causes)
            self._resting.begin()
            self._counting_resting = asyncio.create_task(self._resting.finish())
            loops |= await self._concerned(causes)
        async for name in yielding(loops):
            try:
                self.tally.put(name, found := await self._marks_of(name))
            except ChangeError:  # the leader cannot give a record just now
                news.changed.add(name)
                continue
            if any(mark in _UNSETTLED for _, mark in found):
                self.behind.add(name)
            else:
                self.behind.discard(name)


def refusal_by(loop: str, error: ChangeError) -> LoopRefusal:
    return LoopRefusal(loop=loop, **asdict(replace(error.problem, allowed=None)))
