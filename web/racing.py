"""Runs several coroutines until one of them ends."""

import asyncio
from collections.abc import Awaitable


async def first_to_end(*runners: Awaitable[object]) -> object:
    """Returns or raises as the first to end does, once the others are cancelled."""
    tasks = [asyncio.ensure_future(runner) for runner in runners]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    results = [task.result() for task in tasks if task in done]
    return results[0]
