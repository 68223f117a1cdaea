"""How fast a fleet is moved, and how fast readers recover."""

import asyncio
import sys
from collections.abc import AsyncIterator
from itertools import cycle
from time import perf_counter
from typing import NamedTuple

import msgspec

from benchmarks.measure import Rate, Row, alternating, at_least, at_most, cpu_of, rate
from benchmarks.rig import new_rig
from examples.outage import mock_provider
from examples.outage.switch import switch
from tests.harness.processes import ROOT, Process, free_port, loopsteer
from tests.harness.waiting import until

LOOPS = 10_000


class Took(NamedTuple):
    seconds: float


async def override() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service()
        await rig.start_loops(LOOPS)
        await rig.add_stream("bare")
        steer, aliases, last = await rig.client(), cycle(["backup", "fast"]), dict[int, int]()

        async def sweep() -> Rate:
            goal, began, cpu = await rig.head() + 1 + LOOPS, perf_counter(), cpu_of(service.pid)
            await steer.override("inc", all=True, model=next(aliases))
            while await rig.head() < goal:
                await asyncio.sleep(0.02)
            return Rate(LOOPS / (perf_counter() - began), (cpu_of(service.pid) - cpu) / LOOPS * 1e6)

        async def append(loop: int) -> None:
            expect = {"Nats-Expected-Last-Subject-Sequence": str(last.get(loop, 0))}
            ack = await rig.connection.request(
                f"bare.journal.loop.l{loop}", record, 10, headers=expect
            )
            last[loop] = msgspec.json.decode(ack.data)["seq"]

        await sweep()
        record = b"x" * await rig.last_record_size()
        rates = await alternating({"ours": sweep, "bare": lambda: rate(append, LOOPS, LOOPS)})
        ratio = rates["ours"].per_second / rates["bare"].per_second
        yield at_least(
            "An override over 10,000 loops, against bare appends", *rates.values(), ratio, 1.5
        )


async def recovery() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service()
        await rig.start_loops(1)
        steer = await rig.client()
        live, entries = await steer.handle("l0"), steer.watch(after=1)
        await anext(entries)

        async def restart() -> Took:
            # This blocks the clients too, so they wake to a dead connection and a missed record.
            version = live.version
            for step in (service.kill, rig.nats.kill, rig.nats.start, service.start):
                step()
            back = perf_counter()
            loopsteer(
                "set",
                "l0",
                "--effort",
                "low" if version % 2 else "high",
                url=rig.nats.url,
                check=True,
            )
            await anext(entries)
            await until(lambda: live.version > version)
            return Took(perf_counter() - back)

        took = (await alternating({"ours": restart}))["ours"].seconds
        await entries.aclose()
        yield at_most(
            "A watch and a live Handle current after a restart",
            f"{took:.2f} s",
            "3 s allowed",
            took / 3,
            1,
        )


async def failover() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        rig.service()
        port, url = free_port(), rig.nats.url
        command = [sys.executable, ROOT / "examples/outage/run.py", port]
        agents = rig.start(
            Process(command, rig.folder / "agents.log", "They go on working", {"NATS_URL": url})
        )

        async def all_say(text: str) -> None:
            seen = len(agents.output)
            await until(
                lambda: all(f"clerk-{n} [work, {text}" in agents.output[seen:] for n in (1, 2, 3))
            )

        async def fail_over() -> Took:
            await all_say("balanced")
            switch("down", port)
            await asyncio.sleep(1 + 2 * mock_provider.THINKING_TIME)
            began = perf_counter()
            options = [
                "inc",
                "-l",
                "env=demo",
                "--when-model",
                "balanced",
                "--model",
                "backup",
                "--handover",
            ]
            await asyncio.gather(
                all_say("backup"), asyncio.to_thread(loopsteer, "override", *options, url=url)
            )
            took = perf_counter() - began
            switch("up", port)
            loopsteer("revert", "inc", url=url, check=True)
            return Took(took)

        took = (await alternating({"ours": fail_over}))["ours"].seconds
        yield at_most(
            "The example's stuck agents, handed over, finish their runs on the backup",
            f"{took:.2f} s",
            "2 s allowed",
            took / 2,
            1,
        )
