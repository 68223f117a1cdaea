"""Stores the turn records that wait together as one message, since NATS's price is per message."""

import asyncio
from collections import deque
from typing import NamedTuple

from ...events import limits
from ...events.subjects import Subjects
from ...transport.timeouts import Timeouts
from .bundles import BUNDLE, MOST_RECORDS, SEEN, pack
from .stream import Stream

_FULL = 256 * limits.KIB
_PATIENCE = 0.05  # seconds for which a message waits for the one before it, whose ack may be lost


class _Waiting(NamedTuple):
    subject: str
    data: bytes
    seen: int
    stored: asyncio.Future[int]


class Bundler:
    """Sends one message at a time, so that a slower store gets larger ones."""

    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self._waiting: deque[_Waiting] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._leader: asyncio.Task[None] | None = None  # the sender that takes the next records
        self._timeouts = Timeouts[asyncio.Task[None]](self._pass_on)

    def append(self, subject: str, data: bytes, seen: int) -> asyncio.Future[int]:
        """Resolves to the sequence of the record's message, or fails as `Stream.append` does."""
        self._waiting.append(waiting := _Waiting(subject, data, seen, asyncio.Future()))
        if self._leader is None:
            self._pass_on(None)
        return waiting.stored

    def _pass_on(self, sender: asyncio.Task[None] | None) -> None:
        if sender is self._leader:
            self._leader = asyncio.create_task(self._send_next()) if self._waiting else None
            if self._leader:
                self._senders.add(self._leader)

    async def _send_next(self) -> None:
        sender, records = self._leader, self._take()
        assert sender is not None
        self._timeouts.start(sender, 0 if self._waiting else _PATIENCE)
        try:
            sequence = await self._send(records) if records else 0
        except Exception as error:
            for record in records:
                if not record.stored.done():
                    record.stored.set_exception(error)
        else:
            for record in records:
                if not record.stored.done():
                    record.stored.set_result(sequence)
        self._timeouts.stop(sender)
        self._senders.remove(sender)
        self._pass_on(sender)

    def _take(self) -> list[_Waiting]:
        records, size = list[_Waiting](), 0
        while self._waiting and len(records) < MOST_RECORDS and size < _FULL:
            if not (record := self._waiting.popleft()).stored.cancelled():
                records.append(record)
                size += len(record.data)
        return records

    async def _send(self, records: list[_Waiting]) -> int:
        headers = {SEEN: str(min([record.seen for record in records]))}
        if len(records) == 1:
            return await self._stream.append(records[0].subject, records[0].data, headers)
        bundle = pack(self._subjects, [record.data for record in records])
        return await self._stream.append(self._subjects.turns(BUNDLE), bundle, headers)
