"""Loads the providers' list prices when they are first needed, off the event loop."""

import asyncio
from importlib import import_module

_loaded = False


async def load_list_prices() -> None:
    global _loaded
    if not _loaded:
        await asyncio.to_thread(lambda: import_module("genai_prices.data_snapshot").get_snapshot())
        _loaded = True
