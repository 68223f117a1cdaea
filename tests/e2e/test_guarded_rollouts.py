"""Canaries on 100 busy loops, with two real replicas and nobody watching."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from loopsteer.client import connect
from loopsteer.events.guard import GUARD, Guard
from tests.harness.processes import Nats, Service, start_together
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

SCORED = Guard(watch={"score:helpful": 0.05})
STEPS = Guard(steps=(10, 50), hold=1, min_loops=5, watch={"failures": 0.2, "score:helpful": 0.2})


async def work(steer, loop, stop):
    while not stop.is_set():
        with suppress(ZeroDivisionError):
            async with loop.turn() as turn:
                await asyncio.sleep(0.4)
                helpful = {"crash": lambda: 1 / 0, "rude": lambda: 0.3}.get(
                    turn.system, lambda: 0.9
                )()
            await steer.score(loop.id, turn.id, "helpful", helpful)


async def test_bad_canaries_go_and_a_good_one_reaches_all_through_a_replicas_death(spawn, tmp_path):
    nats = spawn(Nats(tmp_path))
    first, second = replicas = [Service(tmp_path, nats.url) for _ in range(2)]
    try:
        start_together(replicas)
        async with connect(nats.url, actor="ana") as steer:
            await steer.define(ASSISTANT)
            loops = [await steer.start(f"l{n}", definition="assistant") for n in range(100)]
            stop = asyncio.Event()
            agents = asyncio.gather(*(work(steer, loop, stop) for loop in loops))

            async def reached(percent, revision):
                it = (await steer.rollout_status("assistant")).definition.rollout
                return (it.percent, it.revision, it.moving) == (percent, revision, False)

            for system, guard in (("crash", None), ("rude", SCORED)):
                await steer.define(replace(ASSISTANT, system=system, guard=guard), percent=10)
                await until(lambda: reached(100, 1))
                assert {h.definition.revision async for h in steer.loops()} == {1}
            await steer.define(replace(ASSISTANT, system="kind", guard=STEPS))
            first.kill()
            await until(lambda: reached(100, 4), 120)
            stop.set()
            await agents
            assert {h.definition.revision async for h in steer.loops()} == {4}
            steps = [e.record async for e in steer.journal() if e.record.kind == "rollout"]
    finally:
        first.kill()
        second.kill()
    assert {step.actor for step in steps} == {GUARD}
    told = [(step.data.evidence.revision, step.data.revision, step.data.percent) for step in steps]
    assert told == [(2, 1, 100), (3, 1, 100), (4, 4, 50), (4, 4, 100)]
    assert "turns failed" in steps[0].reason and "score:helpful is 0.300" in steps[1].reason
