"""Loads the providers' list prices when they are first needed, off the event loop."""

import asyncio

from ...domain import prices

_loaded = False


async def load_list_prices() -> None:
    global _loaded
    if not _loaded:
        await asyncio.to_thread(prices.load_list_prices)
        _loaded = True
