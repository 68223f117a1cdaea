"""A replica's view of the turns stream, and its reads and writes there."""

import asyncio
import logging
import secrets
from contextlib import aclosing, suppress
from datetime import datetime, timedelta

from ..client.link import NoAnswer, NotSent
from ..events import limits
from ..events.errors import ChangeError
from ..events.record import Record, UnreadableRecord, decode_record, encode
from ..events.subjects import Subjects
from ..events.turn import TurnEnded, TurnEvent, TurnStarted
from ..projections.turns import Turn, TurnBook, fold_turn
from .clock import now
from .consumer import read
from .follower import Follower
from .stamp import Stamp
from .storage import Storage
from .stream import PAUSE, Stored, Stream, StreamInfo

log = logging.getLogger("loopsteer")

# How many of a loop's records a page reads on, for the late end of an abandoned turn.
_LATE_END_WITHIN = 50_000
# Every open turn has a record within its lease, so a new replica need read no further back.
_OPEN_WITHIN = timedelta(seconds=limits.LEASE + 60)


class _TurnFollower(Follower):
    """Turn records expire, and losing some stops nothing: their leases were the clients' word."""

    async def _is_whole(self, info: StreamInfo) -> bool:
        if not self.position:
            self._advance(await self._last_before(now() - _OPEN_WITHIN))
        self._advance(info.state.first_seq - 1)  # what has expired will never come
        return True

    async def _lost(self, info: StreamInfo, position: int, stored: bytes) -> None:
        detail = f"{self.stream.name} has lost records that it held, up to position {position}"
        log.error("turn records lost", extra={"fields": {"detail": detail}})
        self.position, self._last = 0, (0, b"")

    async def _last_before(self, moment: datetime) -> int:
        low, high = max(self.info.state.first_seq - 1, 0), self.head
        while low < high:
            middle = (low + high + 1) // 2
            found = await self.stream.following(self._subject, middle - 1)
            low, high = (middle, high) if found and found.time < moment else (low, middle - 1)
        return low


class TurnLog:
    def __init__(self, stream: Stream, subjects: Subjects, storage: Storage) -> None:
        self.stream = stream
        self.book = TurnBook()
        self.follower = _TurnFollower(stream, subjects.turns(), self._fold)
        self.newer_type: str | None = None  # of a record that only a later release can fold
        self.storage = storage
        self._subjects = subjects

    async def append(self, loop: str, event: TurnEvent, stamp: Stamp) -> None:
        """Sends it until it is stored. The fold ignores a repeat, so it needs no expectation."""
        if stamp.dry_run:
            return
        record = stamp.record(
            event,
            id=f"turn.{loop}.{secrets.token_hex(12)}",
            source=f"/{self._subjects.prefix}",
            subject=loop,
            version=event.version,
            time=now(),
            prev=None,
        )
        stored = encode(record)
        while True:
            with (
                suppress(NoAnswer, NotSent),
                self.storage.turn_record(len(stored), _is_first(record)),
            ):
                await stamp.attempt(self.stream.append(self._subjects.turns(loop), stored))
                return
            await asyncio.sleep(PAUSE)
            stamp.check_deadline()

    async def find(self, loop: str, name: str) -> Turn | None:
        """A turn of any age. The stream is searched from its end, where most are asked for."""
        if turn := self.book.find(loop, name):
            return turn
        mark, until, width = b'"turn":' + encode(name), self.follower.position, 4096
        found: list[tuple[int, Record[TurnEvent]]] = []
        while until > 0 and not any(_is_first(record) for _, record in found):
            after = max(until - width, 0)
            async for stored in read(self.stream, self._subjects.turns(loop), after, until):
                if mark in stored.data and (record := _decoded(stored)).data.turn == name:
                    found.append((stored.position, record))
            until, width = after, width * 8
        for position, record in sorted(found, key=lambda item: item[0]):
            turn = fold_turn(turn, position, record)
        return turn

    async def page(self, loop: str, after: int, limit: int) -> tuple[list[Turn], bool]:
        """The turns that were first recorded after a position, and whether more may follow."""
        turns: dict[str, Turn] = {}
        unended: set[str] = set()
        more, patience = False, _LATE_END_WITHIN
        records = read(self.stream, self._subjects.turns(loop), after, self.follower.position)
        async with aclosing(records):
            async for stored in records:
                record = _decoded(stored)
                name = record.data.turn
                # On the first page, any record begins a turn: retention may have taken its start.
                begins = name not in turns and (_is_first(record) or not after)
                more = more or (begins and len(turns) == limit)
                if name in turns or (begins and not more):
                    turns[name] = fold_turn(turns.get(name), stored.position, record)
                    ended = isinstance(turns[name].latest, TurnEnded)
                    (unended.discard if ended else unended.add)(name)
                if more and not unended:
                    break
                if more and all(turns[name].latest.expires_at < record.time for name in unended):
                    patience -= 1
                    if not patience:
                        break
        return [*turns.values()], more

    def _fold(self, position: int, subject: str, data: bytes) -> None:
        try:
            record = _decoded(Stored(position, subject, data))
        except ChangeError as error:
            log.error(
                "turn record corrupt",
                extra={"fields": {"position": position, "detail": error.message}},
            )
            return
        if record.is_newer:
            self.newer_type = record.type
            self.follower.halt()
        else:
            self.book.add(position, record)


def _is_first(record: Record[TurnEvent]) -> bool:
    return isinstance(record.data, TurnStarted) and not record.data.repinned


def _decoded(stored: Stored) -> Record[TurnEvent]:
    try:
        record = decode_record(stored.data)
        if not stored.subject.endswith(f".{record.subject}") or not (
            record.kind == "turn" or record.is_newer
        ):
            raise UnreadableRecord("it is no turn of this loop")
    except UnreadableRecord as error:
        message = f"the turn record at position {stored.position} cannot be read: {error}"
        raise ChangeError("journal_corrupt", message[:500], position=stored.position) from None
    return record
