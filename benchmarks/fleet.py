"""100,000 running agents: what they cost while they think, and how fast they can be moved."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from time import perf_counter
from urllib.request import urlopen

from benchmarks.measure import Row, at_most, cpu_of
from benchmarks.rig import new_rig
from tests.harness.processes import free_port, loopsteer
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

AGENTS, CLIENTS, TEAMS = int(os.environ.get("AGENTS", 100_000)), 10, 50
IDLE = int(os.environ.get("IDLE", 120))  # seconds


async def running_agents() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service("--http-port", port := free_port())
        steer, each = await rig.client(), AGENTS // CLIENTS
        await steer.define(ASSISTANT)
        clients = [rig.peer("agents", number * each, each) for number in range(CLIENTS)]
        await until(lambda: all("thinking" in client.output for client in clients), 1200)

        def metric(pattern: str) -> float:
            with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                return sum(map(float, re.findall(rf"(?m)^{pattern} (\S+)$", page.read().decode())))

        async def timed(*command: str) -> float:
            began = perf_counter()
            await asyncio.to_thread(loopsteer, *command, url=rig.nats.url, check=True, timeout=600)
            return perf_counter() - began

        records, cpu = await rig.head("LOOPSTEER_TURNS"), cpu_of(service.pid)
        await asyncio.sleep(IDLE)
        records, cpu = await rig.head("LOOPSTEER_TURNS") - records, cpu_of(service.pid) - cpu
        # A renewal may fall on either edge of the window.
        allowed, lapsed = CLIENTS * (IDLE // 10 + 1), AGENTS - metric("loopsteer_open_turns")
        work = f"{AGENTS:,} open turns for {IDLE} s"
        yield at_most(f"{work}: records", records, f"{allowed} allowed", records / allowed, 1)
        yield at_most("The service's CPU", f"{cpu / IDLE:.1%}", "2% allowed", cpu / IDLE / 0.02, 1)
        yield at_most("Turns that lapsed", f"{lapsed:.0f}", "none allowed", lapsed, 0)

        took = await timed(
            "override", "inc", "--all", "--model", "backup", "--interrupt", "--wait", "600s"
        )
        yield at_most(
            "override --interrupt --wait on them", f"{took:.1f} s", "60 s allowed", took / 60, 1
        )
        await until(lambda: all(f"interrupted {each}, stale 0" in c.output for c in clients))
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
            work = f"loopsteer overrides, with {TEAMS} {when}"
            yield at_most(work, f"{seconds:.2f} s", "1 s allowed", seconds, 1)
