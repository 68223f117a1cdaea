"""Follows the whole journal from a cursor: no gap and no repeat.

Live events are quick but at-most-once. So one is taken only if it is the very next, anything
missing is read in pages, and the head is checked every second in case the last one was lost.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

import nats.errors
from nats.aio.msg import Msg

from ..events.errors import ChangeError, Unavailable
from ..events.queries import GetJournal
from .caller import Caller
from .reading import Entry, journal_page

HEAD_CHECK = 1.0
_BUFFER = 256  # live events; a reader that falls further behind goes back to pages


def position_of(event: Msg) -> int | None:
    """Only the server sets this header. Others can put a message here through a reply subject."""
    position = event.headers.get("Nats-Sequence", "") if event.headers else ""
    return int(position) if position.isdecimal() and len(position) < 20 else None


async def follow(caller: Caller, after: int | None, journal_id: str | None) -> AsyncIterator[Entry]:
    live: deque[tuple[int, Msg]] = deque(maxlen=_BUFFER)
    arrived = asyncio.Event()

    async def on_event(event: Msg) -> None:
        if position := position_of(event):
            live.append((position, event))
            arrived.set()

    subscription = await caller.link.nats.subscribe(caller.subjects.events(), cb=on_event)
    try:
        _, page = await journal_page(
            caller, GetJournal(after=after, limit=1, journal_id=journal_id)
        )
        if after is not None and after > page.head:
            message = f"position {after} is past the journal's last, {page.head}; is it another's?"
            raise ChangeError("journal_replaced", message, field="after")
        cursor, journal_id = page.head if after is None else after, page.journal_id
        while not caller.link.closed.is_set():
            try:
                entries, page = await journal_page(
                    caller, GetJournal(after=cursor, journal_id=journal_id)
                )
            except Unavailable:
                continue
            for entry in entries:
                yield entry
                cursor = entry.position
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
                position, event = live.popleft()
                if position > cursor + 1:
                    break
                if position == cursor + 1:
                    yield Entry(position, journal_id, event.subject.split(".", 2)[2], event.data)
                    cursor = position
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()
