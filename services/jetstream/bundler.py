"""Stores the turn records that wait together as one message, since NATS's price is per message."""

import asyncio
from collections import deque
from math import inf
from time import monotonic
from typing import NamedTuple

from ...events import limits
from ...events.subjects import Subjects
from ...transport.timeouts import Timeouts
from .bundles import BUNDLE, MOST_RECORDS, SEEN, pack
from .stream import IN_ORDER, Conflict, Stream

_FULL = 256 * limits.KIB
_SHARED_FOR = 1.0  # seconds after a conflict, in which we expect other replicas to be writing too
_PATIENCE = 0.05  # seconds for which a message waits for the one before it, whose ack may be lost


class _Waiting(NamedTuple):
    subject: str
    data: bytes
    seen: int
    as_next: bool  # to be stored only right after the message `seen`
    stored: asyncio.Future[int]


class Bundler:
    """Sends one message at a time, so that a slower store gets larger ones."""

    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self._waiting: deque[_Waiting] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._leader: asyncio.Task[None] | None = None  # the sender that takes the next records
        self._timeouts = Timeouts[asyncio.Task[None]](self._pass_on)
        self._stored = 0  # the sequence of our last message
        self._conflict_at = -inf

    def may_follow(self, sequence: int) -> bool:
        """Whether a record that is appended now is likely to be the next after this message."""
        is_idle = self._leader is None and sequence >= self._stored
        return is_idle and monotonic() - self._conflict_at > _SHARED_FOR

    def append(self, subject: str, data: bytes, seen: int, as_next: bool) -> asyncio.Future[int]:
        """Resolves to the sequence of the record's message, or fails as `Stream.append` does."""
        self._waiting.append(waiting := _Waiting(subject, data, seen, as_next, asyncio.Future()))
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
            self._stored = max(self._stored, sequence)
        except Exception as error:
            if isinstance(error, Conflict):
                self._conflict_at = monotonic()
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
            if (record := self._waiting.popleft()).stored.cancelled():
                continue
            if record.as_next and (records or self._waiting):
                record.stored.set_exception(Conflict())
            else:
                records.append(record)
                size += len(record.data)
        return records

    async def _send(self, records: list[_Waiting]) -> int:
        headers = {SEEN: str(min([record.seen for record in records]))}
        if records[0].as_next:
            headers[IN_ORDER] = headers[SEEN]
        if len(records) == 1:
            return await self._stream.append(records[0].subject, records[0].data, headers)
        bundle = pack(self._subjects, [record.data for record in records])
        return await self._stream.append(self._subjects.turns(BUNDLE), bundle, headers)
