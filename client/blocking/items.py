"""Reads an async iterator ahead on its own event loop, for a consumer on another thread.

Asking the other thread for each item would take longer than reading it. An iterator yields None
where reading must wait until the consumer has caught up.
"""

import asyncio
import queue  # gevent may replace its classes later
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from . import background

_T = TypeVar("_T")

_AHEAD = 256  # items


class _Pause(Future[None]):
    """A marker among the items. Reading waits until the consumer has reached it."""


def items_of(items: AsyncIterator[_T | None]) -> Iterator[_T]:
    """The items for a blocking `for`. They are read on the background thread."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
    with _reading(background.submit(_read(items, ready.put)), ready.put) as end:
        yield from filter(_is_item, iter(ready.get, end))


async def items_from(
    event_loop: asyncio.AbstractEventLoop, items: AsyncIterator[_T | None]
) -> AsyncIterator[_T]:
    """The items for an `async for` on some other event loop than theirs."""
    ready, here = asyncio.Queue[Any](), asyncio.get_running_loop()

    def put(item: object) -> None:
        # Always queued, so that the end cannot overtake items that are still on their way.
        with suppress(RuntimeError):  # the consumer's event loop has closed
            here.call_soon_threadsafe(ready.put_nowait, item)

    with _reading(asyncio.run_coroutine_threadsafe(_read(items, put), event_loop), put) as end:
        while (item := await ready.get()) is not end:
            if _is_item(item):
                yield item


@contextmanager
def _reading(reading: Future[None], put: Callable[[object], None]) -> Iterator[object]:
    """Gives the marker that follows the last item. Leaving early cancels the reading."""
    reading.add_done_callback(put)
    try:
        yield reading
        reading.result()
    finally:
        reading.cancel()


def _is_item(item: object) -> bool:
    """True for an item. For a pause, lets the reader go on and returns False."""
    if isinstance(item, _Pause) and item.set_running_or_notify_cancel():
        item.set_result(None)
    return not isinstance(item, _Pause)


async def _read(items: AsyncIterator[object], put: Callable[[object], None]) -> None:
    count = 0
    try:
        async for item in items:
            if item is not None:
                put(item)
            if item is None or (count := count + 1) % _AHEAD == 0:
                put(pause := _Pause())
                await asyncio.wrap_future(pause)
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()
