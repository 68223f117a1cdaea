"""How long a single command takes while the service has a large job to do."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable
from itertools import islice
from statistics import quantiles
from time import perf_counter

from benchmarks.measure import Row, at_most
from benchmarks.questions import TURNS_EACH, _turns
from benchmarks.rig import Rig, new_rig
from benchmarks.scale import _fill
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream.bundles import BUNDLE, pack
from tests.harness.processes import loopsteer
from tests.harness.samples import ASSISTANT, WORKER
from tests.harness.waiting import collect, until

LOOPS, CLIENTS = int(os.environ.get("LOOPS", 100_000)), 10
_BUNDLED = 100  # records
_EVERY = 0.02  # seconds between commands, whether or not the last has been answered


async def commands_first() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        rig.service()
        await (await rig.client()).define(ASSISTANT)
        each = LOOPS // CLIENTS
        clients = [rig.peer("agents", number * each, each, 1) for number in range(CLIENTS)]
        await until(lambda: all("thinking" in client.output for client in clients), 1200)
        await _start_probes(rig)
        steer = await rig.client()

        async def override(model: str, interrupt: bool = False) -> None:
            await steer.override("inc", definition="assistant", model=model, interrupt=interrupt)
            while (await steer.override_status("inc")).override.status == "applying":
                await asyncio.sleep(0.25)
            if interrupt:
                await until(lambda: all("interrupted" in c.output for c in clients), 600)

        yield await _beside(rig, f"an override of {LOOPS:,} loops", override("fast"))
        yield await _beside(rig, "new terms for it", override("balanced"))
        yield await _beside(rig, "an interrupt of all their turns", override("backup", True))


async def first_usage() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await _fill(rig, LOOPS, 2)
        rig.service()
        await _store_turns(rig)
        await _start_probes(rig)
        asking = asyncio.to_thread(loopsteer, "usage", url=rig.nats.url, check=True, timeout=900)
        work = f"a replica's first `usage`, on {LOOPS * TURNS_EACH:,} turns"
        yield await _beside(rig, work, asking)


async def _store_turns(rig: Rig) -> None:
    """In bundles, as a busy replica stores them, and no faster than the replica folds them."""
    subjects, steer = Subjects(), await rig.client()
    turns = _turns(iter((rig.folder / "export.jsonl").read_bytes().splitlines()))
    for number, records in enumerate(iter(lambda: [*islice(turns, _BUNDLED)], [])):
        ack = await rig.connection.request(subjects.turns(BUNDLE), pack(subjects, records), 60)
        assert b"error" not in ack.data
        if number % 50 == 49:
            await collect(steer.turns("l0", open=True))


async def _start_probes(rig: Rig) -> None:
    steer = await rig.client()
    await steer.define(WORKER)
    for number in range(100):
        await steer.start(f"lprobe{number}", definition="worker")


async def _beside(rig: Rig, work: str, job: Awaitable[object]) -> Row:
    """Sends commands at a steady rate, so that a stall counts for each one that it holds up."""

    async def timed(number: int) -> float:
        sent_at = perf_counter()
        await rig.change(f"probe{number % 100}")
        return (perf_counter() - sent_at) * 1e3

    began, running, commands = perf_counter(), asyncio.ensure_future(job), []
    while not running.done():
        commands.append(asyncio.create_task(timed(len(commands))))
        await asyncio.wait([running], timeout=_EVERY)
    await running
    took, times = perf_counter() - began, await asyncio.gather(*commands)
    p50, p99 = (quantiles(times, n=100, method="inclusive")[at] for at in (49, 98))
    ours = f"{p99:.0f} ms (p50 {p50:.0f}, most {max(times):.0f}), for {took:.0f} s"
    return at_most(f"A command's p99 during {work}", ours, "100 ms allowed", p99 / 100, 1)
