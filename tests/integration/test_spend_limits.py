"""Spend limits, among them each case in which other products' users were let down."""

import asyncio
import time
import zoneinfo
from contextlib import AsyncExitStack, suppress

import pytest
from nats.js.errors import NotFoundError

from loopsteer.client import Failure, SpendLimitExceeded
from loopsteer.client.turns import account
from loopsteer.events.definition import Failover
from loopsteer.services.background import limit_keeper, snapshots
from loopsteer.services.state.spend_view import SpendView
from tests.harness.spending import CENT, USAGE, ask, report_of, shop, spend, zone_whose_hour_ends
from tests.harness.waiting import collect, in_parallel, refused, until

TEAM = {"selector": "team=a"}


@pytest.fixture
async def loop(steer):
    await steer.define(shop())
    return await start(steer)


async def start(steer, name="a"):
    return await steer.start(name, definition="shop", labels={"team": "a"})


async def cents(steer, name="team", loop=None):
    return round((await report_of(steer, name, loop)).spent / CENT, 6)


async def marks(steer):
    records = [entry.record async for entry in steer.journal()]
    return [(it.action, it.data.loop) for it in records if it.kind == "spend"]


@pytest.mark.parametrize("in_each_run", [1, 1000])
async def test_a_lone_agent_gets_exactly_the_limit_and_the_marks_are_recorded_once(
    site, steer, loop, in_each_run
):
    await site.serve()
    await steer.spend_limit("team", dollars=20 * CENT, per="month", **TEAM)
    assert len(await spend(loop, in_each_run=in_each_run)) == 20
    with pytest.raises(SpendLimitExceeded, match=r"spend limit team .* it resets at 20") as raised:
        async with loop.run() as run:
            await ask(run)
    report = await report_of(steer)
    assert (report.state, report.spent, report.updated_by) == ("reached", 0.2, "ana")
    assert (raised.value.limit, raised.value.resets_at) == ("team", report.resets_at)
    [turn] = await collect(steer.turns("a", turn=run.id))
    assert (turn.outcome, turn.stopped_by.limit) == ("failed", "team")

    async def both_are_recorded():
        return await marks(steer) == [("warned", ""), ("reached", "")]

    await until(both_are_recorded)
    other = await steer.start("b", definition="shop", labels={"team": "b"})
    assert len(await spend(other, 3)) == 3
    assert await both_are_recorded()


async def test_most_requests_make_no_trip(site, steer, loop):
    await steer.spend_limit("team", dollars=1000, **TEAM)
    await steer.spend_limit("each", dollars=100, each_loop=True, **TEAM)
    asks = await site.nats.subscribe(f"{site.prefix}.cmd.spend_grant.>")
    await site.flush()
    began = time.monotonic()
    await spend(loop, 300)
    await spend(await start(steer, "b"), 30, in_each_run=1)
    assert 0 < asks.pending_msgs < 20 + time.monotonic() - began  # it also asks once a second


@pytest.mark.parametrize("each_loop", [False, True])
async def test_several_clients_of_one_loop_share_its_limit(site, steer, loop, each_loop):
    await site.serve()
    await steer.spend_limit("team", dollars=100 * CENT, each_loop=each_loop, **TEAM)
    loops = [await start(await site.client(actor=f"c{n}")) for n in range(3)]
    runs = [
        spend(it, in_each_run=n, during=lambda: asyncio.sleep(0.01))
        for it in loops
        for n in (1, 99)
    ]
    made = sum(map(len, await asyncio.gather(*runs)))
    assert 100 <= made <= 100 + len(runs)
    assert await cents(steer, loop="a") == made
    assert len(await spend(await start(steer, "new"), 2)) == 2 * each_loop


async def test_the_requests_that_one_run_makes_at_once_do_not_all_pass(steer, loop):
    await steer.spend_limit("team", dollars=10 * CENT, **TEAM)
    async with loop.run() as run:
        asked = [ask(run, lambda: asyncio.sleep(0.02)) for _ in range(40)]
        made = await asyncio.gather(*asked, return_exceptions=True)
    assert made.count("dear") in (10, 11)
    assert {type(it) for it in made} == {str, SpendLimitExceeded}


