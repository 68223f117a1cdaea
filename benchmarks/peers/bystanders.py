"""Many clients in one process, each holding loops of its own that nobody changes."""

import asyncio
import sys
from contextlib import AsyncExitStack

import uvloop

from loopsteer.client import connect


async def main(url: str, first: int, clients: int, loops_each: int) -> None:
    async with AsyncExitStack() as stack:
        held = []
        for number in range(first, first + clients):
            steer = await stack.enter_async_context(connect(url, actor="agent"))
            names = (f"l{number * loops_each + n}" for n in range(loops_each))
            held += await asyncio.gather(*map(steer.handle, names))
        print("ready", flush=True)
        await asyncio.Future()


uvloop.run(main(sys.argv[1], *map(int, sys.argv[2:])))
