"""One process of a large fleet: loops whose turns stay open until they are interrupted."""

import asyncio
import sys

import uvloop

from loopsteer.client import Controller, TurnInterrupted, connect
from tests.harness.waiting import in_parallel

TEAMS = 50


async def main(url: str, first: int, count: int, turns_each: int) -> None:
    async with connect(url, actor="agent", timeout=60) as steer:
        turns: list[asyncio.Task[bool]] = []

        async def think(loop: Controller, began: asyncio.Event) -> bool:
            try:
                async with loop.turn() as turn:
                    began.set()
                    await asyncio.Future()
            except TurnInterrupted:
                pass
            return turn.stale

        async def begin(number: int) -> None:
            labels = {"team": str(number % TEAMS)}
            loop = await steer.start(f"l{number}", definition="assistant", labels=labels)
            for _ in range(turns_each):
                turns.append(asyncio.create_task(think(loop, began := asyncio.Event())))
                await began.wait()

        print("ready", flush=True)
        await in_parallel(map(begin, range(first, first + count)), 16)
        print("thinking", flush=True)
        stale = await asyncio.gather(*turns)
        print(f"interrupted {len(stale)}, stale {sum(stale)}", flush=True)
        await asyncio.Future()


uvloop.run(main(sys.argv[1], *map(int, sys.argv[2:])))
