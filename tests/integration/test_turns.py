import asyncio
from contextlib import AsyncExitStack

import pytest

from loopsteer.client import ChangeEffort, ChangeError, NotAdopted, TurnInterrupted, Unavailable
from loopsteer.client.turns import outbox
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, patient, refused, stuck, until


async def outcomes(steer):
    return [(turn.version, turn.outcome, turn.stale) for turn in await collect(steer.turns("a"))]


async def test_a_turn_keeps_its_setting_and_the_next_gets_the_latest(steer, loop):
    async with loop.turn(trace_id="t-1") as first:
        await loop.set_mode("review")
        first.record(served_model="large-0601", usage={"tokens": 3, "detail": {"cached": 1}})
        first.record(usage={"tokens": 4, "detail": {"cached": 1}})
        assert (first.mode, first.effort, first.tools) == ("work", "medium", ("lookup", "refund"))
    with pytest.raises(KeyError):
        async with loop.turn() as second:
            raise KeyError
    assert second.system == "You handle refunds.\n\nName the risks."
    assert (second.tools, second.tool_limits.calls, loop.version) == (("lookup",), 20, 2)
    report = await anext(steer.turns("a", turn=first.id))
    assert (report.served_model, report.trace_id) == ("large-0601", "t-1")
    assert report.usage == {"tokens": 7, "detail": {"cached": 2}}
    assert report.record_hash == (await collect(steer.history("a")))[1].prev
    assert await outcomes(steer) == [(1, "done", False), (2, "failed", False)]


async def test_a_change_is_adopted_when_the_older_turns_have_ended(loop):
    async with loop.turn() as turn:
        with pytest.raises(NotAdopted, match="committed, not yet adopted") as waited:
            await loop.set_mode("review", wait=0.1)
        assert not isinstance(waited.value, ChangeError)
        assert (loop.mode, waited.value.still_running) == ("review", (turn.id,))
        waiting = asyncio.create_task(loop.change(ChangeEffort("high"), wait=30))
        await until(lambda: loop.effort == "high")
        newer = await stuck(loop)
        assert not waiting.done()
    assert (await waiting).changed
    newer.cancel()
    await asyncio.wait([newer])


async def test_an_interrupt_cancels_the_open_turns_and_nothing_else(steer, loop):
    assert not (await loop.interrupt()).changed
    tasks = [await stuck(loop), await stuck(loop)]
    await loop.interrupt(wait=30)
    assert [type(e) for e in await asyncio.gather(*tasks, return_exceptions=True)] == [
        TurnInterrupted
    ] * 2
    assert (await outcomes(steer), loop.mode) == ([(1, "interrupted", False)] * 2, "work")


async def test_a_change_interrupts_only_turns_on_another_setting(loop):
    same = await stuck(loop)
    await loop.set_mode("review")
    other = await stuck(loop)
    await loop.set_mode("work", interrupt=True)
    with pytest.raises(TurnInterrupted):
        await other
    assert not same.done()
    same.cancel()
    with pytest.raises(asyncio.CancelledError):
        await same


async def test_stop_drains(steer, loop):
    async with loop.turn():
        assert (await loop.stop(reason="enough")).handle.status == "stopping"
        with refused("loop_shutting_down"):
            await loop.set_mode("review")
        with refused("loop_shutting_down"):
            await AsyncExitStack().enter_async_context(loop.turn())
    assert (await loop.stop(wait=30)).handle.status == "stopped"
    assert [(r.action, r.actor, r.reason) for r in await collect(steer.history("a", after=2))] == [
        ("stopped", "ana", "enough")
    ]


async def test_a_resent_stop_gets_its_first_reply_though_the_turn_has_ended(loop):
    async with loop.turn():
        first = await loop.stop(command_id="s")
    assert await loop.stop(command_id="s") == first
    await until(lambda: loop.status == "stopped")
    assert await loop.stop(command_id="s", dry_run=True) == first


async def test_a_stale_turn_cannot_pin_a_version_that_was_not_running(site, loop):
    await loop.stop()
    for version, ok in ((1, True), (2, False), (3, False)):
        stale = {"version": version, "started_at": "2026-01-01T00:00:00Z"}
        reply = await site.ask("cmd.turn_start.a.ana", {"turn": f"t{version}", "stale": stale})
        assert reply["ok"] == ok


async def test_a_lease_is_renewed_while_the_turn_runs(steer, loop):
    async with loop.turn(lease=5):
        first = (await anext(steer.turns("a"))).expires_at

        async def renewed_past_it():
            return ((await anext(steer.turns("a"))).expires_at - first).total_seconds() > 5

        await until(renewed_past_it)
    assert await outcomes(steer) == [(1, "done", False)]


async def test_a_lapsed_turn_blocks_nothing_and_its_late_end_is_stale(site, steer, loop):
    await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease": 0.3})
    assert (await loop.stop(wait=30)).handle.status == "stopped"
    assert await outcomes(steer) == [(1, "abandoned", False)]
    assert (await site.ask("cmd.turn_renew.a.bot", {"turn": "t"}))["lapsed"]
    await site.ask("cmd.turn_end.a.bot", {"turn": "t", "outcome": "done"})
    assert await outcomes(steer) == [(1, "done", True)]


