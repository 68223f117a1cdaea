"""What a client hears of changes that do not concern it, and how soon of those that do."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from statistics import median
from time import perf_counter

from benchmarks.measure import Row, at_most, cpu_of, rate
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Controller, TurnInterrupted, connect
from tests.harness.proxy import Proxy
from tests.harness.waiting import in_parallel, stuck, until

OTHERS, CLIENTS, LOOPS_EACH = 10_000, 200, 40


async def hearing() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service()
        await rig.start_loops(2 * OTHERS)
        async for row in _bystanders(rig, [service.pid, rig.nats.pid]):
            yield row
        for held in 200, OTHERS:
            async with Proxy(rig.nats.url) as proxy, connect(proxy.url, actor="agent") as steer:
                loops: list[Controller] = []

                async def hold(number: int) -> None:
                    loops.append(await steer.controller(f"l{number}"))  # noqa: B023

                await in_parallel(map(hold, range(held)))
                await until(lambda: all(loop._feed._shared for loop in loops))  # noqa: B023
                yield await _received(rig, proxy, held)
                if held == OTHERS:
                    yield Row("An interrupt reaches that client", *await _interrupts(rig, loops))


async def _bystanders(rig: Rig, pids: list[int]) -> AsyncIterator[Row]:
    """The CPU of all processes but the load's, less what they take meanwhile with no change."""
    costs, peers = [], []
    for first, more in (0, 2), (2, CLIENTS - 2):
        peers.append(rig.peer("bystanders", first, more, LOOPS_EACH))
        everyone = *pids, *(peer.pid for peer in peers)
        await asyncio.sleep(2)
        before = cpu_of(*everyone)
        await asyncio.sleep(4)
        idle = (cpu_of(*everyone) - before) / 4
        busy = await rate(lambda n: rig.change(OTHERS + n), OTHERS, OTHERS, *everyone)
        costs.append(busy.cpu - idle / busy.per_second * 1e6)
    for peer in peers:
        peer.kill()
    few, many = costs
    work = f"The CPU of a change with {CLIENTS} clients that it does not concern, against 2"
    yield at_most(work, f"{many:.0f} µs", f"{few:.0f} µs", many / few, 1.2)
    yield Row(
        "Such a client at rest", f"{idle / CLIENTS * 1e3:.2f} ms CPU a second", "", "-", "-", None
    )


async def _received(rig: Rig, proxy: Proxy, held: int) -> Row:
    messages: list[bytes] = []
    proxy.edit = lambda message: messages.append(message) or message
    await rate(lambda n: rig.change(OTHERS + n), OTHERS, OTHERS)
    await asyncio.sleep(1)
    size = sum(len(it) for it in messages if not it.startswith((b"PUB", b"HPUB"))) / 1000
    work = f"A client with {held:,} loops receives, while {OTHERS:,} others change"
    return at_most(work, f"{size:.1f} kB", "200 kB allowed", size / 200, 1)


async def _interrupts(rig: Rig, loops: list[Controller]) -> tuple[str, str, str, str, None]:
    times = []
    for loop in loops[::100]:
        turn, began = await stuck(loop), perf_counter()
        await rig.send(f"loopsteer.cmd.interrupt.{loop.id}.bench", b"{}")
        with suppress(TurnInterrupted):
            await turn
        times.append((perf_counter() - began) * 1e3)
    return f"{median(times):.1f} ms, at worst {max(times):.1f} ms", "", "-", "-", None
