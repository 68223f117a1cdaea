"""The console on a large fleet: how soon each screen comes, and what open ones cost a sweep."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

from aiohttp import ClientSession
from msgspec.structs import replace

from benchmarks.measure import Row, at_most
from benchmarks.questions import _turns
from benchmarks.rig import new_rig
from benchmarks.scale import LOOPS, _fill
from loopsteer.events.definition import Failover
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until
from tests.harness.web import Web

CONSOLES = 50
ALLOWED = 300  # ms
TURNS_EACH = 2  # over the last week
SCREENS = (
    *("/", "/?selector=tenant%3Dl999", "/?mode=review", "/search?q=l999", "/search?q=nothing"),
    *("/loops/l7", "/loops/ldeep", "/incidents", "/models", "/models?span=7d", "/overrides"),
    *("/spend", "/spend?span=7d&by=loop", "/spend?span=7d&by=label:tenant", "/overrides/few"),
    *("/definitions", "/definitions/assistant", "/proposals", "/audit", "/audit/turns"),
    *("/change/override", "/change?form=stop&name=l7&reason=r"),
    "/change?form=override&name=new&all=on&effort=low&percent=100&reason=r",
)
_WATCHED = "/", "/overrides/sweep", "/models", "/loops/l7", "/overrides"


async def _get(http: ClientSession, path: str, **headers: str) -> float:
    began = perf_counter()
    async with http.get(path, headers=headers) as response:
        page = await response.text()
    assert headers or "still being indexed" not in page, path
    return perf_counter() - began


async def screens(loops: int = LOOPS) -> AsyncIterator[Row]:
    """Every screen, with turns, spend limits and an override, while the loops' model is down."""
    definition = replace(ASSISTANT, fallbacks={"backup": ("fast",)}, failover=Failover(hold=3600))
    async with new_rig() as rig:
        await _fill(rig, loops, 2, partial(_turns, each=TURNS_EACH), definition)
        rig.service()
        web, steer = rig.start(Web(rig.folder, rig.nats.url)), await rig.client()
        http = await rig.enter(ClientSession(web.url, raise_for_status=True))
        await steer.override("few", selector="tenant in (l1,l2)", effort="high", wait=900)
        for turn, loop in enumerate(range(10, 20)):
            body = b'{"turn":"t%d"' % turn
            await rig.send(f"loopsteer.cmd.turn_start.l{loop}.bench", body + b"}")
            failed = b',"outcome":"failed","failure":{"kind":"server"}}'
            await rig.send(f"loopsteer.cmd.turn_end.l{loop}.bench", body + failed)
        [incident] = await until(lambda: collect(steer.incidents()))
        await collect(steer.usage())  # so that the index is built
        await steer.spend_limit("all", all=True, dollars=10_000, per="month")
        await steer.spend_limit("each", all=True, dollars=1, each_loop=True)

        async def are_counted() -> bool:
            return not any([it.counting async for it in steer.spend_limits()])

        await until(are_counted, 900)
        for path in (*SCREENS, f"/incidents/{incident.id}"):
            took = median([await _get(http, path) for _ in range(5)]) * 1e3
            work = f"The screen `{path}`, with {loops:,} loops"
            yield at_most(work, f"{took:.0f} ms", f"{ALLOWED} ms allowed", took / ALLOWED, 1)


async def consoles(loops: int = LOOPS) -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await _fill(rig, loops, records_each=1)
        rig.service()
        web, steer = rig.start(Web(rig.folder, rig.nats.url)), await rig.client()
        http, rounds = await rig.enter(ClientSession(web.url, raise_for_status=True)), count()

        async def console(number: int) -> None:
            """As console.js does."""
            await asyncio.sleep(2 * number / CONSOLES)
            while True:
                took = await _get(
                    http, _WATCHED[number % len(_WATCHED)], **{"Loopsteer-Refresh": "1"}
                )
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
        # In this order, whatever drifts as the journal grows falls on both sides alike.
        first, *watched, last = [await sweep(n) for n in (0, CONSOLES, CONSOLES, 0)]
        ours, alone = sum(watched) / 2, (first + last) / 2
        yield at_most(
            f"An override under {CONSOLES} open consoles, against none, with {loops:,} loops",
            f"{ours:.1f} s",
            f"{alone:.1f} s",
            ours / alone,
            1.1,
        )
