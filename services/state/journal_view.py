"""Feeds the journal's records to the folds. Records reach them through the tail alone."""

from collections.abc import Callable
from typing import Any

from ...events.record import Record, UnreadableRecord
from ...events.subjects import Subjects
from ...projections.live.aggregates import Aggregates
from ...projections.live.census import Census
from ...projections.live.groups import Groups
from ...projections.live.interrupts import Interrupts
from ...projections.live.saved import Saved
from ...projections.live.sweep_news import SweepNews
from ..jetstream.journal_tail import JournalTail
from ..jetstream.stream import Stream
from ..telemetry.logs import log
from .followers import Followers
from .past import Past


class JournalView(Aggregates):
    def __init__(
        self, stream: Stream, subjects: Subjects, is_pinned: Callable[[str, int], bool]
    ) -> None:
        super().__init__()
        self.stream = stream
        self.subjects = subjects
        self.tail = JournalTail(stream, subjects.journal(), self.fold)
        self.past = Past(stream, is_pinned)
        self.census = Census()
        self.groups = Groups()  # up to date only after `Shelver.grouped`
        self.interrupted = Interrupts()
        self.sweep_news = SweepNews()
        self.followers = Followers()
        self.in_snapshots: list[Saved] = [self.stops, self.census, self.interrupted]
        self.before_change: Callable[[str], None] | None = None  # given a loop's aggregate
        self._prefix_length = len(subjects.journal(""))

    def fold(self, position: int, subject: str, stored: bytes) -> None:
        aggregate = subject[self._prefix_length :]
        if aggregate in self.corrupt or self.tail.newer_type:
            return
        try:
            record = self.next_record(aggregate, stored)
        except UnreadableRecord as error:
            detail = self.mark_corrupt(aggregate, position, str(error)).message
            log.error("journal corrupt", position=position, detail=detail)
            self.followers.add(position, aggregate, None)
            return
        if record.is_newer:
            self.tail.newer_type = record.type
            return
        if record.kind == "loop":
            self._fold_loop(aggregate, position, record, stored)
        else:
            self.add(aggregate, position, record, stored)
        causes = len(self.sweep_news.causes)
        self.sweep_news.add(record)
        if record.kind == "teams":  # a team's overrides follow its definitions
            overrides = self.fleet.overrides.items()
            self.sweep_news.causes += [name for name, it in overrides if it.terms.select.teams]
        # A failover has no sweep, and must not make each client's next answer look at its loops.
        may_sweep = record.kind != "override" or len(self.sweep_news.causes) > causes
        self.followers.add(position, aggregate, stored, may_sweep)

    def _fold_loop(self, aggregate: str, position: int, record: Record[Any], stored: bytes) -> None:
        if loop := self.replayed.get(aggregate):
            self.past.keep(loop.aggregate.basis, loop.latest)
            if self.before_change:
                self.before_change(aggregate)
            self.census.add(loop, -1)
        self.census.add(self.add(aggregate, position, record, stored), 1)
        self.interrupted.add(record)
