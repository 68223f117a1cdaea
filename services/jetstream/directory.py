"""An index of where each loop's records are in the bundles, whose subject names no loop.

A replica notes the records that it folds. Once it has many, it writes them into the stream as 64
pages, each for a share of all loops, so that one loop's history costs a 64th of the directory.
"""

import asyncio
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from struct import Struct
from zlib import crc32

from ...events.errors import ChangeError
from ...events.record import UnreadableRecord, decode_record
from ...events.subjects import Subjects
from ...transport.retry import retry
from .bundles import BUNDLE, DIRECTORY, MOST_RECORDS, last_position, unpack
from .consumer import read
from .stream import TRANSIENT, StoreFailed, Stream

WRITE_AFTER = 50_000  # records
_ENTRY = Struct("<IQ")  # the CRC-32 of a name, and a position
_PAGES, _PAGE_BYTES = 64, 50_000 * _ENTRY.size
_UNTIL = f"{DIRECTORY}until"  # holds the position up to which the written pages are complete
_BINARY = {"Content-Type": "application/octet-stream"}


class Directory:
    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self._reading = asyncio.Lock()
        self.begin(0)

    def begin(self, sequence: int) -> None:
        """Empties the notes. `add` is then given every bundled record after this message."""
        self._notes = [bytearray() for _ in range(_PAGES)]
        self._unread_until = sequence
        self._last = 0  # the highest position noted
        self._written_at = 0  # the pages up to this sequence hold what we have dropped

    def add(self, name: str, position: int) -> None:
        key = crc32(name.encode())
        self._notes[key % _PAGES] += _ENTRY.pack(key, position)
        self._last = max(self._last, position)

    async def positions(self, name: str, after: int, until: int) -> AsyncGenerator[int, None]:
        """Yields the name's positions in order, and rarely those of a name with the same CRC."""
        await self._read_the_gap()
        key = crc32(name.encode())
        async with aclosing(self._pages(key % _PAGES, after // MOST_RECORDS)) as pages:
            async for page in pages:
                for position in sorted(at for of, at in _ENTRY.iter_unpack(page) if of == key):
                    if after < position <= last_position(until):  # pages can overlap
                        yield (after := position)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(random.uniform(1, 2))  # so that replicas seldom write at once
            with suppress(*TRANSIENT, ChangeError, StoreFailed):  # the notes serve meanwhile
                await self.write_if_due()

    async def write_if_due(self) -> None:
        await self._read_the_gap()
        if self._is_due():
            await self._drop_the_written()
        if self._is_due():
            last, notes = self._last, [(noted, len(noted)) for noted in self._notes]
            for number, (noted, size) in enumerate(notes):
                page = b"".join(_ENTRY.pack(*entry) for entry in _entries(noted[:size]))
                for start in range(0, len(page), _PAGE_BYTES):
                    await self._append(f"{DIRECTORY}{number}", page[start : start + _PAGE_BYTES])
            await self._append(_UNTIL, b"%d" % last)
            await self._drop_the_written()

    def _is_due(self) -> bool:
        return sum(map(len, self._notes)) >= WRITE_AFTER * _ENTRY.size

    async def _append(self, name: str, data: bytes) -> None:
        await self._stream.append(self._subjects.turns(name), data, _BINARY)

    async def _pages(self, number: int, after: int) -> AsyncGenerator[bytes, None]:
        noted, subject = bytes(self._notes[number]), self._subjects.turns(f"{DIRECTORY}{number}")
        async with aclosing(read(self._stream, subject, after, self._written_at)) as written:
            async for page in written:
                yield page.data
        yield noted

    async def _drop_the_written(self) -> int:
        """Drops the notes that any replica has written, and returns the last such position."""
        if (mark := await self._stream.last(self._subjects.turns(_UNTIL))) is None:
            return 0
        self._written_at, until = max(self._written_at, mark.position), int(mark.data)
        for notes in self._notes:
            notes[:] = b"".join(_ENTRY.pack(*e) for e in _entries(notes) if e[1] > until)
            await asyncio.sleep(0)
        return until

    async def _read_the_gap(self) -> None:
        """Notes the bundles between the last written pages and where this replica began to read."""
        async with self._reading:
            if self._unread_until:
                after = await retry(self._drop_the_written, TRANSIENT) // MOST_RECORDS
                subject = self._subjects.turns(BUNDLE)
                async for bundle in read(self._stream, subject, after, self._unread_until):
                    for stored in unpack(bundle):
                        with suppress(UnreadableRecord):
                            self.add(decode_record(stored.data).filed, stored.position)
                    await asyncio.sleep(0)
                self._unread_until = 0


def _entries(notes: bytes | bytearray) -> list[tuple[int, int]]:
    return sorted(_ENTRY.iter_unpack(notes), key=lambda entry: entry[1])
