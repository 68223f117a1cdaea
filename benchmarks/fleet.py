"""100,000 running agents: what they cost while they think, and how fast they can be moved."""

import asyncio
import re
from collections.abc import AsyncIterator
from time import perf_counter
from urllib.request import urlopen

from benchmarks.measure import Row, at_most, cpu_of
from benchmarks.rig import new_rig
from tests.harness.processes import free_port, loopsteer
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

AGENTS, CLIENTS, TEAMS = 100_000, 10, 50
IDLE = 120  # seconds


async def running_agents() -> AsyncIterator[Row]:
    async for row in _fleet(loops=AGENTS, idle=IDLE):
        yield row


async def running_turns() -> AsyncIterator[Row]:
    async for row in _fleet(loops=AGENTS // 10, idle=0):
        yield row


async def _fleet(loops: int, idle: int) -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service("--http-port", port := free_port())
        steer, each = await rig.client(), loops // CLIENTS
        await steer.define(ASSISTANT)
        clients = [
            rig.peer("agents", number * each, each, AGENTS // loops) for number in range(CLIENTS)
        ]
        await until(lambda: all("thinking" in client.output for client in clients), 1200)

        def metric(pattern: str) -> float:
            with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                return sum(map(float, re.findall(rf"(?m)^{pattern} (\S+)$", page.read().decode())))

        async def timed(*command: str) -> float:
            began = perf_counter()
            await asyncio.to_thread(loopsteer, *command, url=rig.nats.url, check=True, timeout=600)
            return perf_counter() - began

        if idle:
            records, cpu = await rig.head("LOOPSTEER_TURNS"), cpu_of(service.pid)
            await asyncio.sleep(idle)
            records, cpu = await rig.head("LOOPSTEER_TURNS") - records, cpu_of(service.pid) - cpu
            # A renewal may fall on either edge of the window.
            allowed, lapsed = CLIENTS * (idle // 10 + 1), AGENTS - metric("loopsteer_open_turns")
            work = f"{AGENTS:,} open turns for {idle} s"
            yield at_most(f"{work}: records", records, f"{allowed} allowed", records / allowed, 1)
            yield at_most(
                "The service's CPU", f"{cpu / idle:.1%}", "2% allowed", cpu / idle / 0.02, 1
            )
            yield at_most("Turns that lapsed", f"{lapsed:.0f}", "none allowed", lapsed, 0)

        took = await timed(
            "override", "inc", "--all", "--model", "backup", "--interrupt", "--wait", "600s"
        )
        yield at_most(
            f"override --interrupt --wait, {AGENTS:,} turns on {loops:,} loops",
            f"{took:.1f} s",
            "60 s allowed",
            took / 60,
            1,
        )
        await until(
            lambda: all(f"interrupted {AGENTS // CLIENTS}, stale 0" in c.output for c in clients)
        )
        shed = metric('loopsteer_.*_total{.*outcome="overloaded".*}')
        yield at_most("Its overloaded replies", f"{shed:.0f}", "none allowed", shed, 0)

        await asyncio.gather(
            *(steer.override(f"o{n}", labels={"team": str(n)}, effort="high") for n in range(TEAMS))
        )
        took = [await timed("overrides")]
        for number in range(TEAMS):
            await steer.await_override(f"o{number}")
        took.append(await timed("overrides"))
        for when, seconds in zip(("being applied", "standing"), took, strict=True):
            work = f"loopsteer overrides, with {TEAMS} {when} on {loops:,} loops"
            yield at_most(work, f"{seconds:.2f} s", "1 s allowed", seconds, 1)
