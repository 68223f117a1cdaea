"""Answers the queries for records, which go out as their stored bytes."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Raw
from msgspec.structs import replace

from ...domain.loop import Loop
from ...events import limits, queries
from ...events.errors import ChangeError
from ...events.record import UnreadableRecord, decode_record, encode
from ...events.replies import HistoryPage, JournalEntry, JournalPage
from ...projections.live.replayed import Replayed
from ..jetstream.bundles import BUNDLE, MOST_RECORDS, last_position
from ..jetstream.clock import now
from ..jetstream.consumer import BATCH, read, read_at
from ..jetstream.stream import NANOSECONDS, Stored
from ..state.paging import PageBuilder, fitting
from ..state.view_reader import ViewReader

_CORRUPT_SHOWN = 720 * limits.KIB  # as much as fits a page in base64
_READING = 1.0  # seconds. A busy replica sends a short page before its client stops waiting.


class RecordQueries(ViewReader):
    """Each is called once the journal's view has caught up."""

    async def history(self, name: str, query: queries.GetHistory) -> HistoryPage:
        journal, aggregate, after = self.journal, f"loop.{name}", query.after or 0
        if query.explaining and (found := journal.replayed.get(aggregate)):
            return await self._explaining(found, min(query.explaining, found.latest.version), query)
        corrupt = journal.corrupt.get(aggregate)
        replayed = journal.replayed.get(aggregate) if corrupt else journal.loop(name)
        positions = replayed.positions[after : after + query.limit + 1] if replayed else []
        page = PageBuilder[Raw](query.limit)
        subject, batch = journal.subjects.journal(aggregate), min(len(positions), BATCH)
        async with aclosing(read_at(journal.stream, subject, positions, batch)) as records:
            async for stored in records:
                if not page.add(Raw(stored.data)):
                    break
        if corrupt and corrupt.position and not page.more:
            data = (await journal.stream.get(corrupt.position)).data
            entry = JournalEntry(position=corrupt.position, corrupt=data[:_CORRUPT_SHOWN])
            page.add(Raw(encode(entry)))
        last = after + len(page.items)
        return HistoryPage(records=tuple(page.items), next=last if page.more else None)

    async def _explaining(
        self, loop: Replayed[Loop], version: int, query: queries.GetHistory
    ) -> HistoryPage:
        versions = [each for each in loop.explaining(version) if each > (query.after or 0)]
        positions = [loop.positions[each - 1] for each in versions]
        found = await asyncio.gather(*map(self.journal.stream.get, positions))
        page, more = fitting((Raw(stored.data) for stored in found), query.limit)
        return HistoryPage(records=page, next=versions[len(page) - 1] if more else None)

    async def all_records(self, _: str, query: queries.GetJournal) -> JournalPage:
        tail, batch = self.journal.tail, min(query.limit, BATCH)
        head = tail.head if query.salvage else tail.position
        after = max(query.after or 0, tail.info.state.first_seq - 1)
        if query.salvage:
            records = read(tail.stream, tail.subject, after, head, batch)
        else:
            records = read_at(tail.stream, tail.subject, range(after + 1, head + 1), batch)
        return await _page(query, records, head, tail.identity)

    async def turn_records(self, _: str, query: queries.GetTurnJournal) -> JournalPage:
        asked_at, tail = now(), self.turns.tail
        await tail.caught_up()
        head = tail.head if query.salvage else tail.position
        after = max(query.after or 0, self.turns.first_position - 1)
        records = self.turns.records.read(after, head, min(query.limit, BATCH))
        # The id names the numbering too, so that a cursor that counted messages is refused.
        page = await _page(query, records, last_position(head), f"{tail.identity}-{MOST_RECORDS}")
        retention = tail.info.config["max_age"] / NANOSECONDS
        return replace(page, time=asked_at, retention=retention or None)


async def _page(
    query: queries.GetJournal, records: AsyncGenerator[Stored, None], head: int, identity: str
) -> JournalPage:
    if query.journal_id not in (None, identity):
        message = "that cursor is from another journal, as after a restore; read this one from 0"
        raise ChangeError("journal_replaced", message, field="journal_id")
    page = PageBuilder[JournalEntry](query.limit)
    stopped_early, stop_at = False, 0.0
    async with aclosing(records):
        async for stored in records:
            stop_at = stop_at or time.monotonic() + _READING
            is_full = not page.add(_entry(stored)) or len(page.items) == query.limit
            if stopped_early := is_full or time.monotonic() > stop_at:
                break
    last = page.items[-1].position if page.items else query.after or 0
    return JournalPage(
        entries=tuple(page.items),
        next=last if last < head and stopped_early else None,
        head=head,
        journal_id=identity,
    )


def _entry(stored: Stored) -> JournalEntry:
    aggregate = stored.subject.split(".", 2)[2][:300]
    try:
        record = decode_record(stored.data)
    except UnreadableRecord:
        return JournalEntry(
            position=stored.position, aggregate=aggregate, corrupt=stored.data[:_CORRUPT_SHOWN]
        )
    aggregate = record.filed if aggregate == BUNDLE else aggregate
    return JournalEntry(position=stored.position, aggregate=aggregate, record=Raw(stored.data))
