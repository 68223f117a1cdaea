"""Fills empty streams from their exports, record for record, or mends a damaged journal."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from ...events import limits
from ...events.errors import Unavailable
from ...events.record import decode_record
from ...events.subjects import Subjects
from ...transport.link import Link, NoAnswer, NotSent
from ..jetstream.consumer import read
from ..jetstream.journal_tail import has_hole, is_marked
from ..jetstream.setup import (
    RESTORING,
    CannotServe,
    journal_config,
    new_identity,
    open_stream,
    server_fault,
    sized,
    stream_fault,
    turns_config,
    update_stream,
)
from ..jetstream.stream import IN_ORDER, ApiReply, Conflict, StoreFailed, Stream, StreamInfo
from ..jetstream.turn_records import TurnRecords

_AT_ONCE = 256

Export = Callable[[], Iterator[bytes]]


async def restore(
    link: Link,
    subjects: Subjects,
    replicas: int,
    max_bytes: int | None,
    journal: Export,
    turns: Export | None = None,
) -> tuple[int, int]:
    """Returns how many records were added to each stream. No stored record is dropped."""
    if fault := server_fault(link):
        raise CannotServe(fault)
    await _require_no_service(link, subjects)
    stream, info = await _open(link, sized(journal_config(subjects, replicas), max_bytes))
    if turns:  # before anything is written
        of_turns = await _open(link, sized(turns_config(subjects, replicas), max_bytes))
        turns_left = await _not_yet_held(*of_turns, subjects, turns())
    added = await _restore_journal(stream, info, subjects, journal)
    return added, await _fill(*of_turns, subjects, turns_left) if turns else 0


async def _open(link: Link, wanted: dict[str, Any]) -> tuple[Stream, StreamInfo]:
    stream, info = await open_stream(link, wanted)
    if fault := stream_fault(info, wanted, restoring=True):
        raise CannotServe(fault)
    return stream, info


async def _not_yet_held(
    stream: Stream, info: StreamInfo, subjects: Subjects, records: Iterator[bytes]
) -> Iterator[bytes]:
    """Returns the export's records after the stream's last. The earliest may have expired."""
    async for stored in TurnRecords(stream, subjects).read(0, info.state.last_seq):
        if stored.data not in records:
            raise CannotServe(
                f"the stream {stream.name} holds a record that the turns' export lacks, "
                f"at position {stored.position}; leave --turns out to keep it as it is"
            )
    return records


async def _restore_journal(
    stream: Stream, info: StreamInfo, subjects: Subjects, export: Export
) -> int:
    records = export()
    async for stored in read(stream, subjects.journal(), 0, info.state.last_seq):
        if not (stored.data in records if has_hole(info) else stored.data == next(records, None)):
            raise CannotServe(
                f"the journal holds something else than this export, at position "
                f"{stored.position}; restore into an empty one"
            )
    if has_hole(info):
        # A position is never given twice, so the stream is made anew. The export has all it held.
        await stream.call("STREAM.DELETE.{}", None, ApiReply, 10.0)
        stream, info = await open_stream(stream.link, info.config | {"description": RESTORING})
        records = export()
    return await _fill(stream, info, subjects, records)


async def _fill(
    stream: Stream, info: StreamInfo, subjects: Subjects, records: Iterator[bytes]
) -> int:
    position = held = info.state.last_seq
    for batch in _batches(records):
        if info.config.get("description") != RESTORING:
            # The service refuses to start on half a journal.
            info = await update_stream(stream, info, description=RESTORING)
        await _append(stream, subjects, position, batch)
        position += len(batch)
    if info.config.get("description") == RESTORING or is_marked(info):
        await update_stream(stream, info, description=new_identity())
    return position - held


async def _require_no_service(link: Link, subjects: Subjects) -> None:
    try:
        await link.request(subjects.query("versions"), b'{"loops":[]}', 1.0)
    except NotSent:
        return
    except NoAnswer:
        pass
    raise CannotServe("a loopsteer service is running on this journal; stop every replica first")


def _batches(records: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for stored in records:
        batch.append(stored)
        size += len(stored)
        if len(batch) == _AT_ONCE or size >= 4 * limits.MESSAGE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _append(stream: Stream, subjects: Subjects, after: int, batch: list[bytes]) -> None:
    """Appends in parallel. Each record expects the position before it, so there is no gap."""
    appends = (
        stream.append(subjects.of(decode_record(stored)), stored, {IN_ORDER: str(position)})
        for position, stored in enumerate(batch, after)
    )
    for result in await asyncio.gather(*appends, return_exceptions=True):
        if isinstance(result, Conflict | NoAnswer | NotSent | StoreFailed):
            raise Unavailable("unavailable", "the restore was interrupted; run it again to go on")
        if isinstance(result, BaseException):
            raise result
