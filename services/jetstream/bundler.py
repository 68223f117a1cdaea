"""Stores the turn records that wait together as one message, since NATS's price is per message."""

import asyncio
from collections import deque
from typing import NamedTuple

from ...events import limits
from ...events.subjects import Subjects
from .bundles import BUNDLE, MOST_RECORDS, SEEN, pack
from .stream import Stream

_FULL = 256 * limits.KIB
_IN_FLIGHT = 3  # messages, so that one whose answer is lost does not hold up the others


class _Waiting(NamedTuple):
    subject: str
    data: bytes
    seen: int
    stored: asyncio.Future[int]


class Bundler:
    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self._waiting: deque[_Waiting] = deque()
        self._senders: set[asyncio.Task[None] | None] = set()

    def append(self, subject: str, data: bytes, seen: int) -> asyncio.Future[int]:
        """Resolves to the sequence of the record's message, or fails as `Stream.append` does."""
        if not self._waiting and len(self._senders) < _IN_FLIGHT:
            self._senders.add(asyncio.create_task(self._send_waiting()))
        self._waiting.append(waiting := _Waiting(subject, data, seen, asyncio.Future()))
        return waiting.stored

    async def _send_waiting(self) -> None:
        try:
            while records := self._take():
                try:
                    sequence = await self._send(records)
                except Exception as error:
                    for record in records:
                        if not record.stored.done():
                            record.stored.set_exception(error)
                else:
                    for record in records:
                        if not record.stored.done():
                            record.stored.set_result(sequence)
        finally:
            self._senders.remove(asyncio.current_task())

    def _take(self) -> list[_Waiting]:
        records, size = list[_Waiting](), 0
        while self._waiting and len(records) < MOST_RECORDS and size < _FULL:
            if not (record := self._waiting.popleft()).stored.cancelled():
                records.append(record)
                size += len(record.data)
        if self._waiting and len(self._senders) < _IN_FLIGHT:
            self._senders.add(asyncio.create_task(self._send_waiting()))
        return records

    async def _send(self, records: list[_Waiting]) -> int:
        headers = {SEEN: str(min(record.seen for record in records))}
        if len(records) == 1:
            return await self._stream.append(records[0].subject, records[0].data, headers)
        bundle = pack(self._subjects, [record.data for record in records])
        return await self._stream.append(self._subjects.turns(BUNDLE), bundle, headers)
