"""Health and automatic failover, on real replicas."""

import asyncio
import json
from itertools import count
from time import monotonic
from urllib.request import urlopen

import pytest
from msgspec.structs import replace

from loopsteer.client import Failure
from loopsteer.client.turns import reporter
from loopsteer.events.definition import Failover
from tests.harness.processes import free_port
from tests.harness.samples import ASSISTANT, BALANCED, WITH_FALLBACKS
from tests.harness.waiting import collect, refused, until

LOOPS, ids = [f"l{n}" for n in range(6)], count()


@pytest.fixture
async def loops(steer):
    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
    return [await steer.start(name, definition="assistant") for name in LOOPS]


async def end_turns(site, loops=LOOPS, kind="server", actor="bot", **start):
    """As an agent in another language would."""
    for loop in loops:
        turn = {"turn": f"t{next(ids)}"}
        await site.ask(f"cmd.turn_start.{loop}.{actor}", turn | start)
        end = {"outcome": "failed", "failure": {"kind": kind}} if kind else {"outcome": "done"}
        assert (await site.ask(f"cmd.turn_end.{loop}.{actor}", turn | end))["ok"]


async def health(steer, alias="balanced"):
    return next(m for m in await collect(steer.models()) if m.alias == alias)


async def taken_in(steer, requests, alias="balanced"):
    async def counted():
        return (await health(steer, alias)).requests >= requests

    await until(counted)
    await asyncio.sleep(0.3)  # a decision follows at once


async def automatic(steer):
    return [e.record async for e in steer.journal() if e.record.id.startswith("override.failover")]


async def test_two_replicas_make_one_record_with_its_evidence(site, steer, loops):
    await site.serve(http=("127.0.0.1", port := free_port()))
    await end_turns(site)
    await until(lambda: all(loop.model_alias == "backup" for loop in loops))
    [record] = await automatic(steer)
    assert (record.actor, record.data.handover, record.data.when_model) == (
        "loopsteer:failover",
        True,
        "balanced",
    )
    assert record.data.evidence.kinds["server"] in (5, 6)
    assert "balanced (large) was failing" in (await site.cli("explain", "l0")).stdout
    assert "held" in (await site.cli("models")).stdout
    assert "model balanced of assistant" in (await site.cli("doctor")).stdout
    page = await asyncio.to_thread(
        lambda: urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    )
    assert 'loopsteer_model_state{definition="assistant",model="balanced",state="held"} 1' in page
    assert not (await site.ask("cmd.revert.x.loopsteer:failover"))["ok"]


async def test_the_fleet_returns_by_itself_as_requests_work(site, steer, loops):
    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=1)))
    dead, failed_runs = {"balanced"}, []

    async def work(loop):
        await loop.redefine()
        while True:
            async with loop.run() as run:
                request = await asyncio.wrap_future(run.request())
                while request and request.turn.handle.model_alias in dead:
                    request = await asyncio.wrap_future(request.failed(Failure("server", 503)))
                await asyncio.sleep(0.05)
                request.succeeded() if request else failed_runs.append(run)

    async def steps():
        return [
            r.data.evidence.step if r.action == "set" else "all" for r in await automatic(steer)
        ]

    async def has(step, times=1):
        return (await steps()).count(step) >= times

    workers = [asyncio.create_task(work(loop)) for loop in loops]
    await until(lambda: has("held", 2))
    dead.clear()
    await until(lambda: has("all"))
    await until(lambda: all(loop.model_alias == "balanced" for loop in loops))
    for worker in workers:
        worker.cancel()
    await asyncio.wait(workers)
    assert (await steps())[:3] == ["held", "one loop", "held"]
    assert ((await steps())[-3:], failed_runs) == (["10%", "50%", "all"], [])
    report = await health(steer)
    assert (report.state, report.latency >= 0.04) == ("well", True)


async def test_it_moves_only_revisions_and_endpoints_that_it_is_about(site, steer, loops):
    old = await steer.start("old", definition="assistant", revision=1)
    elsewhere = replace(BALANCED, base_url="https://eu.example.com")
    await steer.define(replace(WITH_FALLBACKS, models={**ASSISTANT.models, "balanced": elsewhere}))
    new = await steer.start("new", definition="assistant")
    await end_turns(site)
    [record] = await until(lambda: automatic(steer))
    assert (await steer.await_override(record.subject)).override.matched == len(LOOPS)
    assert (old.overrides, new.overrides) == ((), ())


async def test_a_persons_override_lies_on_top_and_a_revert_holds(site, steer, loops):
    await steer.start("mine", definition="assistant", labels={"pin": "yes"})
    await steer.override("pin", labels={"pin": "yes"}, model="balanced", wait=30)
    await end_turns(site)
    [record] = await until(lambda: automatic(steer))
    await steer.await_override(record.subject)
    assert (await steer.handle("mine")).model_alias == "balanced"
    await steer.revert(record.subject, wait=30)
    await end_turns(site)
    await taken_in(steer, 2 * len(LOOPS) - 1)
    assert (len(await automatic(steer)), (await health(steer)).state) == (2, "failing")
    await steer.end_failover(record.subject, expires_in=0.01)
    await asyncio.sleep(1.2)
    assert len(await automatic(steer)) == 3  # only fresh faults set it again
    await end_turns(site)
    await until(lambda: loops[0].model_alias == "backup")


