"""One lease for each client, and what "adopted" means when a client or the service is away."""

import asyncio
import json
import time
from datetime import timedelta

import pytest

from loopsteer.client import NotAdopted, TurnInterrupted
from loopsteer.projections.live import turn_book, turn_index
from loopsteer.services.api import intake
from loopsteer.services.background import lease_keeper
from loopsteer.services.jetstream import turns_tail
from tests.harness.processes import Service
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, in_parallel, stuck, until


async def kinds(steer):
    return [f"{e.record.kind}.{e.record.action}" async for e in steer.journal(turns=True)]


async def outcomes(steer):
    return [(turn.outcome, turn.stale) for turn in await collect(steer.turns("a"))]


async def test_many_turns_cost_one_renewal_and_a_blocked_event_loop_loses_none(
    site, spawn, tmp_path
):
    spawn(Service(tmp_path, site.url, "--prefix", site.prefix))
    steer = await site.client()
    await steer.define(ASSISTANT)
    loop = await steer.start("a", definition="assistant")
    turns = [await stuck(loop, lease=5) for _ in range(30)]
    time.sleep(7)
    assert await outcomes(steer) == [(None, False)] * 30
    assert {*await kinds(steer)} == {"turn.started", "lease.renewed"}
    assert (await kinds(steer)).count("lease.renewed") < 30
    await loop.interrupt(wait=30)
    await asyncio.gather(*turns, return_exceptions=True)


async def test_a_lease_and_its_turns_belong_to_their_actor(site, steer, loop):
    await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease_id": "L"})
    for verb, body in (("start", {}), ("renew", {}), ("end", {"outcome": "done"})):
        reply = await site.ask(f"cmd.turn_{verb}.a.mallory", body | {"turn": "t"})
        assert reply["error"]["kind"] == "forbidden"
    await site.ask("cmd.turn_renew.a.mallory", {"lease_id": "L", "release": True})
    assert (await site.ask("cmd.turn_renew.a.bot", {"lease_id": "L"}))["open_turns"] == 1


async def test_a_wedged_turn_cannot_block_stop_though_its_client_lives(steer, loop):
    with pytest.raises(TurnInterrupted):
        async with loop.turn(lease=4) as turn:
            operator = asyncio.create_task(loop.interrupt())
            with pytest.raises(asyncio.CancelledError):
                await asyncio.Future()
            await operator
            done = await loop.stop(wait=30)
    assert (done.handle.status, done.lapsed) == ("stopped", (turn.id,))


async def test_a_client_that_was_cut_off_is_named_and_then_obeys_what_it_missed(site, steer, loop):
    async with Proxy(site.url) as proxy, site.connect(proxy.url, "bot") as agent:
        running = await stuck(await agent.controller("a"), lease=1)
        turn = (await anext(steer.turns("a"))).turn
        proxy.drop = lambda line: line.startswith((b"PUB", b"HMSG"))
        assert (await loop.set_mode("review", wait=30)).lapsed == (turn,)
        said = await site.cli(
            "override", "inc", "--all", "--effort=high", "--interrupt", "--wait=30s"
        )
        assert (said.returncode, f"a/{turn}" in said.stdout) == (0, True)
        assert turn in (await site.cli("show", "a")).stdout
        assert "turns of 1 loop, from before inc" in (await site.cli("overrides")).stdout
        proxy.drop = lambda line: False
        with pytest.raises(TurnInterrupted):
            await running


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_lapsed_turn_that_still_runs_is_open_again_and_stale(
    site, steer, loop, monkeypatch, forgotten
):
    async with Proxy(site.url) as proxy, site.connect(proxy.url, "bot") as agent:
        async with (await agent.controller("a")).turn(lease=1) as turn:
            proxy.drop = lambda line: line.startswith(b"PUB")
            await loop.set_mode("review", wait=30)

            async def named():
                return (await site.ask("query.turns.a", {"open": True}))["lapsed"]

            assert await named() == [turn.id]
            with monkeypatch.context() as hours_pass:
                while forgotten and await named():
                    hours_pass.setattr(turn_book, "UNHEARD_FOR", timedelta())
                    await asyncio.sleep(0.1)
            proxy.drop = lambda line: False
            await until(lambda: collect(steer.turns("a", open=True)))
            assert turn.stale

        async def ended():  # a client that was just out of touch may send the end after the block
            return [each for each in await outcomes(steer) if each[0]]

        await until(ended)
        assert await outcomes(steer) == [("done", True)]


async def test_an_outage_lapses_no_turn_and_adoption_waits_for_stale_ones(site):
    async with Proxy(site.url) as proxy, site.connect(proxy.url, "bot") as agent:
        steer = await site.client()
        async with site.replica():
            await steer.define(ASSISTANT)
            a, b = [await agent.start(name, definition="assistant") for name in "ab"]
            before = await stuck(a, lease=4)
        await asyncio.sleep(4.5)
        meanwhile = await stuck(b, lease=4)
        proxy.hold = lambda line: b".cmd.turn_start." in line
        await site.serve()
        with pytest.raises(NotAdopted, match="check in"):
            await (await steer.controller("b")).set_mode("review", wait=0.1)
        done = await steer.override("inc", all=True, model="fast", interrupt=True)
        assert (done.override.adopted, done.override.awaited) == (0, 1)
        proxy.release()
        assert (await steer.await_override("inc")).override.adopted == 2
        assert [type(task.exception()) for task in (before, meanwhile)] == [TurnInterrupted] * 2
        assert await outcomes(steer) == [("interrupted", False)]