async def test_resent_turn_commands_record_nothing_twice(site, steer, loop):
    start, end = {"turn": "t", "command_id": "1"}, {"turn": "t", "outcome": "done"}
    first = await site.ask("cmd.turn_start.a.bot", start)
    await loop.set_mode("review")
    assert await site.ask("cmd.turn_start.a.bot", start) == first
    await site.ask("cmd.turn_end.a.bot", end)
    assert (await site.ask("cmd.turn_start.a.bot", {"turn": "t"}))["error"]["kind"] == "turn_ended"
    for _ in range(3):
        async with loop.turn():
            pass
    assert not (await site.ask("cmd.turn_end.a.bot", end))["changed"]
    assert (await site.ask("cmd.turn_end.a.bot", end | {"turn": "u"}))["error"][
        "kind"
    ] == "unknown_turn"
    assert [e.record.kind for e in await collect(steer.journal(turns=True))].count("turn") == 8


async def test_turns_are_paged_with_their_ends(site, loop):
    for verb, body in (("turn_start", {}), ("turn_end", {"outcome": "done"})):
        for number in range(5):
            await site.ask(f"cmd.{verb}.a.bot", body | {"turn": str(number)})
    pages = [await site.ask("query.turns.a", {"limit": 2})]
    while pages[-1]["next"]:
        pages.append(await site.ask("query.turns.a", {"limit": 2, "after": pages[-1]["next"]}))
    assert [[t["turn"] + t["outcome"] for t in page["turns"]] for page in pages] == [
        ["0done", "1done"],
        ["2done", "3done"],
        ["4done"],
    ]


@pytest.mark.parametrize(("verb", "body"), [("set_mode", {"mode": "review"}), ("stop", {})])
async def test_a_start_that_a_change_overtakes_pins_again_or_is_refused(site, verb, body):
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        steer = await site.client()
        await steer.define(ASSISTANT)
        await steer.start("a", definition="assistant")
        proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.turns.".encode())
        starting = asyncio.create_task(site.ask("cmd.turn_start.a.bot", {"turn": "t"}))
        await until(lambda: proxy.held)
        await site.ask(f"cmd.{verb}.a.ana", body)
        proxy.release()
        if verb == "stop":
            assert ((await starting)["error"]["kind"], await outcomes(steer)) == ("loop_exited", [])
        else:
            assert ((await starting)["handle"]["version"], await outcomes(steer)) == (
                2,
                [(2, None, False)],
            )


async def test_a_new_replica_knows_the_open_and_interrupted_turns(site):
    steer = await site.client()
    async with site.replica():
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease": 600})
        await loop.interrupt()
    async with site.replica():
        assert (await loop.stop()).handle.status == "stopping"
        assert (await site.ask("cmd.turn_renew.a.bot", {"turn": "t"}))["interrupted"]


async def test_an_outage_has_bounds_and_closing_says_what_was_lost(site, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "CAPACITY", 2)
    async with site.connect(timeout=1) as steer:
        async with site.replica():
            with patient(steer):
                await steer.define(ASSISTANT)
                loop = await steer.start("a", definition="assistant")
        with pytest.raises(Unavailable, match="max_stale"):
            await AsyncExitStack().enter_async_context(loop.turn(max_stale=0))
        ran = []
        with pytest.raises(Unavailable, match="waiting to be recorded"):
            for _ in range(3):
                async with loop.turn() as turn:
                    ran.append((turn.id, turn.stale))
    assert [(lost.turn, True) for lost in steer.unrecorded] == ran
    assert len(ran) == 2
    assert ran[1][0] in caplog.text


async def test_a_start_that_died_before_its_second_look_is_pinned_again_on_a_resend(site):
    steer, start = await site.client(), {"turn": "t", "command_id": "1"}
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.turns.".encode())
        starting = asyncio.create_task(site.ask("cmd.turn_start.a.bot", start))
        await until(lambda: proxy.held)
        await loop.set_mode("review", wait=30)
        assert (await starting)["error"]["kind"] == "outcome_unknown"
        proxy.release()
        await until(lambda: outcomes(steer))
        assert (await site.ask("cmd.turn_start.a.bot", start))["handle"]["version"] == 2


async def test_a_renewal_that_lands_after_the_lease_makes_the_turn_stale(site):
    steer = await site.client()
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease": 3})
        proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.turns.".encode())
        renewing = asyncio.create_task(site.ask("cmd.turn_renew.a.bot", {"turn": "t"}))
        await until(lambda: proxy.held)
        proxy.hold = lambda line: False
        await loop.set_mode("review", wait=30)
        proxy.release()
        await renewing
        assert (await anext(steer.turns("a"))).stale


async def test_a_withdrawal_forestalls_its_start_and_hides_no_turn_that_ran(site, steer, loop):
    await site.ask("cmd.turn_end.a.bot", {"turn": "late", "outcome": "withdrawn"})
    assert (await site.ask("cmd.turn_start.a.bot", {"turn": "late"}))["error"][
        "kind"
    ] == "turn_ended"
    for verb, body in (
        ("start", {}),
        ("renew", {}),
        ("end", {"outcome": "withdrawn", "command_id": "1"}),
    ):
        await site.ask(f"cmd.turn_{verb}.a.bot", body | {"turn": "ran"})
    assert await outcomes(steer) == [(1, "failed", False)]
    again = await site.ask(
        "cmd.turn_end.a.bot", {"turn": "ran", "outcome": "done", "command_id": "1"}
    )
    assert again["error"]["kind"] == "command_id_reused"
