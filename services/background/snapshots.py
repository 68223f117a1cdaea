"""Snapshots of the loops, so that a new replica need not read the whole journal.

They are a cache in a stream of their own. One that does not fit the journal is passed over.
"""

import asyncio
import random
import secrets
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version

import msgspec
from msgspec import msgpack

from ...domain.loop import Loop
from ...events import limits
from ...events.errors import LoopsteerError
from ...events.record import TURN_KINDS, TYPES, digest
from ...projections.live.replayed import Replayed
from ..jetstream.consumer import read
from ..jetstream.setup import identity_of, open_stream
from ..jetstream.stream import TRANSIENT, ApiReply, StoreFailed, Stream
from ..state.ticks import yielding
from ..state.view_reader import ViewReader
from ..telemetry.logs import log

EVERY = 100_000  # records, or as many as there are loops
_SHORT_HISTORY = 4  # records a loop. So short a journal is not worth a snapshot's cost.
_LOOK_EVERY, _AFTER_FAILURE, _LOAD_WITHIN = (2.0, 6.0), 3600.0, 60.0  # seconds
_SWEEPING = 1000  # sweep records between two checks, at which a snapshot waits
_CHUNK = 512 * limits.KIB
_FULLEST = 0.5  # of the store; past that, the room is kept for records
_OTHER_KINDS = {name.split(".")[1] for name in TYPES.values()} - {"loop", *TURN_KINDS}
_FAILURES = (*TRANSIENT, LoopsteerError, StoreFailed, TimeoutError, msgspec.DecodeError)


class _Manifest(msgspec.Struct):
    release: str
    journal_id: str
    position: int
    record_hash: str  # of the record at that position
    chunks: str  # their subject's last token
    digest: str


class _Contents(msgspec.Struct):
    loops: dict[str, bytes]  # by aggregate
    folds: list[bytes]


@dataclass
class Snapshots(ViewReader):
    _position: int = 0  # of the latest snapshot that we know of

    async def load(self) -> None:
        """Loads the latest snapshot, if one fits. Call it before the journal's tail runs."""
        try:
            async with asyncio.timeout(_LOAD_WITHIN):
                await self._load()
        except _FAILURES as error:
            log.warning("the snapshot is passed over", detail=repr(error))

    async def run(self) -> None:
        while True:
            swept = self.journal.sweep_news.records
            await asyncio.sleep(random.uniform(*_LOOK_EVERY))
            if self.journal.sweep_news.records - swept > _SWEEPING or not self._is_due():
                continue
            try:
                if manifest := await self._manifest():  # another replica may have been first
                    self._position = manifest.position
                if self._is_due():
                    await self._write()
            except _FAILURES as error:
                log.warning("no snapshot was written", detail=repr(error))
                await asyncio.sleep(_AFTER_FAILURE)

    @property
    def _stream(self) -> Stream:
        return Stream(self.journal.stream.link, self.journal.subjects.snapshots_stream)

    def _is_due(self) -> bool:
        position, loops = self.journal.tail.position, len(self.journal.replayed)
        grown = position - self._position >= max(EVERY, loops) and position > _SHORT_HISTORY * loops
        storage = self.turns.storage
        return grown and max(storage.journal_fullness, storage.turns_fullness) < _FULLEST

    async def _manifest(self) -> _Manifest | None:
        """The latest manifest, if it is this release's and the journal still has its record."""
        journal, stored = self.journal.stream, None
        with suppress(*TRANSIENT):  # mostly, there is no such stream
            stored = await self._stream.last(self.journal.subjects.snapshots("manifest"))
        if stored is None:
            return None
        manifest, info = msgpack.decode(stored.data, type=_Manifest), await journal.info()
        ours = (manifest.release, manifest.journal_id) == (version("loopsteer"), identity_of(info))
        if not ours or manifest.position > info.state.last_seq:
            return None
        last = await journal.get(manifest.position)
        return manifest if digest(last.data) == manifest.record_hash else None

    async def _load(self) -> None:
        journal, stream = self.journal, self._stream
        if (manifest := await self._manifest()) is None:
            return
        subject = journal.subjects.snapshots(manifest.chunks)
        head = (await stream.info()).state.last_seq
        packed = b"".join([chunk.data async for chunk in read(stream, subject, 0, head)])
        if sha256(packed).hexdigest() != manifest.digest:
            raise msgspec.DecodeError("it is not whole")
        contents = msgpack.decode(packed, type=_Contents)
        others = [
            stored
            for kind in _OTHER_KINDS
            async for stored in read(
                journal.stream, journal.subjects.journal(f"{kind}.>"), 0, manifest.position
            )
        ]
        last = await journal.stream.get(manifest.position)
        for stored in sorted(others, key=lambda stored: stored.position):
            journal.fold(stored.position, stored.subject, stored.data)
        journal.load_loops(contents.loops)
        for fold, saved in zip(journal.in_snapshots, contents.folds, strict=True):
            fold.load(saved)
        journal.tail.resume(last.position, last.data)
        self._position = manifest.position
        log.info("snapshot loaded", position=manifest.position)

    async def _write(self) -> None:
        journal, subjects = self.journal, self.journal.subjects
        config = {
            "name": subjects.snapshots_stream,
            "subjects": [subjects.snapshots()],
            "num_replicas": journal.stream.config["num_replicas"],
        }
        stream, info = await open_stream(journal.stream.link, config)
        if journal.corrupt or journal.tail.newer_type:
            return  # a new replica must read the bad record itself
        position, contents = await self._contents()
        packed = msgpack.encode(contents)
        manifest = _Manifest(
            release=version("loopsteer"),
            journal_id=journal.tail.identity,
            position=position,
            record_hash=digest((await journal.stream.get(position)).data),
            chunks=secrets.token_hex(8),
            digest=sha256(packed).hexdigest(),
        )
        for start in range(0, len(packed), _CHUNK):
            await stream.append(subjects.snapshots(manifest.chunks), packed[start : start + _CHUNK])
        await stream.append(subjects.snapshots("manifest"), msgpack.encode(manifest))
        if info.state.last_seq:
            await stream.call("STREAM.PURGE.{}", {"seq": info.state.last_seq + 1}, ApiReply, 10.0)
        self._position = position
        log.info("snapshot written", position=position, bytes=len(packed))

    async def _contents(self) -> tuple[int, _Contents]:
        """The folds at one position. Records keep coming, so a loop is saved before it changes."""
        journal, position = self.journal, self.journal.tail.position
        left = {name: it for name, it in journal.replayed.items() if name.startswith("loop.")}
        contents = _Contents({}, [fold.save() for fold in journal.in_snapshots])

        def pack(aggregate: str, loop: Replayed[Loop]) -> None:
            if left.pop(aggregate, None) is not None:
                contents.loops[aggregate] = loop.save()

        journal.before_change = pack
        try:
            async for item in yielding([*left.items()], 100):
                pack(*item)
        finally:
            journal.before_change = None
        return position, contents
