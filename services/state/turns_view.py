"""A replica's view of the turns stream, and its reads there."""

import logging
from contextlib import aclosing

from ...domain.turn import Turn, fold_turn
from ...domain.turn_book import TurnBook
from ...events.errors import ChangeError
from ...events.record import Record, UnreadableRecord, decode_record, encode
from ...events.subjects import Subjects
from ...events.turn import TurnEvent, TurnStarted
from ..jetstream.consumer import read
from ..jetstream.storage import Storage
from ..jetstream.stream import Stored, Stream
from ..jetstream.turns_tail import TurnsTail

log = logging.getLogger("loopsteer")

# How many of a loop's records a page reads on, for the late end of an abandoned turn.
_LATE_END_WITHIN = 50_000


class TurnsView:
    def __init__(self, stream: Stream, subjects: Subjects, storage: Storage) -> None:
        self.stream = stream
        self.book = TurnBook()
        self.tail = TurnsTail(stream, subjects.turns(), self._fold)
        self.newer_type: str | None = None  # of a record that only a later release can fold
        self.storage = storage
        self.uncounted: set[str] = set()  # loops whose turns an override's progress has yet to see
        self._subjects = subjects

    async def find(self, loop: str, name: str) -> Turn | None:
        """A turn of any age. The stream is searched from its end, where most are asked for."""
        if turn := self.book.find(loop, name):
            return turn
        mark, until, width = b'"turn":' + encode(name), self.tail.position, 4096
        found: list[tuple[int, Record[TurnEvent]]] = []
        while until > 0 and not any(is_first(record) for _, record in found):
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
        records = read(self.stream, self._subjects.turns(loop), after, self.tail.position)
        async with aclosing(records):
            async for stored in records:
                record = _decoded(stored)
                name = record.data.turn
                # On the first page, any record begins a turn: retention may have taken its start.
                begins = name not in turns and (is_first(record) or not after)
                more = more or (begins and len(turns) == limit)
                if name in turns or (begins and not more):
                    turns[name] = fold_turn(turns.get(name), stored.position, record)
                    (unended.discard if turns[name].ended else unended.add)(name)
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
            self.tail.halt()
        else:
            self.book.add(position, record)
            self.uncounted.add(record.subject)


def is_first(record: Record[TurnEvent]) -> bool:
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
