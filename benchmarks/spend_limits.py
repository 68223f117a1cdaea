"""What spend limits cost: in a steered call's CPU, and in records while their loops are idle."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from time import process_time

from benchmarks.adapters import Cpu, ask_openai
from benchmarks.measure import Row, alternating, at_most, rate
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Controller, Definition, Model, Steer
from loopsteer.client.adapters.openai import steered
from loopsteer.events.model import Price

LOOPS = int(os.getenv("LOOPS", "100000"))
CALLS, ROUNDS = 40, 25  # short rounds, so that a noisy second falls on both sides
IDLE = 12  # seconds, which is longer than any of a limit's timers

_PRICE = Price(input=3, output=15)


async def cpu_of_calls(loop: Controller, in_each_run: int) -> Cpu:
    async def call() -> None:
        for _ in range(CALLS // in_each_run):
            async with steered(loop) as turn:
                for _ in range(in_each_run):
                    await ask_openai(turn.client)

    began = process_time()
    await asyncio.create_task(call())
    return Cpu((process_time() - began) / CALLS * 1e3)


async def steered_call(rig: Rig, url: str) -> AsyncIterator[Row]:
    """The other side has an install of its own, with no limit at all."""
    rig.service("--prefix", "unlimited")
    loops, model = {}, Model(provider="openai", name="m", base_url=url, price=_PRICE)
    for side, prefix in ("ours", "loopsteer"), ("theirs", "unlimited"):
        steer = await rig.client(prefix)
        await steer.define(Definition(name="d", model=model, tools=("lookup", "refund")))
        if side == "ours":
            await steer.spend_limit("team", selector="team=a", dollars=50, per="day")
        loops[side] = await steer.start("a", definition="d", labels={"team": "a"})
    for in_each_run, work in (1, "a run of one request"), (20, "a run of 20"):
        sides: dict[str, Callable[[], Awaitable[Cpu]]] = {
            side: partial(cpu_of_calls, loop, in_each_run) for side, loop in loops.items()
        }
        ours, theirs = (await alternating(sides, ROUNDS)).values()
        yield at_most(
            f"A steered call under a limit, in {work}", ours, theirs, ours.ms / theirs.ms, 1.05
        )


async def idle_loops(rig: Rig, steer: Steer) -> Row:
    """One loop in twenty has spent something, and so has an account."""

    async def spend(number: int) -> None:
        await rig.send(f"loopsteer.cmd.start.l{number}.bench", b'{"definition":"idle"}')
        if number % 20:
            return
        await rig.send(f"loopsteer.cmd.turn_start.l{number}.bench", b'{"turn":"1"}')
        end = b'{"turn":"1","outcome":"done","usage":{"input_tokens":1000,"output_tokens":100}}'
        await rig.send(f"loopsteer.cmd.turn_end.l{number}.bench", end)

    async def stored() -> int:
        return await rig.head() + await rig.head("LOOPSTEER_TURNS")

    await steer.define(Definition(name="idle", model=Model(provider="p", name="m", price=_PRICE)))
    await steer.spend_limit("each", definition="idle", dollars=1, per="day", each_loop=True)
    await rate(spend, LOOPS, LOOPS, callers=256)
    [first] = [report async for report in steer.spend_limits(loop="l0")]
    assert first.spent > 0
    before = await stored()
    await asyncio.sleep(IDLE)
    added = await stored() - before
    work = f"{LOOPS:,} loops with a limit each, idle for {IDLE} s"
    return Row(work, f"{added} records", "-", "-", "0", added == 0)


async def rows() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        rig.service()
        async for row in steered_call(rig, rig.peer("provider").output.split()[-1]):
            yield row
    async with new_rig() as rig:
        rig.service()
        yield await idle_loops(rig, await rig.client())
