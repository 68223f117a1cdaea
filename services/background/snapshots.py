"""Snapshots of the loops, so that a new replica need not read the whole journal.

They are a cache in a stream of their own. One that does not fit the journal is passed over.
"""

import asyncio
import logging
import random
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from importlib.metadata import version

import msgspec
from msgspec import msgpack

from ...domain.loop import Loop
from ...events import limits
from ...events.errors import LoopsteerError
from ...events.loop import Revision
from ...events.record import digest
from ..jetstream.consumer import read
from ..jetstream.setup import identity_of, open_stream
from ..jetstream.storage import Storage
from ..jetstream.stream import TRANSIENT, ApiReply, StoreFailed, Stream
from ..state.journal_view import JournalView
from ..state.replayed import Replayed

log = logging.getLogger("loopsteer")

EVERY = 100_000  # records, or as many as there are loops
_SHORT_HISTORY = 4  # records a loop. So short a journal is not worth a snapshot's cost.
_LOOK_EVERY, _AFTER_FAILURE, _LOAD_WITHIN = (2.0, 6.0), 3600.0, 60.0  # seconds
_SWEEPING = 1000  # records from one look to the next. An incident needs the time more.
_CHUNK = 512 * limits.KIB
_FULLEST = 0.5  # of the store; past that the room is the records'
_OTHER_KINDS = "definition", "catalog", "rollout", "override"
_FAILURES = (*TRANSIENT, LoopsteerError, StoreFailed, TimeoutError, msgspec.DecodeError)


class _Manifest(msgspec.Struct):
    release: str
    journal_id: str
    position: int
    record_hash: str  # of the record at that position
    chunks: str  # their subject's last token
    digest: str


class _Contents(msgspec.Struct):
    loops: dict[str, bytes]
    stopping: set[str]
    stopped: set[str]
    interrupted: list[tuple[tuple[str, str], datetime]]
    loops_on: list[tuple[Revision, int]]


@dataclass
class Snapshots:
    journal: JournalView
    storage: Storage
    _position: int = 0  # of the last that we know of

    async def load(self) -> None:
        """Before the journal's tail runs."""
        try:
            async with asyncio.timeout(_LOAD_WITHIN):
                await self._load()
        except _FAILURES as error:
            log.warning("the snapshot is passed over", extra={"fields": {"detail": repr(error)}})

    async def run(self) -> None:
        while True:
            swept = self.journal.sweep_records
            await asyncio.sleep(random.uniform(*_LOOK_EVERY))
            if self.journal.sweep_records - swept > _SWEEPING or not self._is_due():
                continue
            try:
                if manifest := await self._manifest():  # another replica may have been first
                    self._position = manifest.position
                if self._is_due():
                    await self._write()
            except _FAILURES as error:
                log.warning("no snapshot was written", extra={"fields": {"detail": repr(error)}})
                await asyncio.sleep(_AFTER_FAILURE)

    @property
    def _stream(self) -> Stream:
        return Stream(self.journal.stream.link, self.journal.subjects.snapshots_stream)

    def _is_due(self) -> bool:
        position, loops = self.journal.tail.position, len(self.journal.replayed)
        grown = position - self._position >= max(EVERY, loops) and position > _SHORT_HISTORY * loops
        return grown and max(self.storage.journal_fullness, self.storage.turns_fullness) < _FULLEST

    async def _manifest(self) -> _Manifest | None:
        """The latest, if it is this release's and the journal still has its record."""
        journal, stored = self.journal.stream, None
        with suppress(*TRANSIENT):  # mostly, there is no such stream
            stored = await self._stream.last(self.journal.subjects.snapshots("manifest"))
        if stored is None:
            return None
        manifest, info = msgpack.decode(stored.data, type=_Manifest), await journal.info()
        ours = (manifest.release, manifest.journal_id) == (version("loopsteer"), identity_of(info))
        if not ours or manifest.position > info.state.last_seq:
            return None
        return (
            manifest
            if digest((await journal.get(manifest.position)).data) == manifest.record_hash
            else None
        )

    async def _load(self) -> None:
        journal, stream = self.journal, self._stream
        if (manifest := await self._manifest()) is None:
            return
        subject, head = (
            journal.subjects.snapshots(manifest.chunks),
            (await stream.info()).state.last_seq,
        )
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
        journal.resume(sorted(others, key=lambda stored: stored.position), contents.loops, last)
        journal.stopping, journal.stopped = contents.stopping, contents.stopped
        for turn, time in contents.interrupted:
            journal.interrupted.add(turn, time)
        journal.loops_on.update(dict(contents.loops_on))
        self._position = manifest.position
        log.info("snapshot loaded", extra={"fields": {"position": manifest.position}})

    async def _write(self) -> None:
        journal, subjects = self.journal, self.journal.subjects
        config = {
            "name": subjects.snapshots_stream,
            "subjects": [subjects.snapshots()],
            "num_replicas": journal.stream.config["num_replicas"],
        }
        stream, info = await open_stream(journal.stream.link, config)
        if journal.corrupt or journal.newer_type:
            return  # a new replica must find that for itself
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
        log.info("snapshot written", extra={"fields": {"position": position, "bytes": len(packed)}})

    async def _contents(self) -> tuple[int, _Contents]:
        """As of one position, though the view goes on: a loop is packed just before it changes."""
        journal = self.journal
        position, left = (
            journal.tail.position,
            {n: r for n, r in journal.replayed.items() if n.startswith("loop.")},
        )
        contents = _Contents(
            {},
            {*journal.stopping},
            {*journal.stopped},
            [*journal.interrupted.times.items()],
            [*journal.loops_on.items()],
        )

        def pack(aggregate: str, loop: Replayed[Loop]) -> None:
            if left.pop(aggregate, None) is not None:
                contents.loops[aggregate] = loop.packed()

        journal.before_change = pack
        try:
            for number, item in enumerate([*left.items()], 1):
                pack(*item)
                if number % 100 == 0:
                    await asyncio.sleep(0)  # let single commands through
        finally:
            journal.before_change = None
        return position, contents
