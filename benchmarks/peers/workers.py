"""One process of a fleet at work: runs of three requests, with a sleep in place of the provider.

The file `outage` gives the times at which the usual model dies and recovers.
"""

import asyncio
import json
import random
import sys
from array import array
from collections import Counter
from collections.abc import Awaitable
from math import inf
from pathlib import Path
from time import time
from typing import TypeVar

import uvloop

from loopsteer.client import Controller, Failure, connect
from loopsteer.client.turns.request import Request
from tests.harness.waiting import in_parallel, until

T = TypeVar("T")

REQUESTS = 3
SHORTEST, LONGEST = 10, 50  # seconds that an answer takes
REFUSED_IN = 0.05  # seconds, by a dead provider
RAMP = 90  # seconds over which the agents begin: the length of a run, so that the load is level
GRACE = 3  # seconds after the death, in which requests to that model are not counted


class Workers:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.dies_at = self.recovers_at = inf
        self.waits = array("f")  # for loopsteer, that began during the outage
        self.counts = Counter[str]()

    async def work(self, loop: Controller) -> None:
        await asyncio.sleep(self.dice.uniform(0, RAMP))
        while True:
            try:
                await self._run(loop)
            except Exception as error:
                self.counts["failed"] += 1
                print(repr(error), flush=True)
                await asyncio.sleep(1)

    async def _run(self, loop: Controller) -> None:
        turns, began = set[str](), time()
        async with loop.run() as run:
            self._waited(began)
            for _ in range(REQUESTS):
                request: Request | None = await self._timed(asyncio.wrap_future(run.request()))
                while request and not await self._is_answered(request, turns):
                    again = request.failed(Failure("server", 503), retry_after=0)
                    request = await self._timed(asyncio.wrap_future(again))
                if request is None:
                    raise RuntimeError("every model has failed")
                request.succeeded()
            began = time()
        self._waited(began)
        self.counts["runs"] += 1

    async def _is_answered(self, request: Request, turns: set[str]) -> bool:
        """A request that is under way when its model dies fails when its answer was due."""
        if request.turn.id not in turns:
            turns.add(request.turn.id)
            self.counts["stale"] += request.turn.stale
        is_usual = request.turn.handle.model_alias == "balanced"
        if is_usual and self._is_dead():
            self.counts["to the dead"] += time() > self.dies_at + GRACE
            await asyncio.sleep(REFUSED_IN)
            return False
        await asyncio.sleep(self.dice.uniform(SHORTEST, LONGEST))
        return not (is_usual and self._is_dead())

    def _is_dead(self) -> bool:
        return self.dies_at <= time() < self.recovers_at

    async def _timed(self, wait: Awaitable[T]) -> T:
        began = time()
        result = await wait
        self._waited(began)
        return result

    def _waited(self, began: float) -> None:
        if self.dies_at <= began < self.recovers_at:
            self.waits.append(time() - began)


async def main(url: str, folder: Path, number: int, agents: int) -> None:
    async with connect(url, actor="agent", host=f"pod-{number}") as steer:
        workers, loops = Workers(number), list[Controller]()

        async def start(agent: int) -> None:
            loops.append(await steer.start(f"l{number}-{agent}", definition="assistant"))

        print("ready", flush=True)
        await in_parallel(map(start, range(agents)), 100)
        print("started", flush=True)
        await until((folder / "outage").exists, 3600)
        workers.dies_at, workers.recovers_at = json.loads((folder / "outage").read_bytes())
        tasks = [asyncio.create_task(workers.work(loop)) for loop in loops]
        await asyncio.sleep(workers.recovers_at + GRACE - time())
        (folder / f"waits{number}").write_bytes(workers.waits.tobytes())
        print(f"counted {json.dumps(workers.counts)} so far", flush=True)
        while not (folder / "over").exists():
            await asyncio.sleep(0.5)
        print(f"counted {json.dumps(workers.counts)} in all", flush=True)
        await asyncio.wait(tasks)


uvloop.run(main(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])))
