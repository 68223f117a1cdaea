"""An async iterator, read on the background thread for a blocking `for`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, NamedTuple

from . import background

_AHEAD = 256  # items. A trip between threads for each would take longer than reading it.


class _End(NamedTuple):
    error: Exception | None


def items_of(items: AsyncIterator[Any]) -> Iterator[Any]:
    ready: asyncio.Queue[Any] = asyncio.Queue(_AHEAD)
    reading = background.submit(_read(items, ready))
    try:
        while True:
            for item in background.wait_for(_all_in(ready)):
                if not isinstance(item, _End):
                    yield item
                elif item.error:
                    raise item.error
                else:
                    return
    finally:
        reading.cancel()


async def _read(items: AsyncIterator[Any], ready: asyncio.Queue[Any]) -> None:
    try:
        async for item in items:
            await ready.put(item)
    except Exception as error:
        await ready.put(_End(error))
    else:
        await ready.put(_End(None))
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()


async def _all_in(ready: asyncio.Queue[Any]) -> list[Any]:
    return [await ready.get(), *(ready.get_nowait() for _ in range(ready.qsize()))]
