"""Snapshots of the loops and the turns, so that a new replica need not read either stream whole.

They are a cache in a stream of their own. One that does not fit the journal is passed over.
"""

import asyncio
import random
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from time import monotonic

import msgspec
from msgspec import msgpack

from ...events.errors import LoopsteerError
from ...events.record import digest
from ...projections.live.packing import pack
from ...projections.live.shelf import Shelf
from ..jetstream.clock import now
from ..jetstream.parts import read_parts, write_parts
from ..jetstream.setup import identity_of, open_stream
from ..jetstream.stream import TRANSIENT, ApiReply, Conflict, Stored, StoreFailed, Stream
from ..jetstream.tail import Tail
from ..state.ticks import a_few_at_a_time, yielding
from ..state.view_reader import ViewReader
from ..telemetry.logs import log

EVERY = 100_000  # records of both streams together, at the least
_LOOK_EVERY, _AFTER_FAILURE, _LOAD_WITHIN = (2.0, 6.0), 3600.0, 60.0  # seconds
_PAUSE = 10  # wait this many times as long as a snapshot took
_STILL_WRITING = timedelta(seconds=10)  # after another replica's latest chunk
_SWEEPING = 1000  # with more sweep records between two checks, a snapshot waits
_FULLEST = 0.5  # of the store; past that, the room is kept for records
_FAILURES = (*TRANSIENT, LoopsteerError, StoreFailed, TimeoutError, msgspec.DecodeError)


class _Place(msgspec.Struct):
    """The last message of a stream that a snapshot covers."""

    stream_id: str
    position: int
    hash: str


class _Manifest(msgspec.Struct):
    release: str
    chunks: str  # their subject's last token
    digest: str
    journal: _Place | None = None
    turns: _Place | None = None