async def test_with_every_fallback_failing_it_moves_nothing_and_says_so(site, steer, loops):
    for alias in ("backup", "fast"):
        await end_turns(site, fallback=alias)
    await end_turns(site)
    await taken_in(steer, len(LOOPS))
    report = await health(steer)
    assert (report.state, await automatic(steer)) == ("failing", [])
    assert "every fallback is failing" in report.detail


async def test_a_run_passes_over_a_fallback_that_is_failing(site, steer, loops):
    await end_turns(site, fallback="backup")
    place = "assistant", ASSISTANT.models["backup"].served_at
    await until(lambda: steer._turns.reporter.watchdog.is_failing(place, monotonic()))
    async with loops[0].run() as run:
        await asyncio.wrap_future(run.request().result().failed(Failure("quota", 400)))
        assert run.fallback == "fast"


async def test_one_client_moves_nothing_while_another_has_a_turn_on_the_model(site, steer, loops):
    async with loops[0].turn():
        await end_turns(site)
        await taken_in(steer, len(LOOPS))
        assert await automatic(steer) == []


async def test_stale_old_and_other_peoples_turns_count_for_nothing(site, steer, loops):
    await end_turns(site, stale={"version": 1, "started_at": "2026-01-01T00:00:00Z"})
    for loop in LOOPS:
        await site.ask(f"cmd.turn_start.{loop}.bot", {"turn": "t"})
    faults = [{"loop": loop, "turn": "t", "failure": {"kind": "server"}} for loop in LOOPS]
    assert not (await site.ask("cmd.report.l0.mallory", {"requests": faults}))["changed"]
    await site.ask("cmd.report.l0.bot", {"requests": [fault | {"ago": 61} for fault in faults]})
    await site.ask("cmd.report.l0.bot", {"requests": [{"loop": "l0", "turn": "t", "ago": 5}]})
    await taken_in(steer, 1)
    assert ((await health(steer)).requests, await automatic(steer)) == (1, [])
    await site.ask("cmd.report.l0.bot", {"requests": faults})
    await until(lambda: automatic(steer))


async def test_a_long_turn_is_evidence_before_it_ends_at_one_report_for_many_requests(
    site, steer, loops, monkeypatch
):
    monkeypatch.setattr(reporter, "_SILENT_AFTER", 0.1)
    monkeypatch.setattr(reporter, "_SILENCE_EVERY", 0.1)
    reports = await site.nats.subscribe(f"{site.prefix}.cmd.report.>")
    await site.flush()
    async with loops[0].run() as run:
        for _ in range(500):
            run.request().result().succeeded()
        run.request()
        await taken_in(steer, 500)
        assert len(json.loads((await reports.next_msg()).data)["requests"]) <= 2

        async def silent():
            return (await health(steer)).silent

        assert await until(silent) == 1


async def test_a_hand_written_turn_names_its_failure_and_its_model(steer, loops):
    async with loops[0].turn() as turn:
        turn.record(failure={"kind": "rate_limit", "status": 429})
    report = await anext(steer.turns("l0"))
    assert (report.outcome, report.failure, report.model) == (
        "failed",
        Failure("rate_limit", 429),
        "large",
    )
    await taken_in(steer, 1)
    assert (await health(steer)).failures == {"rate_limit": 1}


async def test_an_override_can_name_a_provider(site, steer, loops):
    await loops[0].set_mode("triage")
    await site.cli("override", "inc", "--all", "--when-provider=acme", "--model=backup", check=True)
    assert {handle.model_alias async for handle in steer.loops()} == {"backup"}
    await site.cli("override", "inc", "--all", "--when-provider=x", "--model=backup", check=True)
    assert {handle.model_alias async for handle in steer.loops()} == {"balanced", "fast"}


async def test_a_percent_or_an_expiry_changes_alone_and_keeps_the_overrides_place(
    site, steer, loops
):
    with refused("unknown_override"):
        await steer.override("old", percent=50)
    await steer.override("old", all=True, percent=1, model="fast", expires_in=600, reason="cost")
    await steer.override("new", all=True, model="backup", wait=30)
    await site.cli("override", "old", "--percent=100", check=True)
    before = (await steer.override_status("old")).override
    await site.cli("override", "old", "--for=2h", check=True)
    after = (await steer.override_status("old")).override
    assert (after.select.percent, after.set.model, after.reason) == (100, "fast", "cost")
    assert after.expires_at > before.expires_at
    assert {(h.overrides, h.model_alias) async for h in steer.loops()} == {
        (("old", "new"), "backup")
    }
