"""A long-lived client, which has one short conversation after another and says what it holds."""

import asyncio
import os
import sys
from itertools import count, islice
from pathlib import Path

import uvloop

from benchmarks.measure import megabytes_of
from loopsteer.client import Steer, connect
from tests.harness.waiting import in_parallel


async def converse(steer: Steer, key: str) -> None:
    loop = await steer.start(key=key, definition="assistant", labels={"env": "prod", "user": key})
    async with loop.turn() as turn:
        turn.record(usage={"input_tokens": 900, "output_tokens": 60})


async def main(url: str, cache: str, *stretches: str) -> None:
    """Prints the MB of memory and of cache after each stretch of so many conversations."""
    async with connect(url, actor="chat-app", cache=cache) as steer:
        print("ready", flush=True)
        keys = map(str, count())
        for more in map(int, stretches):
            for _ in range(more // 50):  # 500 a second at most
                batch = in_parallel((converse(steer, key) for key in islice(keys, 50)), 16)
                await asyncio.gather(batch, asyncio.sleep(0.1))
            on_disk = sum(file.stat().st_size for file in Path(cache).iterdir()) / 1e6
            print("holds", megabytes_of(os.getpid()), on_disk, flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
