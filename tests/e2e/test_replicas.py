"""Two service processes, and what happens when processes die."""

import asyncio
import sys
from collections import Counter
from datetime import timedelta
from itertools import count

import pytest

from loopsteer.client import ChangeEffort, ChangeModel, connect
from loopsteer.events.commands import Start
from loopsteer.events.queries import GetHandle, GetVersions
from loopsteer.events.replies import HandleReply, LoopDone, VersionsReply
from loopsteer.events.value import now
from tests.harness.processes import Nats, Process, Service
from tests.harness.samples import ASSISTANT, numbered
from tests.harness.waiting import collect, in_parallel, until


@pytest.fixture
def nats(spawn, tmp_path):
    return spawn(Nats(tmp_path / "nats"))


@pytest.fixture
def replicas(spawn, tmp_path, nats):
    return [spawn(Service(tmp_path, nats.url)) for _ in range(2)]


@pytest.fixture
async def steer(nats, replicas):
    async with connect(nats.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        yield steer


async def test_no_acknowledged_change_is_lost_doubled_or_hidden_by_a_kill(nats, replicas, steer):
    loops = [await steer.start(f"l{n}", definition="assistant") for n in range(4)]
    acknowledged, numbers = {}, count()

    async def write(loop):
        for _ in range(25):
            number = next(numbers)
            done = await loop.change(ChangeModel(numbered(number)), command_id=str(number))
            acknowledged[str(number)] = done
            read = await steer.query(GetHandle(), HandleReply, loop.id)
            assert read.handle.version >= done.handle.version
            if len(acknowledged) >= 300 and replicas[0].running:
                replicas[0].kill()

    await asyncio.gather(*(write(loops[n % 4]) for n in range(32)))
    for process in (replicas[1], nats):
        process.kill()
    for process in (nats, replicas[0]):
        process.start()

    journalled = []
    for loop in loops:
        records = await collect(steer.history(loop.id))
        assert [record.version for record in records] == [*range(1, 202)]
        journalled += [(r.commandid, r.subject, r.version) for r in records[1:]]
    assert sorted(journalled) == sorted(
        (id, d.handle.id, d.handle.version) for id, d in acknowledged.items()
    )
    first = acknowledged["0"]
    assert (
        await (await steer.controller(first.handle.id)).change(
            ChangeModel(numbered(0)), command_id="0"
        )
        == first
    )


async def test_followers_see_every_record_once_through_restarts(nats, replicas, steer):
    loop = await steer.start("a", definition="assistant")
    live, positions, versions = await steer.handle("a"), [], []

    async def note(items, seen, field):
        async for item in items:
            seen.append(getattr(item, field))

    followers = [
        asyncio.create_task(note(steer.watch(after=0), positions, "position")),
        asyncio.create_task(note(live.updates(), versions, "version")),
    ]
    for down in ([nats], replicas, [*replicas, nats]):
        await loop.change(ChangeModel(numbered(loop.version)))
        for process in down:
            process.kill()
        for process in reversed(down):
            await asyncio.to_thread(process.start)
        await loop.change(ChangeModel(numbered(loop.version)))
    await until(lambda: len(positions) >= 8 and len(versions) >= 6)
    for follower in followers:
        follower.cancel()
    assert (positions, versions, live.current) == ([*range(1, 9)], [*range(2, 8)], loop.current)


async def test_a_rolling_restart_under_load_fails_no_call(replicas, steer):
    loops = [await steer.start(f"l{n}", definition="assistant") for n in range(8)]
    rolling, numbers = True, count()

    async def work(loop):
        while rolling:
            done = await loop.change(ChangeModel(numbered(next(numbers))))
            async with loop.turn() as turn:
                assert (turn.version, turn.stale) == (done.handle.version, False)

    async with asyncio.TaskGroup() as load:
        for loop in loops:
            load.create_task(work(loop))
        for replica in replicas * 2:
            await until(lambda before=loops[0].version: loops[0].version > before + 5)
            assert await asyncio.to_thread(replica.stop) == 0
            await asyncio.to_thread(replica.start)
        rolling = False
    assert sum(loop.version - 1 for loop in loops) == next(numbers) > 20


async def test_turns_that_race_changes_never_run_on_an_older_version(steer):
    loop = await steer.start("a", definition="assistant")
    acknowledged = adopted = 1
    pinned, racing = Counter(), True

    async def turn():
        floor = acknowledged
        async with loop.turn() as turn:
            assert turn.version >= floor and not turn.stale
            await asyncio.sleep(0.002)
            assert turn.version >= adopted
            pinned[turn.version] += 1

    async def change():
        nonlocal acknowledged, adopted
        while racing:
            done = await loop.change(ChangeModel(numbered(loop.version)))
            acknowledged = done.handle.version
            await loop.interrupt_and_wait(done, wait=60)
            adopted = acknowledged

    async with asyncio.TaskGroup() as race:
        race.create_task(change())
        await in_parallel((turn() for _ in range(2000)), 8)
        racing = False
    assert len(pinned) > 20
    assert Counter(turn.version for turn in await collect(steer.turns("a"))) == pinned


AGENT = """
import asyncio
from loopsteer.client import connect

async def main():
    async with connect() as steer, (await steer.controller("a")).turn(lease=3):
        print("in a turn", flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


async def test_a_killed_agent_holds_things_up_only_until_its_lease_lapses(
    nats, steer, spawn, tmp_path
):
    loop = await steer.start("a", definition="assistant")
    spawn(
        Process(
            [sys.executable, "-c", AGENT],
            tmp_path / "agent.log",
            "in a turn",
            {"NATS_URL": nats.url},
        )
    ).kill()
    killed_at = now()
    await loop.set_mode("review", wait=60)
    assert (await loop.stop()).handle.status == "stopped"
    turn = await anext(steer.turns("a"))
    assert turn.outcome == "abandoned"
    assert turn.expires_at <= min(now(), killed_at + timedelta(seconds=6))  # a renewal may be late


async def test_a_short_outage_of_nats_does_not_count_against_a_lease(nats, steer):
    async def up_since():
        return (await steer.query(GetVersions(loops=()), VersionsReply)).up_since

    await asyncio.sleep(1)  # for the replicas to agree on it
    before = await up_since()
    nats.kill()
    await asyncio.sleep(0.5)
    await asyncio.to_thread(nats.start)
    assert await up_since() > before


async def test_turns_go_on_while_nats_is_down_and_are_recorded_as_stale(nats, steer):
    loop = await steer.start("a", definition="assistant")
    async with loop.turn(lease=5) as spanning:
        nats.kill()
        await until(lambda: loop.age > 7)
    stale = {spanning.id: False}  # an outage of ours lapses no lease
    for _ in range(20):
        async with loop.turn(lease=5) as turn:
            assert (turn.stale, turn.system) == (True, "You handle refunds.")
            stale[turn.id] = True
    await asyncio.to_thread(nats.start)

    async def all_recorded():
        turns = await collect(steer.turns("a"))
        return {t.turn: t.stale for t in turns if t.outcome == "done"} == stale

    await until(all_recorded)
    async with loop.turn() as turn:
        assert not turn.stale


async def test_an_override_reaches_10_000_loops_once_each_through_a_kill(nats, replicas, steer):
    def start(number):
        labels = {"env": "dev" if number % 5 == 0 else "prod"}
        return steer.command(f"l{number}", Start(definition="assistant", labels=labels), LoopDone)

    async def state():
        return Counter(
            [(h.labels["env"], h.model_alias, h.effort, h.version) async for h in steer.loops()]
        )

    await in_parallel(map(start, range(10_000)))
    replicas[1].stop()
    sweep = steer.watch(after=10_001)
    await steer.override("inc", labels={"env": "prod"}, model="backup")
    async for entry in sweep:
        if entry.position > 11_000:
            replicas[0].kill()
            break
    await sweep.aclose()
    for replica in replicas:
        await asyncio.to_thread(replica.start)
    await steer.await_override("inc")
    untouched = {("dev", "balanced", "medium", 1): 2000}
    assert await state() == untouched | {("prod", "backup", "low", 2): 8000}

    await (await steer.controller("l1")).change(ChangeEffort("max"))
    await steer.revert("inc", wait=120)
    reverted = {("prod", "balanced", "medium", 3): 7999, ("prod", "balanced", "max", 4): 1}
    assert await state() == untouched | reverted

    await steer.override("brief", labels={"env": "dev"}, mode="triage", expires_in=3)

    async def expired():
        return (await steer.override_status("brief")).override.status == "expired"

    await until(expired, 120)
    assert {key[:3] for key in await state() if key[0] == "dev"} == {("dev", "balanced", "medium")}
