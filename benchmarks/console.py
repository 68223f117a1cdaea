"""The console on a large fleet: how soon each screen comes, and what open ones cost a sweep."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

from aiohttp import ClientSession

from benchmarks.measure import Row, at_most
from benchmarks.rig import new_rig
from benchmarks.scale import LOOPS, _fill
from tests.harness.waiting import collect
from tests.harness.web import Web

CONSOLES = 50
ALLOWED = 300  # ms
SCREENS = {
    "Fleet": "/",
    "Fleet, searched by id": "/?q=l999",
    "Fleet, with a selector that one loop meets": "/?selector=tenant%3Dl999",
    "Loop": "/loops/l7",
    "Models": "/models",
    "Overrides": "/overrides",
    "Override": "/overrides/sweep",
    "Definition": "/definitions/assistant",
    "Audit": "/audit",
    "Turns": "/audit/turns",
}
_WATCHED = "/", "/overrides/sweep", "/models", "/loops/l7", "/overrides"


async def consoles(loops: int = LOOPS) -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await _fill(rig, loops, records_each=1)
        rig.service()
        web, steer = rig.start(Web(rig.folder, rig.nats.url)), await rig.client()
        http, rounds = await rig.enter(ClientSession(web.url, raise_for_status=True)), count()

        async def get(path: str, **headers: str) -> float:
            began = perf_counter()
            async with http.get(path, headers=headers) as response:
                await response.read()
            return perf_counter() - began

        async def console(number: int) -> None:
            """As console.js does."""
            await asyncio.sleep(2 * number / CONSOLES)
            while True:
                took = await get(_WATCHED[number % len(_WATCHED)], **{"Loopsteer-Refresh": "1"})
                await asyncio.sleep(min(2 + 10 * took, 5))

        async def sweep(open_consoles: int) -> float:
            async with asyncio.TaskGroup() as group:
                watching = [group.create_task(console(n)) for n in range(open_consoles)]
                began, model = perf_counter(), ("fast", "backup")[next(rounds) % 2]
                await steer.override("sweep", all=True, model=model, wait=900)
                took = perf_counter() - began
                for task in watching:
                    task.cancel()
            return took

        await sweep(0)
        await collect(steer.log(types="override"))  # so that the index is built
        work = partial("{} with {loops:,} loops".format, loops=loops)
        for name, path in SCREENS.items():
            took = median([await get(path) for _ in range(5)]) * 1e3
            yield at_most(
                work(f"The screen {name},"),
                f"{took:.0f} ms",
                f"{ALLOWED} ms allowed",
                took / ALLOWED,
                1,
            )

        # In this order, whatever drifts as the journal grows falls on both sides alike.
        first, *watched, last = [await sweep(n) for n in (0, CONSOLES, CONSOLES, 0)]
        ours, alone = sum(watched) / 2, (first + last) / 2
        yield at_most(
            work(f"An override under {CONSOLES} open consoles, against none,"),
            f"{ours:.1f} s",
            f"{alone:.1f} s",
            ours / alone,
            1.1,
        )
