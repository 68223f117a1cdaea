"""Follows the whole journal from a cursor: no gap and no repeat.

Live events are quick but at-most-once. So one is taken only if it is the very next, anything
missing is read in pages, and the head is checked every second in case the last one was lost.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

import nats.errors

from ...events.errors import JOURNAL_DAMAGED, ChangeError, Unavailable
from ...events.queries import GetJournal
from ..caller import Caller
from .reading import Entry, journal_page

HEAD_CHECK = 1.0
_BUFFER = 256  # live events. A reader that falls further behind reads pages
_POSITION = re.compile(rb"\r\nNats-Sequence: (\d{1,19})\r\n")


def position_of(headers: bytes) -> int | None:
    """Returns an event's position. A forged event, sent through a reply subject, has none."""
    return int(found[1]) if (found := _POSITION.search(headers)) else None


async def follow(caller: Caller, after: int | None, journal_id: str | None) -> AsyncIterator[Entry]:
    live: deque[tuple[int, str, bytes]] = deque(maxlen=_BUFFER)
    arrived = asyncio.Event()

    def on_event(subject: bytes, _: bytes, headers: bytes, data: bytes) -> None:
        if position := position_of(headers):
            live.append((position, subject.decode(errors="replace"), data))
            arrived.set()

    subscription = await caller.link.nats.listen(caller.subjects.events(), on_event)
    try:
        gaps = caller.gaps
        _, page = await journal_page(caller, GetJournal(limit=1, journal_id=journal_id))
        cursor, journal_id = page.head if after is None else after, page.journal_id
        last: Entry | None = None
        while not caller.link.closed.is_set():
            try:
                entries, page = await journal_page(
                    caller, GetJournal(after=cursor, journal_id=journal_id)
                )
                if last and gaps != (latest := caller.gaps):
                    await _require_held(caller, last)
                    gaps = latest
            except Unavailable as error:
                if error.cause == JOURNAL_DAMAGED:
                    await asyncio.sleep(HEAD_CHECK)
                continue
            if cursor > page.head:
                raise _replaced(f"position {cursor} is past the journal's last, {page.head}")
            for last in entries:
                yield last
                cursor = last.position
            if page.next is not None:
                continue

            check_at = monotonic() + HEAD_CHECK
            while (left := check_at - monotonic()) > 0:
                if not live:
                    arrived.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(left):
                            await arrived.wait()
                    continue
                position, subject, data = live.popleft()
                if position > cursor + 1 or (last and gaps != caller.gaps):
                    break
                if position == cursor + 1:
                    last = Entry(position, journal_id, subject.split(".", 2)[2], data)
                    yield last
                    cursor = position
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()


async def _require_held(caller: Caller, entry: Entry) -> None:
    """Raises if the journal lacks this entry, as an old copy with the same id would."""
    query = GetJournal(after=entry.position - 1, limit=1, journal_id=entry.journal_id)
    if (await journal_page(caller, query))[0] != [entry]:
        raise _replaced(f"the journal no longer holds the record at position {entry.position}")


def _replaced(what: str) -> ChangeError:
    return ChangeError(
        "journal_replaced", f"{what}; it is another, or an older copy", field="after"
    )
