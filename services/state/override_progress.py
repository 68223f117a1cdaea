"""How far each override and rollout has come. A loop is looked at again only after news of it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from msgspec.structs import asdict, replace

from ...domain.effective import not_refused, refusal_of
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.sweep import Mark, Overrides, has_moved, marks, rollout_name
from ...domain.turn import Turn
from ...events.errors import ChangeError
from ...events.loop import Setting
from ...events.override import LapsedTurn, LoopRefusal, OverrideExpired, OverrideReport, OverrideSet
from ...events.record import Record
from .journal_view import JournalView
from .replayed import Replayed
from .resting import Resting
from .turns_view import TurnsView

Marks = frozenset[tuple[str, Mark]]
# The overrides that were still moving, or None if the count was late; and the clients awaited.
Settled = tuple[set[str] | None, int]

_NONE: Marks = frozenset()
_NAMED = Mark.REFUSED, Mark.IN_TURN, Mark.LAPSED
_FEW_CAUSES = 4  # with more, counting every loop is quicker than choosing
_COUNT_WAIT = 0.5  # seconds, after which a report says `applying` with what is counted so far
_UNSETTLED = Mark.MOVING, Mark.IN_TURN, Mark.LAPSED


@lru_cache(maxsize=4096)  # most loops stand alike
def _shared(marks: Marks) -> Marks:
    return marks


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, Mark]] = Counter()
        self._marks: dict[str, Marks] = {}  # by loop
        self._named: defaultdict[tuple[str, Mark], set[str]] = defaultdict(set)

    def put(self, loop: str, marks: Marks) -> None:
        if self._marks.get(loop) is marks:
            return
        before = self._marks.pop(loop, _NONE)
        for mark in before - marks:
            self.counts[mark] -= 1
            if mark[1] in _NAMED:
                self._named[mark].discard(loop)
        for mark in marks - before:
            self.counts[mark] += 1
            if mark[1] in _NAMED:
                self._named[mark].add(loop)
        if marks:
            self._marks[loop] = marks

    def of(self, loop: str) -> Marks:
        return self._marks.get(loop, _NONE)

    def loops(self, name: str, mark: Mark) -> Collection[str]:
        """Only for the marks that an answer names loops by."""
        return self._named.get((name, mark), ())

    def report(
        self, record: Record[Any], complete: bool = True, awaited: int = 0
    ) -> OverrideReport:
        name, terms = record.subject, record.data
        count = {mark: self.counts[name, mark] for mark in Mark}
        moving = count[Mark.MOVING] or not complete
        if isinstance(terms, OverrideSet):
            status = "applying" if moving else "active"
            counts = {
                m.name.lower(): count[m]
                for m in (Mark.MATCHED, Mark.APPLIED, Mark.ADOPTED, Mark.REFUSED, Mark.RESTING)
            } | ({"adopted": 0} if awaited else {})
        else:
            ended = "expired" if isinstance(terms, OverrideExpired) else "reverted"
            status, counts = "reverting" if moving else ended, {"applied": count[Mark.CARRIED]}
        fields: dict[str, Any] = asdict(terms) | counts | {"status": status}
        return OverrideReport(
            **fields,
            name=name,
            version=record.version,
            updated_at=record.time,
            updated_by=record.actor,
            reason=record.reason,
            in_turn=count[Mark.IN_TURN],
            lapsed=count[Mark.LAPSED],
            awaited=awaited,
        )


class OverrideProgress:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self.tally = Tally()
        self.behind: set[str] = set()  # loops that the sweep should look at
        self.resting = Resting(turns)
        self._journal = journal
        self._turns = turns
        self._counted = 0  # of the journal's sweep causes
        self._counting: asyncio.Task[None] | None = None

    async def recount(self) -> None:
        """Takes in all that the views hold now."""
        if self._counting:
            await asyncio.shield(self._counting)  # it began before this call
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._recount())
        await asyncio.shield(self._counting)

    async def settled(self) -> Settled:
        """Recounts for a report.

        The turns are read after the loops, so that no turn that raced the sweep is missed. For
        the same reason they are counted after the clients that have checked in.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_COUNT_WAIT):
                await self.recount()
                moving = {name for name, mark in +self.tally.counts if mark is Mark.MOVING}
                await self._turns.tail.caught_up()
                awaited = self._turns.awaited
                await self.recount()
                return moving, awaited
        return None, self._turns.awaited

    def report(self, record: Record[Any], settled: Settled) -> OverrideReport:
        moving, awaited = settled
        complete = moving is not None and record.subject not in moving
        return self.tally.report(record, complete, awaited)

    async def lapsed_turns(self, name: str, most: int) -> list[LapsedTurn]:
        found = []
        for loop in sorted(islice(self.tally.loops(name, Mark.LAPSED), most)):
            if replayed := self._journal.sound_loop(loop):
                carried = replayed.aggregate.setting.overrides
                for turn in self._turns.book.unended(loop):
                    if turn.lapsed and has_moved(name, await self._pinned(replayed, turn), carried):
                        found.append(LapsedTurn(loop, turn.latest.turn))
        return found[:most]

    async def _pinned(self, loop: Replayed[Loop], turn: Turn) -> Overrides:
        if turn.latest.setting:
            return ()
        version = min(turn.latest.version, loop.latest.version)
        setting: Setting = (await self._journal.past.record_at(loop, version)).data
        return setting.overrides

    async def marks_of(self, fleet: Fleet, name: str) -> Marks:
        unended = self._turns.book.unended(name)
        over = name in self._journal.stopped and not unended
        if over or (replayed := self._journal.sound_loop(name)) is None:
            return _NONE
        loop = replayed.aggregate
        selecting = fleet.selecting(name, loop.basis.definition, loop.basis.labels)
        if loop.basis.idle:
            if self.resting.rests(replayed):
                return _shared(frozenset((override.name, Mark.RESTING) for override in selecting))
            self.resting.watch(replayed)
        pinned: list[Overrides] = []
        lapsed: list[Overrides] = []
        alike = {(turn.latest.version, turn.lapsed): turn for turn in unended}
        for (version, _), turn in alike.items():
            if version < replayed.latest.version:
                (lapsed if turn.lapsed else pinned).append(await self._pinned(replayed, turn))
        turns = tuple(pinned), tuple(lapsed)
        if loop.status != "running":  # it has shed its overrides, and only their end concerns it
            return frozenset(m for m in marks((), (), (), *turns) if m[0] not in fleet.overrides)
        try:
            due = not_refused(loop.menu(fleet), selecting)
        except ChangeError:  # its revision is corrupt
            due = ()
        found = marks(selecting, due, loop.setting.overrides, *turns)
        return _shared(found | rollout_marks(fleet, loop)) if fleet.rollouts else found

    async def concerned(self, fleet: Fleet, causes: set[str]) -> list[str]:
        """The loops whose marks these overrides and rollouts may change. Most are for few."""
        journal, found = self._journal, []
        if len(causes) > _FEW_CAUSES:
            return journal.names("loop")
        active = [fleet.overrides[name] for name in causes if name in fleet.overrides]
        counted = {(name, mark) for name in causes for mark in Mark}

        def concerns(name: str) -> bool:
            if name in journal.stopped or name in journal.stopping:
                return bool(self._turns.book.unended(name))  # which may run on what it has shed
            if (loop := journal.sound_loop(name)) is None:
                return False
            basis, carried = loop.aggregate.basis, loop.aggregate.setting.overrides
            for override in active:
                if override.is_about(basis.definition, basis.labels):
                    return True
            names = [override.name for override in carried]
            return rollout_name(basis.definition.name) in causes or not causes.isdisjoint(names)

        for number, name in enumerate(journal.names("loop"), 1):
            if number % 1000 == 0:
                await asyncio.sleep(0)  # let single commands through
            if not counted.isdisjoint(self.tally.of(name)) or concerns(name):
                found.append(name)
        return found

    def refusals(
        self, fleet: Fleet, tally: Tally, name: str, after: str = ""
    ) -> Iterator[LoopRefusal]:
        for loop in sorted(tally.loops(name, Mark.REFUSED)):
            if (
                loop > after
                and name in fleet.overrides
                and (why := self._refusal(fleet, loop, name))
            ):
                yield refusal_by(loop, why)

    def _refusal(self, fleet: Fleet, loop: str, name: str) -> ChangeError | None:
        try:
            menu = self._journal.loop(loop).aggregate.menu(fleet)
        except ChangeError as corrupt:
            return corrupt
        return refusal_of(menu, fleet.overrides[name].carried)

    async def _recount(self) -> None:
        journal = self._journal
        loops = journal.uncounted | self._turns.uncounted | self.resting.gone_quiet()
        journal.uncounted.clear()
        self._turns.uncounted.clear()
        if not journal.sweep_causes:
            return
        if causes := {*journal.sweep_causes[self._counted :]}:
            self._counted = len(journal.sweep_causes)
            loops.update(await self.concerned(journal.fleet, causes))
        for number, name in enumerate(loops, 1):
            if number % 200 == 0:
                await asyncio.sleep(0)  # let single commands through
            try:
                self.tally.put(name, found := await self.marks_of(journal.fleet, name))
            except ChangeError:  # the leader cannot give a record just now
                journal.uncounted.add(name)
                continue
            if _is_unsettled(found):
                self.behind.add(name)
            else:
                self.behind.discard(name)


@lru_cache(maxsize=4096)
def _is_unsettled(marks: Marks) -> bool:
    return any(mark in _UNSETTLED for _, mark in marks)


def rollout_marks(fleet: Fleet, loop: Loop) -> Marks:
    basis, found = loop.basis, []
    rollout = fleet.rollouts.get(basis.definition.name)
    if rollout and rollout.leads(basis.definition.revision, basis.explicit):
        if behind := loop.next_revision(fleet):
            found.append(Mark.REFUSED if loop.rollout_refusal(fleet) else Mark.MOVING)
        if rollout.is_for(loop.id, basis.labels):
            found += [Mark.MATCHED] if behind else [Mark.MATCHED, Mark.APPLIED]
    return frozenset((rollout_name(basis.definition.name), mark) for mark in found)


def refusal_by(loop: str, error: ChangeError) -> LoopRefusal:
    return LoopRefusal(loop=loop, **asdict(replace(error.problem, allowed=None)))
