"""An async iterator, read ahead on its own event loop for a reader on another thread.

Items go one way only, since a trip there and back for each would take longer than reading it.
An iterator yields None where it must not go on until its reader has caught up.
"""

import asyncio
import queue  # gevent may replace its classes later
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from . import background

_T = TypeVar("_T")

_AHEAD = 256  # items


class _Pause(Future[None]):
    """Goes among the items. No more are read until the reader has come to it."""

    def end(self) -> None:
        if self.set_running_or_notify_cancel():
            self.set_result(None)


def items_of(items: AsyncIterator[_T | None]) -> Iterator[_T]:
    """For a blocking `for`. They are read on the background thread."""
    ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
    reading = background.submit(_read(items, ready.put))
    reading.add_done_callback(ready.put)
    try:
        while (item := ready.get()) is not reading:
            if isinstance(item, _Pause):
                item.end()
            else:
                yield item
        reading.result()
    finally:
        reading.cancel()


async def items_from(
    event_loop: asyncio.AbstractEventLoop, items: AsyncIterator[_T | None]
) -> AsyncIterator[_T]:
    """For an `async for` on some other event loop."""
    ready, here = asyncio.Queue[Any](), asyncio.get_running_loop()

    def put(item: object) -> None:
        with suppress(RuntimeError):  # the reader's event loop has closed
            here.call_soon_threadsafe(ready.put_nowait, item)

    reading = asyncio.run_coroutine_threadsafe(_read(items, put), event_loop)
    reading.add_done_callback(put)
    try:
        while (item := await ready.get()) is not reading:
            if isinstance(item, _Pause):
                item.end()
            else:
                yield item
        reading.result()
    finally:
        reading.cancel()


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
