"""Feeds the turn records to the folds, and reads older turns from their stream."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from time import monotonic
from typing import Any

from msgspec.structs import replace

from ...domain.turn import Turn, id_used
from ...events.errors import INDEXING, ChangeError
from ...events.record import Record
from ...events.score import Scored, latest_scores
from ...events.subjects import Subjects
from ...events.turn import TurnEnded, TurnEvent, TurnReport, TurnStarted
from ...events.turn_ids import made_at
from ...projections.live.recent_use import RecentUse
from ...projections.live.resting import Resting
from ...projections.live.saved import Saved
from ...projections.live.turn_book import TurnBook, fold_turn
from ..jetstream.bundler import Bundler
from ..jetstream.bundles import BUNDLE, filed_under, last_position, sequence_of, unpack
from ..jetstream.clock import now
from ..jetstream.storage import Storage
from ..jetstream.stream import Stored, Stream
from ..jetstream.turn_records import TurnRecords, decoded
from ..jetstream.turns_tail import TurnsTail
from ..telemetry.logs import log
from .uptime import Uptime

# How many more records a full page reads, to find the late end of an abandoned turn.
_LATE_END_WITHIN = 50_000
_PAGE_SECONDS = 1.0  # for which a page takes turns. It looks for their ends twice as long.
_CLOCKS_DIFFER = 600  # seconds by which the time in a turn's id may be off
_INDEX_WAIT = 1.5
_SLICE = 50  # records that `since` reads between two pauses for commands


class TurnsView:
    def __init__(self, stream: Stream, subjects: Subjects, storage: Storage) -> None:
        self.stream = stream
        self.bundler = Bundler(stream, subjects)
        self.records = TurnRecords(stream, subjects)
        self.book = TurnBook()
        self.resting = Resting(self.book)
        self.recent_use = RecentUse()
        self.in_snapshots: list[Saved] = [self.recent_use]  # beside the book and `resting`
        self.folded = 0  # records, by this replica
        self.tail = TurnsTail(stream, subjects.turns(), self._fold, self._begin)
        self.uptime = Uptime()
        self.storage = storage
        self.on_end: Callable[[Turn], None] = lambda turn: None
        self.on_lease: list[Callable[[Record[Any]], None]] = []
        self.on_loss: list[Callable[[], None]] = []  # called before the tail starts again at 0
        self.on_result: Callable[[int, Record[Any]], None] = lambda *_: None  # an end or a score
        self.subjects = subjects
        self._filling: dict[str, asyncio.Task[None]] = {}

    @property
    def awaited(self) -> int:
        """How many clients may run turns from an outage that they have not yet reported."""
        return self.book.awaited(now(), self.uptime.since)

    @property
    def first_position(self) -> int:
        """No record before this position is left, since retention has taken them."""
        return last_position(max(self.tail.info.state.first_seq - 1, 0)) + 1

    async def find(self, loop: str, name: str) -> Turn | None:
        """The turn, however old. Reads the stream if the book no longer holds it."""
        if turn := self.book.find(loop, name):
            return turn
        while not self._is_indexed(loop, name):
            await self._index(loop)
        used = self.book.index.positions(loop, name)
        kept = [position for position in used if position >= self.first_position]
        if used and not kept:
            raise id_used(name)
        for position in kept[:2] + kept[2:][-2:]:  # what lies between are renewals
            turn = fold_turn(turn, position, decoded(await self.records.get(position)))
        return turn and (self.book.find(loop, name) or turn.abandoned())

    async def score_records(self, loop: str, run: str) -> list[Record[Scored]]:
        """A run's scores as they were given. The index files them beside the loop's turns."""
        while not self._is_indexed(filed := f"score.{loop}", run):
            await self._index(filed)
        kept = [at for at in self.book.index.positions(filed, run) if at >= self.first_position]
        return [decoded(await self.records.get(position)) for position in kept]

    async def report(self, turn: Turn) -> TurnReport:
        given = await self.score_records(turn.last.subject, turn.latest.run_id)
        scores = latest_scores(record.data for record in given)
        return replace(turn.report(self.book.expiry(turn)), scores=scores)

    async def page(self, loop: str, after: int, limit: int) -> tuple[list[Turn], bool]:
        """The turns that were first recorded after a position, and whether more may follow."""
        turns: dict[str, Turn] = {}
        unended: set[str] = set()
        # Before we read, since a turn may end meanwhile.
        held = {turn.latest.turn: turn for turn in self.book.unended(loop)}
        more, records_left, began = False, _LATE_END_WITHIN, monotonic()
        async with aclosing(self.records.of(loop, after, self.tail.position)) as records:
            async for stored in records:
                record, seconds = decoded(stored), monotonic() - began
                name = record.data.turn
                # On the first page, any record begins a turn: retention may have taken its start.
                begins = name not in turns and (is_first(record) or not after)
                is_full = len(turns) == limit or (bool(turns) and seconds > _PAGE_SECONDS)
                more = more or (begins and is_full)
                if name in turns or (begins and not more):
                    turns[name] = fold_turn(turns.get(name), stored.position, record)
                    (unended.discard if turns[name].ended or name in held else unended.add)(name)
                records_left -= more
                if more and not (unended and records_left and seconds < 2 * _PAGE_SECONDS):
                    break
        return [
            held[name]._replace(position=turn.position) if name in held else turn.abandoned()
            for name, turn in turns.items()
        ], more

    async def since(
        self, moment: datetime, until: int
    ) -> AsyncGenerator[tuple[int, Record[Any]], None]:
        """Yields the records from a time up to a sequence, each with its position."""
        after, number = last_position(await self.tail.last_before(moment)), 0
        async with aclosing(self.records.read(after, until)) as records:
            async for stored in records:
                with suppress(ChangeError):  # `verify` reports a corrupt record
                    yield stored.position, decoded(stored)
                if (number := number + 1) % _SLICE == 0:
                    await asyncio.sleep(0)

    def _is_indexed(self, loop: str, name: str) -> bool:
        index = self.book.index
        if index.complete_after < self.first_position or loop in index.filled:
            return True
        made, latest = made_at(name), now().timestamp() + _CLOCKS_DIFFER
        return made is not None and index.complete_since + _CLOCKS_DIFFER < made < latest

    async def _index(self, loop: str) -> None:
        """Indexes a loop's older turns, in the background, since there may be millions."""
        if loop not in self._filling:
            self._filling[loop] = asyncio.create_task(self._fill(loop))
            self._filling[loop].add_done_callback(lambda _: self._filling.pop(loop))
        done, _ = await asyncio.wait([filling := self._filling[loop]], timeout=_INDEX_WAIT)
        if not done:
            message = f"this replica is reading the older turns of {loop}; try again shortly"
            raise ChangeError("overloaded", message, cause=INDEXING)
        filling.result()

    async def _fill(self, loop: str) -> None:
        index = self.book.index
        until, filled = index.complete_after, index.filled
        async for stored in self.records.of(loop, 0, sequence_of(until)):
            if (record := _readable(stored)) and not record.is_newer:
                event = record.data
                id = event.run if isinstance(event, Scored) else event.turn
                index.fill(loop, id, stored.position, isinstance(event, TurnEnded))
        filled.add(loop)  # harmless if the index was reset meanwhile: it has a new set

    def _fold(self, sequence: int, subject: str, data: bytes) -> None:
        is_bundle = filed_under(subject) == BUNDLE
        for stored in unpack(Stored(sequence, subject, data)):
            self.folded += 1
            if record := _readable(stored):
                self._add(stored.position, record)
                if is_bundle:
                    self.records.directory.add(record.filed, stored.position)

    def _add(self, position: int, record: Record[Any]) -> None:
        if record.is_newer:
            self.tail.newer_type = record.type
        elif record.kind == "lease":
            self.book.add_lease(record)
            for listener in self.on_lease:
                listener(record)
        elif isinstance(event := record.data, Scored):
            self.book.index.add(record.filed, event.run, position, False, record.time.timestamp())
            self.on_result(position, record)
        elif turn := self.book.add(position, record):
            self.resting.add(record)
            self.recent_use.add(record)
            if turn.ended:
                self.on_end(turn)
                self.on_result(position, record)

    def _begin(self, sequence: int, time: float) -> None:
        self.book.index.begin(last_position(sequence), time)
        self.records.directory.begin(sequence)
        for listener in () if sequence else self.on_loss:
            listener()
        self.resting.read_since = time if sequence else 0.0


def is_first(record: Record[TurnEvent]) -> bool:
    return isinstance(record.data, TurnStarted) and not record.data.repinned


def _readable(stored: Stored) -> Record[Any] | None:
    try:
        return decoded(stored)
    except ChangeError as error:
        log.error("turn record corrupt", position=stored.position, detail=error.message)
        return None