async def test_a_limit_counts_earlier_spend_and_holds_for_a_run_that_is_open(site, steer, loop):
    operator = await site.client(actor="bo")

    async def until_refused(run):
        for made in range(1000):
            try:
                await ask(run)
            except SpendLimitExceeded:
                return made
        return None

    async def change(**terms):
        done = await operator.spend_limit("team", **terms)
        await until(lambda: steer._turns.limiter.limits.digest == done.digest)

    await spend(loop, 3)
    await loop.label({"team": "b"})
    await spend(loop, 7)
    await loop.label({"team": "a"})
    async with loop.run() as run:
        await ask(run), await ask(run)
        await change(dollars=8 * CENT, per="day", **TEAM)
        assert await until_refused(run) == 3
        await change(dollars=1000)
        await ask(run)
        await change(dollars=11 * CENT)  # while the client holds a grant for many more
        assert await until_refused(run) == 2
        await steer.remove_spend_limit("team")
        await ask(run)


async def test_a_run_goes_on_with_then_model_and_returns_after_a_raise(site, steer, loop):
    await steer.spend_limit("team", dollars=2 * CENT, then_model="cheap", **TEAM)
    async with loop.run() as run:
        assert [await ask(run) for _ in range(12)] == ["dear"] * 2 + ["cheap"] * 10
        diverted = run.id
        assert await spend(loop, 10) == ["cheap"] * 10
        await steer.spend_limit("team", dollars=1, expires_in=3600, reason="a busy day")
        assert await ask(run) == "dear"
    first, second, _, last = await collect(steer.turns("a"))
    assert (second.continues, last.continues) == (first.turn, diverted)
    assert (second.diverted_by.record, second.model) == ("spend_limit.team.1", "cheap")
    assert await cents(steer) == 5
    said = (await site.cli("explain", "a", "--turn", diverted, check=True)).stdout
    assert "diverted from dear by the spend limit team" in said
    await site.cli("verify", check=True)

    async def is_as_before():
        return (await report_of(steer)).dollars == 2 * CENT

    await steer.spend_limit("team", dollars=1, expires_in=0.01)
    await until(is_as_before)
    assert await spend(loop, 1) == ["cheap"]

    async def is_told_again():
        return (await marks(steer)).count(("reached", "")) == 2

    await until(is_told_again)


@pytest.mark.parametrize("each_loop", [False, True])
async def test_a_limit_that_is_changed_as_soon_as_it_is_reached_was_still_reached(
    site, monkeypatch, each_loop
):
    monkeypatch.setattr(limit_keeper, "until_the_next_tick", lambda: 3600)
    await site.serve()
    steer = await site.client()
    await steer.define(shop())
    await steer.spend_limit("team", dollars=2 * CENT, each_loop=each_loop, **TEAM)
    assert len(await spend(loop := await start(steer))) == 2
    await steer.spend_limit("team", dollars=4 * CENT)
    assert len(await spend(loop)) == 2
    await steer.remove_spend_limit("team")
    assert await marks(steer) == [("warned", "a" * each_loop), ("reached", "a" * each_loop)] * 2


async def test_another_limit_caps_then_model(steer, loop):
    await steer.spend_limit("team", dollars=CENT, then_model="cheap", **TEAM)
    await steer.spend_limit("hard", dollars=1.5 * CENT, all=True)
    assert await spend(loop) == ["dear"] + ["cheap"] * 5


async def test_an_unpriced_model_is_refused_and_a_free_one_goes_on_until_a_halt(steer, loop):
    done = await steer.spend_limit("team", dollars=CENT, definition="shop")
    assert "unpriced of shop" in done.warnings[0]
    await spend(loop)
    await steer.override("o", all=True, model="free", wait=10)
    assert await spend(loop, 3) == ["free"] * 3
    await steer.spend_limit("team", dollars=0)
    assert await spend(loop, 3) == []
    await steer.spend_limit("team", dollars=100)
    await steer.override("o", all=True, model="unpriced", wait=10)
    with refused("spend_limit", cause="unpriced", limit="team"):
        async with loop.run() as run:
            await ask(run)