async def test_a_stale_turn_whose_start_is_lost_is_recorded_before_adoption_stops_waiting(site):
    async with Proxy(site.url) as proxy, site.connect(proxy.url, "bot") as agent:
        steer = await site.client()
        async with site.replica():
            await steer.define(ASSISTANT)
            loop = await agent.start("a", definition="assistant")
            async with loop.turn(lease=5):
                pass
        proxy.edit = _losing_a_stale_start(lost := [])
        running = await stuck(loop, lease=5)
        await until(lambda: lost)
        await site.serve()
        with pytest.raises(NotAdopted, match="1 open from before"):
            await (await steer.controller("a")).set_mode("review", wait=6)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def _losing_a_stale_start(lost):
    def edit(message):
        if b'"stale":{' in message and not lost:
            lost.append(message)
            return b""
        return message

    return edit


async def test_an_interrupt_reaches_a_stale_turn_that_the_service_has_not_heard_of(site):
    async with Proxy(site.url) as proxy, site.connect(proxy.url, "bot") as agent:
        steer = await site.client()
        async with site.replica():
            await steer.define(ASSISTANT)
            loop = await agent.start("a", definition="assistant")
            await until(lambda: kinds(steer))
        meanwhile = await stuck(loop)
        proxy.hold = lambda line: b".cmd.turn_start." in line
        await site.serve()
        await (await steer.controller("a")).set_mode("review", interrupt=True)
        with pytest.raises(TurnInterrupted):
            await meanwhile
        proxy.release()


async def test_a_replica_that_joins_another_awaits_nobody(site):
    steer = await site.client()
    async with site.replica():
        await steer.define(ASSISTANT)
        await steer.start("a", definition="assistant")
        await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease_id": "L"})
        await site.serve()
        await until(lambda: one_uptime(site))
    assert not (await site.ask("query.turns.a", {"open": True}))["awaited"]


async def one_uptime(site):
    return len({r["up_since"] for r in (await site.ask("query.status"))["replicas"]}) == 1


async def test_a_flood_sheds_no_renewal_and_no_end(site, steer, loop, monkeypatch):
    await in_parallel(site.ask("cmd.turn_start.a.bot", {"turn": str(n)}) for n in range(100))
    monkeypatch.setattr(intake, "MOST_IN_FLIGHT", 8)
    asks = [
        site.ask(subject, body | {"turn": str(n)})
        for n in range(100)
        for subject, body in (
            ("query.turns.a", {}),
            ("cmd.turn_renew.a.bot", {}),
            ("cmd.turn_end.a.bot", {"outcome": "done"}),
        )
    ]
    replies = await asyncio.gather(*asks)
    assert "overloaded" in json.dumps(replies[::3])
    assert all(reply["ok"] for reply in replies[1::3] + replies[2::3])


async def test_a_resent_start_is_never_applied_again_however_old(site, monkeypatch):
    monkeypatch.setattr(turn_index, "GENERATION", 4)
    start, steer = {"turn": "t", "command_id": "1"}, await site.client()
    async with site.replica():
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        first = await site.ask("cmd.turn_start.a.bot", start)
        await site.ask("cmd.turn_end.a.bot", {"turn": "t", "outcome": "done"})
        await loop.set_mode("review")
        for _ in range(10):
            async with loop.turn():
                pass
        assert await site.ask("cmd.turn_start.a.bot", start) == first
    monkeypatch.setattr(turns_tail, "OPEN_WITHIN", timedelta())
    await site.serve()
    assert await site.ask("cmd.turn_start.a.bot", start) == first
    assert (await site.ask("cmd.turn_start.a.bot", {"turn": "t"}))["error"]["kind"] == "turn_ended"
    assert (await kinds(steer)).count("turn.started") == 11


async def test_a_new_replica_finds_a_turn_that_is_older_than_it_reads(site, monkeypatch):
    async def is_restated_twice():
        return (await kinds(steer)).count("turn.renewed") >= 2

    monkeypatch.setattr(lease_keeper, "RESTATE_AFTER", timedelta(seconds=0.5))
    steer = await site.client()
    async with site.replica():
        await steer.define(ASSISTANT)
        await steer.start("a", definition="assistant")
        await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease_id": "L"})
        await until(is_restated_twice)
        await site.ask("cmd.turn_renew.a.bot", {"lease_id": "L"})
        start = (await collect(steer.journal(turns=True)))[0].record
    last = (await site.nats.jsm().get_last_msg(site.subjects.turns_stream, ">")).time
    monkeypatch.setattr(turns_tail, "OPEN_WITHIN", last - start.time - timedelta(seconds=0.25))
    await site.serve()
    assert await outcomes(steer) == [(None, False)]


async def test_restore_brings_turns_back(site, new_site, steer, loop, tmp_path):
    async with loop.turn() as turn:
        turn.record(usage={"tokens": 3})
    for name, command in (
        ("point", ["checkpoint"]),
        ("turns", ["export", "--turns"]),
        ("journal", ["export"]),
    ):
        (tmp_path / name).write_text((await site.cli(*command, check=True)).stdout)
    copy, point = await new_site(), ("--checkpoint", tmp_path / "point")
    for _ in range(2):
        await copy.cli(
            "restore", tmp_path / "journal", "--turns", tmp_path / "turns", *point, check=True
        )
    await copy.serve()
    assert await collect((await copy.client()).turns("a")) == await collect(steer.turns("a"))
    proof = json.loads((await copy.cli("verify", *point, "--json", check=True)).stdout)
    assert proof["turns"]["checkpointed"] >= 2
