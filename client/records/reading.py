"""Reads records page by page."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from ...events.errors import ChangeError
from ...events.queries import GetHistory, GetJournal
from ...events.record import Record, UnreadableRecord, decode_record
from ...events.replies import HistoryPage, JournalEntry, JournalPage
from ..caller import Caller

_PAGE = 5000


@dataclass(frozen=True, slots=True)
class Entry:
    """A record at its place in a journal. To resume, keep `position` and `journal_id`."""

    position: int
    journal_id: str
    aggregate: str  # such as "loop.billing-7"
    stored: bytes

    @property
    def record(self) -> Record[Any]:
        """Raises `journal_corrupt` if the stored bytes are no record."""
        try:
            return decode_record(self.stored)
        except UnreadableRecord as error:
            message = (
                f"the record of {self.aggregate} at position {self.position} is corrupt: {error}"
            )
            raise ChangeError("journal_corrupt", message, position=self.position) from None


async def journal_page(caller: Caller, query: GetJournal) -> tuple[list[Entry], JournalPage]:
    page = await caller.query(query, JournalPage)
    entries = [
        Entry(e.position, page.journal_id, e.aggregate or "", bytes(e.record or e.corrupt or b""))
        for e in page.entries
    ]
    return entries, page


async def journal(caller: Caller, query: GetJournal) -> AsyncIterator[Entry]:
    """Every entry after a position, up to the head as it was when reading began."""
    entries, page = await journal_page(caller, replace(query, limit=_PAGE))
    head = page.head
    while True:
        for entry in entries:
            if entry.position <= head:
                yield entry
        if page.next is None or page.next >= head:
            return
        query = replace(query, after=page.next, limit=_PAGE, journal_id=page.journal_id)
        entries, page = await journal_page(caller, query)


async def history(
    caller: Caller, loop: str, after: int, explaining: int | None = None
) -> AsyncGenerator[tuple[Record[Any], bytes], None]:
    """A loop's records after a version, each with its stored bytes."""
    query = GetHistory(after=after, limit=_PAGE, explaining=explaining)
    async for item in caller.items(query, HistoryPage, lambda page: page.records, loop):
        try:
            record = decode_record(stored := bytes(item))
        except UnreadableRecord:
            position = msgspec.json.decode(item, type=JournalEntry).position
            message = f"the history of {loop} ends in a corrupt record at position {position}"
            raise ChangeError("journal_corrupt", message, position=position) from None
        yield record, stored