async def test_no_fallback_passes_a_limit_by(steer):
    async def fall_back(run):
        request = await asyncio.wrap_future(run.request())
        instead = await asyncio.wrap_future(request.failed(Failure("quota", 429)))
        instead and instead.abandoned()
        return instead and instead.turn.model.name

    chains = {"dear": ["unpriced", "backup", "free"], "cheap": ["backup"]}
    await steer.define(shop(fallbacks=chains, failover=Failover(auto=False)))
    loop = await start(steer)
    await steer.spend_limit("team", dollars=CENT, then_model="cheap", **TEAM)
    async with loop.run() as run:
        assert await fall_back(run) == "backup"
        assert [await ask(run), await ask(run)] == ["backup", "cheap"]
        assert await fall_back(run) == "free"


async def test_nobody_stays_refused_after_the_reset(steer, loop, tmp_path):
    zoneinfo.reset_tzpath([tmp_path])
    try:
        zone, end = zone_whose_hour_ends(tmp_path, 6)
        hourly = {"per": "hour", "zone": zone, "dollars": 2 * CENT, **TEAM}
        await steer.spend_limit("team", **hourly)
        await steer.spend_limit("each", each_loop=True, **hourly)
        async with loop.run() as run:

            async def is_served():
                return (await asyncio.gather(ask(run), return_exceptions=True)) == ["dear"]

            await ask(run), await ask(run)
            await until(is_served)
            assert time.time() >= end
        assert await cents(steer) == await cents(steer, "each") == 1
    finally:
        zoneinfo.reset_tzpath()


async def test_an_agent_that_speaks_the_protocol_is_diverted_and_refused(site, steer, loop):
    await steer.spend_limit("team", dollars=2 * CENT, **TEAM)
    await site.ask("cmd.turn_start.a.js", {"turn": "1"})
    spent = {"loop": "a", "turn": "1", "requests": [{"number": n, "usage": USAGE} for n in (1, 2)]}
    for _ in range(3):  # a resend must not count again
        await site.ask("cmd.report.a.js", {"turns": [spent]})
    assert (await site.ask("cmd.turn_renew.a.js", {"turn": "1"}))["handover"]
    error = (await site.ask("cmd.turn_start.a.js", {"turn": "2", "continues": "1"}))["error"]
    assert (error["kind"], error["limit"], await cents(steer)) == ("spend_limit", "team", 2)
    with pytest.raises(SpendLimitExceeded):
        async with loop.turn():
            pass
    await steer.spend_limit("team", dollars=2 * CENT, then_model="cheap", **TEAM)
    reply = await site.ask("cmd.turn_start.a.js", {"turn": "3", "continues": "1"})
    assert reply["handle"]["model_alias"] == "cheap"
    assert not (await site.ask("cmd.turn_renew.a.js", {"turn": "3"}))["handover"]


async def test_a_silent_clients_grant_counts_until_it_reports(site, steer, loop, monkeypatch):
    async def grant(serial, actor="js", **ask):
        body = {"lease_id": "l", "serial": serial, "asks": [{"limit": "team", **ask}]}
        return (await site.ask(f"cmd.spend_grant.a.{actor}", body))["standings"][0].get(
            "granted", 0
        )

    async def has_lapsed():
        return (await report_of(steer)).lapsed == 0.05

    monkeypatch.setattr(account, "_STARVED", 0.3)
    await steer.spend_limit("team", dollars=1, **TEAM)
    await site.ask("cmd.turn_start.a.js", {"turn": "1", "lease_id": "l"})
    assert await grant(1, "stranger", want=1, turn=["a", "1"]) == 0
    assert await grant(2, want=1, turn=["a", "1"]) == 0.05
    assert await grant(1) == 0.05  # which was overtaken
    assert len(await spend(loop)) == 95
    assert (await report_of(steer)).state == "warning"
    await site.ask("cmd.turn_renew.a.js", {"lease_id": "l", "lease": 0.2})
    await until(has_lapsed)
    async with site.replica():
        assert {(await report_of(steer)).state for _ in range(8)} == {"reached"}
    await grant(3)
    assert len(await until(lambda: spend(loop))) == 5


