"""Reads the turns stream as single records, whether or not they are stored in bundles."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from ...events.errors import ChangeError
from ...events.record import TURN_KINDS, Record, UnreadableRecord, decode_record
from ...events.subjects import Subjects
from .bundles import BUNDLE, MOST_RECORDS, filed_under, seen_by_writer, sequence_of, unpack
from .consumer import BATCH, read
from .directory import Directory
from .stream import Stored, Stream

_MOST_IDS = 100_000


class _Identified(msgspec.Struct):
    id: str


_identified = msgspec.json.Decoder(_Identified).decode


class TurnRecords:
    """Reads turn records. `after` is a record's position, and `until` a message's sequence."""

    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self.directory = Directory(stream, subjects)

    async def get(self, position: int) -> Stored:
        return _at(position, unpack(await self._stream.get(sequence_of(position))))

    async def read(
        self, after: int, until: int, batch: int = BATCH
    ) -> AsyncGenerator[Stored, None]:
        """Yields all records in order, and each of them once.

        Two replicas can each append a resent start or end before they see the other's. A record is
        such a repeat if its id is in a message that its writer had not yet seen. That rule gives
        every reader the same records, wherever it begins.
        """
        everything, known_from = self._subjects.turns(), after // MOST_RECORDS
        sequences: dict[str | None, int] = {}  # the last of each id, for those after `known_from`
        async with aclosing(read(self._stream, everything, known_from, until, batch)) as messages:
            async for message in messages:
                if len(sequences) > _MOST_IDS:
                    sequences, known_from = {}, message.position - 1
                seen = seen_by_writer(message)
                if seen is not None and seen < known_from:
                    earlier = read(self._stream, everything, seen, known_from)
                    found = {_id(r): old.position async for old in earlier for r in unpack(old)}
                    sequences, known_from = found | sequences, seen
                for record in unpack(message):
                    id = _id(record)
                    is_repeat = id and seen is not None and sequences.get(id, 0) > seen
                    sequences[id] = message.position
                    if record.position > after and not is_repeat:
                        yield record

    async def of(self, name: str, after: int, until: int) -> AsyncGenerator[Stored, None]:
        """Yields the records that are filed under a name, such as a loop's. Repeats are kept."""
        async with (
            aclosing(self._alone(name, after, until)) as alone,
            aclosing(self._bundled(name, after, until)) as bundled,
        ):
            waiting = await anext(bundled, None)
            async for record in alone:
                while waiting and waiting.position < record.position:
                    yield waiting
                    waiting = await anext(bundled, None)
                yield record
            while waiting:
                yield waiting
                waiting = await anext(bundled, None)

    async def _alone(self, name: str, after: int, until: int) -> AsyncGenerator[Stored, None]:
        subject = self._subjects.turns(name)
        async with aclosing(read(self._stream, subject, after // MOST_RECORDS, until)) as messages:
            async for message in messages:
                for record in unpack(message):
                    yield record

    async def _bundled(self, name: str, after: int, until: int) -> AsyncGenerator[Stored, None]:
        bundle: list[Stored] = []
        async with aclosing(self.directory.positions(name, after, until)) as positions:
            async for position in positions:
                if not bundle or position > bundle[-1].position:
                    subject, before = self._subjects.turns(BUNDLE), sequence_of(position) - 1
                    found = [m async for m in read(self._stream, subject, before, before + 1)]
                    bundle = unpack(found[0]) if found else []  # retention may have taken it
                if bundle and decoded(record := _at(position, bundle)).filed == name:
                    yield record


def decoded(stored: Stored) -> Record[Any]:
    """Raises `journal_corrupt` unless it is a record of the turns stream, on its own subject."""
    try:
        record = decode_record(stored.data)
        filed = record.kind in TURN_KINDS and filed_under(stored.subject) in (BUNDLE, record.filed)
        if not (filed or record.is_newer):
            raise UnreadableRecord("it is no turn of this loop")
    except UnreadableRecord as error:
        message = f"the turn record at position {stored.position} cannot be read: {error}"
        raise ChangeError("journal_corrupt", message[:500], position=stored.position) from None
    return record


def _at(position: int, records: list[Stored]) -> Stored:
    return records[position - records[0].position]


def _id(record: Stored) -> str | None:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return _identified(record.data).id
    return None