@dataclass
class Snapshots(ViewReader):
    _covered: int = 0  # how many records we had folded at the latest snapshot
    _manifest_at: int = 0  # that snapshot's position in its stream

    async def load(self) -> None:
        """Loads the latest snapshot, if one fits. Call it before the tails run."""
        while (stored := await self._latest("manifest")) and stored.position != self._manifest_at:
            self._manifest_at = stored.position
            try:
                async with asyncio.timeout(_LOAD_WITHIN):
                    await self._load(msgpack.decode(stored.data, type=_Manifest))
                return
            except _FAILURES as error:  # a newer snapshot may just have replaced this one
                log.warning("the snapshot is passed over", detail=repr(error))

    async def run(self) -> None:
        while True:
            swept = self.journal.sweep_news.records
            await asyncio.sleep(random.uniform(*_LOOK_EVERY))
            if self._folded - self._covered < EVERY / 4:
                continue
            stored = await self._latest("manifest")
            if stored and stored.position != self._manifest_at:  # another replica has written one
                self._manifest_at, self._covered = stored.position, self._folded
            if self.journal.sweep_news.records - swept <= _SWEEPING and await self._is_due():
                began = monotonic()
                try:
                    await self._write(stored.position if stored else 0)
                except _FAILURES as error:
                    log.warning("no snapshot was written", detail=repr(error))
                    await asyncio.sleep(_AFTER_FAILURE)
                await asyncio.sleep((monotonic() - began) * _PAUSE)

    @property
    def _stream(self) -> Stream:
        return Stream(self.journal.stream.link, self.journal.subjects.snapshots_stream)

    @property
    def _folded(self) -> int:
        return self.journal.tail.position + self.turns.folded

    async def _latest(self, name: str) -> Stored | None:
        with suppress(*_FAILURES):  # usually, the stream does not exist yet
            return await self._stream.last(self.journal.subjects.snapshots(name))
        return None

    async def _is_due(self) -> bool:
        """Whether the records that a new replica would read cost well more than a snapshot does."""
        held, storage = self.journal.replayed, self.turns.storage
        shelved = len(held.resting) + len(held.stopped)
        cost = 2 * len(held.awake) + 4 * len(self.turns.book) + shelved // 16
        is_full = max(storage.journal_fullness, storage.turns_fullness) >= _FULLEST
        if is_full or self._folded - self._covered < max(EVERY, cost):
            return False
        last = await self._latest("*")
        return not last or last.position == self._manifest_at or last.time < now() - _STILL_WRITING

    async def _load(self, manifest: _Manifest) -> None:
        journal, turns, held = self.journal, self.turns, self.journal.replayed
        ours = manifest.release == version("loopsteer")
        if not (last := ours and await _message_at(manifest.journal, journal.tail)):
            return
        last_turn = await _message_at(manifest.turns, turns.tail)
        parts = read_parts(
            self._stream, journal.subjects.snapshots(manifest.chunks), manifest.digest
        )
        resting, stopped, awake, others, of_journal, of_turns, book, index = await parts
        # By position, since NATS would search a million loops' records for each other kind.
        positions = sorted(map(int, others))
        for stored in await a_few_at_a_time(positions, journal.stream.get):
            journal.fold(stored.position, stored.subject, stored.data)
        held.load(resting, stopped, awake)
        journal.groups.unfinished.update(held.awake)
        for fold, saved in zip([*journal.in_snapshots, turns.resting], of_journal, strict=True):
            fold.load(saved)
        journal.tail.resume(last.position, last.data)
        if last_turn:  # else the last hour of turns is read
            turns.book.load(book)
            turns.book.index.load(index)
            for fold, saved in zip(turns.in_snapshots, of_turns, strict=True):
                fold.load(saved)
            turns.records.directory.begin(last_turn.position)
            turns.tail.resume(last_turn.position, last_turn.data)
        self._covered = last.position
        log.info("snapshot loaded", position=last.position)

    async def _write(self, replaces: int) -> None:
        journal, turns, subjects = self.journal, self.turns, self.journal.subjects
        config = {
            "name": subjects.snapshots_stream,
            "subjects": [subjects.snapshots()],
            "num_replicas": journal.stream.config["num_replicas"],
        }
        stream, info = await open_stream(journal.stream.link, config)
        if journal.corrupt or journal.tail.newer_type or turns.tail.newer_type:
            return  # a new replica must read the bad record itself
        position, sequence, folded = journal.tail.position, turns.tail.position, self._folded
        parts, chunks = await self._parts(), secrets.token_hex(8)
        manifest = _Manifest(
            release=version("loopsteer"),
            chunks=chunks,
            digest=await write_parts(stream, subjects.snapshots(chunks), parts),
            journal=await _place_of(position, journal.tail),
            turns=await _place_of(sequence, turns.tail),
        )
        expect = {"Nats-Expected-Last-Subject-Sequence": str(replaces)}
        try:
            body = msgpack.encode(manifest)
            self._manifest_at = await stream.append(subjects.snapshots("manifest"), body, expect)
        except Conflict:  # another replica was first, and may have purged some of our chunks
            await stream.call(
                "STREAM.PURGE.{}", {"filter": subjects.snapshots(chunks)}, ApiReply, 10
            )
            return
        if info.state.last_seq:
            await stream.call("STREAM.PURGE.{}", {"seq": info.state.last_seq + 1}, ApiReply, 10.0)
        self._covered = folded
        log.info("snapshot written", position=position)

    async def _parts(self) -> list[Iterable[bytes]]:
        """Serializes the folds as they are at this call, while records keep coming."""
        journal, turns, held = self.journal, self.turns, self.journal.replayed
        turns.resting.unsettled |= journal.changed | turns.book.changed
        shelves = held.resting.save(), held.stopped.save()
        of_journal = [fold.save() for fold in [*journal.in_snapshots, turns.resting]]
        of_turns = [fold.save() for fold in turns.in_snapshots]
        book, index = turns.book.save(), turns.book.index.save()
        awake, left = Shelf(), {**held.objects}
        others = [left.pop(name) for name in held.objects if not name.startswith("loop.")]
        positions = [b"%d" % position for other in others for position in other.positions]
        awake.load(held.unread.save())

        def save(aggregate: str) -> None:
            if loop := left.pop(aggregate, None):
                awake.put(pack(loop))

        journal.before_change = save
        try:
            async for aggregate in yielding([*left]):
                save(aggregate)
        finally:
            journal.before_change = None
        return [*shelves, awake.save(), positions, of_journal, of_turns, book, index]


async def _place_of(position: int, tail: Tail) -> _Place | None:
    stored = await tail.stream.following(tail.subject, position - 1) if position else None
    is_kept = stored and stored.position == position  # retention may have removed a turn record
    return _Place(tail.identity, position, digest(stored.data)) if stored and is_kept else None


async def _message_at(place: _Place | None, tail: Tail) -> Stored | None:
    """The message at a place, if the stream is the same one and still has it."""
    if place is None or place.stream_id != identity_of(await tail.stream.info()):
        return None
    stored = await tail.stream.following(tail.subject, place.position - 1)
    return stored if stored and digest(stored.data) == place.hash else None
