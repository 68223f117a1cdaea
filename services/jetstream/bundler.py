"""Stores the turn records that wait together as one message, since NATS's cost is per message."""

import asyncio
from collections import deque
from collections.abc import Sequence
from math import inf
from time import monotonic
from typing import NamedTuple

from ...events import limits
from ...events.subjects import Subjects
from ...transport.batcher import Batcher
from .bundles import BUNDLE, MOST_RECORDS, SEEN, pack
from .stream import IN_ORDER, Conflict, Stream

_FULL = 256 * limits.KIB
_SHARED_FOR = 1.0  # seconds after a conflict, in which we expect other replicas to be writing too


class _Append(NamedTuple):
    records: Sequence[tuple[str, bytes]]  # each with its subject
    seen: int
    as_next: bool  # to be stored only right after the message `seen`
    stored: asyncio.Future[int]


class Bundler:
    def __init__(self, stream: Stream, subjects: Subjects) -> None:
        self._stream, self._subjects = stream, subjects
        self._batcher = Batcher(_take, self._store)
        self._stored = 0  # the sequence of our last message
        self._conflict_at = -inf

    def may_follow(self, sequence: int) -> bool:
        """Whether a record that is appended now is likely to be the next after this message."""
        is_idle = self._batcher.is_idle and sequence >= self._stored
        return is_idle and monotonic() - self._conflict_at > _SHARED_FOR

    def append(
        self, records: Sequence[tuple[str, bytes]], seen: int, as_next: bool
    ) -> asyncio.Future[int]:
        """Resolves to the sequence of the records' message, or fails as `Stream.append` does."""
        self._batcher.add(waiting := _Append(records, seen, as_next, asyncio.Future()))
        return waiting.stored

    async def _store(self, appends: list[_Append]) -> None:
        try:
            sequence = await self._send(appends)
            self._stored = max(self._stored, sequence)
        except Exception as error:
            if isinstance(error, Conflict):
                self._conflict_at = monotonic()
            for append in appends:
                if not append.stored.done():
                    append.stored.set_exception(error)
        else:
            for append in appends:
                if not append.stored.done():
                    append.stored.set_result(sequence)

    async def _send(self, appends: list[_Append]) -> int:
        headers = {SEEN: str(min([append.seen for append in appends]))}
        if appends[0].as_next:
            headers[IN_ORDER] = headers[SEEN]
        records = [record for append in appends for record in append.records]
        if len(records) == 1:
            return await self._stream.append(*records[0], headers)
        bundle = pack(self._subjects, [data for _, data in records])
        return await self._stream.append(self._subjects.turns(BUNDLE), bundle, headers)


def _take(waiting: deque[_Append]) -> list[_Append]:
    appends, count, size = list[_Append](), 0, 0
    while waiting and count + len(waiting[0].records) <= MOST_RECORDS and size < _FULL:
        if (append := waiting.popleft()).stored.cancelled():
            continue
        if append.as_next and (appends or waiting):
            append.stored.set_exception(Conflict())
        else:
            appends.append(append)
            count += len(append.records)
            for _, data in append.records:
                size += len(data)
    return appends