async def test_two_replicas_never_grant_the_same_dollar(site, steer, loop):
    async def granted(lease):
        ask = {"limit": "team", "want": 1, "turn": ["a", lease]}
        body = {"lease_id": lease, "serial": 1, "asks": [ask]}
        return (await site.ask("cmd.spend_grant.a.js", body))["standings"][0].get("granted", 0)

    await site.serve()
    await steer.spend_limit("team", dollars=1, **TEAM)
    leases = [f"l{n}" for n in range(100)]
    await in_parallel(site.ask("cmd.turn_start.a.js", {"turn": n, "lease_id": n}) for n in leases)
    assert sum(await asyncio.gather(*map(granted, leases))) <= 1 + 1e-6
    assert (await report_of(steer)).held <= 1 + 1e-6


async def test_a_new_replica_takes_its_counts_from_a_snapshot(site, monkeypatch):
    async def is_in_a_snapshot():
        with suppress(NotFoundError):
            manifest = site.subjects.snapshots("manifest")
            return await streams.get_last_msg(site.subjects.snapshots_stream, manifest)

    streams = site.nats.jsm()
    monkeypatch.setattr(snapshots, "_LOOK_EVERY", (0.2, 0.2))
    async with site.replica(), site.connect() as steer:
        await steer.define(shop())
        await steer.spend_limit("team", dollars=5 * CENT, each_loop=True, **TEAM)
        await spend(await start(steer), 3)
        monkeypatch.setattr(snapshots, "EVERY", 1)
        await until(is_in_a_snapshot)
    monkeypatch.setattr(SpendView, "_read_back", None)
    async with site.replica(), site.connect() as steer:
        assert len(await spend(await start(steer))) == 2


async def test_in_an_outage_each_client_spends_its_even_part_and_all_is_counted(site, tmp_path):
    async with AsyncExitStack() as stack:
        one = await stack.enter_async_context(site.connect(cache=tmp_path))
        other = await stack.enter_async_context(site.connect(actor="bo"))
        async with site.replica():
            await one.define(shop())
            await one.spend_limit("team", dollars=22 * CENT, **TEAM)
            loops = [await start(one), await start(other)]
            await asyncio.gather(*(spend(it, 1) for it in loops))
            accounts = [it._turns.limiter._accounts["team", ""] for it in (one, other)]
            await until(lambda: all(it.standing.spent == 2 * CENT for it in accounts))
            await until(lambda: all(it.standing.clients == 2 for it in accounts))
        assert len(await spend(loops[0], 4, in_each_run=2)) == 4
        assert len(await spend(loops[1])) == 10
        with pytest.raises(SpendLimitExceeded, match="cannot be reached"):
            async with loops[1].turn():
                pass
        one._turns.limiter._save()
        next_process = await stack.enter_async_context(site.connect(cache=tmp_path))
        assert len(await spend(await start(next_process))) == 6
        await site.serve()

        async def is_all_counted():
            return await cents(one) == 22

        await until(is_all_counted)


async def test_a_limit_for_each_loop_marks_that_loop_and_gives_its_grant_back(site, steer, loop):
    await steer.spend_limit("team", dollars=5 * CENT, each_loop=True, definition="shop")
    assert len(await spend(loop)) == 5
    assert len(await spend(await start(steer, "b"), 2)) == 2

    async def is_settled():
        return len(await marks(steer)) == 2 and not (await report_of(steer, loop="b")).held

    await until(is_settled)
    assert await marks(steer) == [("warned", "a"), ("reached", "a")]
    report = await report_of(steer)
    assert (report.loop, report.state, report.loops_reached) == ("a", "reached", 1)
    assert (await report_of(steer, loop="b")).state == "ok"
