"""A failover is one record that diverts turns. No loop gets a record of it."""

import asyncio
import json
from itertools import count

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, Failure, NotAdopted
from loopsteer.events.definition import Failover
from loopsteer.events.value import now
from loopsteer.services.queries.news import NewsQuery
from tests.harness.processes import ROOT, loopsteer
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, until

LOOPS, ids = [f"l{n}" for n in range(6)], count()
OLD = ROOT / "tests/samples/0.2.0-in-a-failover"


@pytest.fixture
async def loops(steer):
    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
    return [await steer.start(name, definition="assistant") for name in LOOPS]


async def start_turn(site, loop="l0", **start):
    turn = {"turn": f"t{next(ids)}"}
    return turn, await site.ask(f"cmd.turn_start.{loop}.bot", turn | start)


async def take_turn(site, loop, **end):
    turn, started = await start_turn(site, loop)
    assert (await site.ask(f"cmd.turn_end.{loop}.bot", turn | end))["ok"]
    return started["handle"]


async def fail_over(site, loop):
    """Returns the failover's name, once this live Handle knows of it."""
    for name in LOOPS:
        await take_turn(site, name, outcome="failed", failure={"kind": "server"})
    return await until(lambda: loop.failover)


async def ask(run):
    return await asyncio.wrap_future(run.request())


async def test_a_failover_is_one_record_and_one_event_and_raises_no_version(site, steer, loops):
    events = await site.nats.subscribe(f"{site.prefix}.events.>")
    await site.flush()
    before, head, updates = now(), await site.journal_length(), loops[0].updates()
    moved = asyncio.create_task(anext(updates))
    name = await fail_over(site, loops[0])
    assert ((await moved).model_alias, (await moved).version) == ("backup", 1)
    event = await events.next_msg(30)
    assert event.subject == f"{site.prefix}.events.override.{name}"
    assert loops[0].diverted_by.record == json.loads(event.data)["id"]
    assert (loops[0].effort, loops[0].overrides) == ("low", (name,))
    assert len(await collect(steer.loops(model="backup"))) == len(LOOPS)
    [group] = (await site.ask("query.summary"))["groups"]
    assert (group["model"], group["loops"]) == ("backup", len(LOOPS))
    assert (await steer.handle("l0", at_version=1)).model_alias == "balanced"
    opened_meanwhile, during = await (await site.client()).handle("l1"), now()
    assert opened_meanwhile.model_alias == "backup"

    await steer.end_failover(name, wait=30)
    assert (await anext(updates)).model_alias == "balanced"
    await until(lambda: opened_meanwhile.diverted_by is None)
    assert (await site.journal_length(), events.pending_msgs) == (head + 2, 1)
    then = [await steer.handle("l0", at_time=at) for at in (before, during, now())]
    assert [handle.model_alias for handle in then] == ["balanced", "backup", "balanced"]


async def test_a_change_meanwhile_takes_the_loops_own_version_and_outlasts_it(site, steer, loops):
    name = await fail_over(site, loops[0])
    done = await loops[0].change(ChangeEffort("max"), if_version=1)
    assert (done.handle.model_alias, done.handle.effort) == ("backup", "high")
    assert done.hidden_by == (name,)
    await steer.end_failover(name)
    await until(lambda: (loops[0].model_alias, loops[0].effort) == ("balanced", "max"))


async def test_an_agent_of_the_protocol_is_diverted_and_adoption_waits_for_it(site, steer, loops):
    old, _ = await start_turn(site)
    name = await fail_over(site, loops[0])
    assert (await steer.override_status(name)).in_turn == ("l0",)
    assert (await site.ask("cmd.turn_renew.l0.bot", old))["handover"]
    new, started = await start_turn(site, continues=old["turn"])
    assert (started["handle"]["model_alias"], started["handle"]["failover"]) == ("backup", name)
    await site.ask("cmd.turn_end.l0.bot", old | {"outcome": "interrupted"})
    chosen, _ = await start_turn(site, fallback="balanced")
    for turn in new, chosen:
        assert not (await site.ask("cmd.turn_renew.l0.bot", turn))["handover"]
    assert (await steer.override_status(name)).override.adopted == len(LOOPS)
    with pytest.raises(NotAdopted):
        await steer.end_failover(name, wait=0.1)
    await site.ask("cmd.turn_end.l0.bot", new | {"outcome": "done"})
    assert (await steer.override_status(name)).override.settled
    assert (await anext(steer.turns("l0", turn=new["turn"]))).model == "spare"


async def test_a_waiting_request_is_handed_over(site, steer, loops):
    async with loops[0].run() as run:
        (request := await ask(run)).on_handover((cancelled := asyncio.Event()).set)
        for name in LOOPS:  # of this client, whose open turn would otherwise speak for the model
            async with (await steer.controller(name)).turn() as turn:
                turn.record(failure=Failure("server"))
        await cancelled.wait()
        request.abandoned()
        assert (await ask(run)).turn.handle.diverted_by.instead_of == "balanced"


async def test_a_run_that_has_missed_the_failover_does_not_go_round_in_circles(site, steer, loops):
    await fail_over(site, loops[0])
    known = steer._feeds.failovers
    known.now, known._heard_at = replace(known.now, position=0, active=()), 0
    async with loops[0].run() as run:
        again = await asyncio.wrap_future((await ask(run)).failed(Failure("quota")))
        assert again.turn.handle.model_alias == "fast"


async def test_a_new_process_in_an_outage_is_diverted_by_its_cache(new_site, tmp_path):
    site = await new_site()
    async with site.replica(), site.connect(cache=tmp_path) as steer:
        await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
        loops = [await steer.start(name, definition="assistant") for name in LOOPS]
        await fail_over(site, loops[0])
    steer = await site.client(cache=tmp_path)
    async with (await steer.start("l0", definition="assistant")).turn() as turn:
        assert (turn.stale, turn.model.name) == (True, "spare")
    await site.serve()

    async def recorded():
        return [t for t in await collect(steer.turns("l0", turn=turn.id)) if t.outcome]

    [report] = await until(recorded)
    assert (report.model, report.diverted_by) == ("spare", turn.handle.diverted_by)
    for made_up in {"model": "fast"}, {"record_hash": "0"}, {"record": "x"}:
        by = (await site.ask("query.handle.l0"))["handle"]["diverted_by"] | made_up
        stale = {"version": 1, "started_at": now().isoformat(), "diverted_by": by}
        assert (await start_turn(site, stale=stale))[1]["error"]["field"] == "stale.diverted_by"


async def test_why_a_turn_ran_on_the_backup_is_shown_and_proved_offline(
    site, steer, loops, tmp_path
):
    name = await fail_over(site, loops[0])
    await steer.keep_failover(name, reason="down all night")
    async with loops[0].turn() as turn:
        pass
    shown = (await site.cli("show", "l0")).stdout
    assert "diverted from balanced by the failover" in shown and "kept on backup by ana" in shown
    await steer.end_failover(name)
    live = (await site.cli("explain", "l0", "--turn", turn.id)).stdout
    journal, turns = tmp_path / "journal", tmp_path / "turns"
    turns.write_text(honest := (await site.cli("export", "--turns")).stdout)
    journal.write_text((await site.cli("export")).stdout)

    def offline(*arguments):
        return loopsteer(*arguments, journal, "--turns", turns, url="nats://127.0.0.1:1")

    assert offline("explain", "l0", "--turn", turn.id, "--export").stdout == live
    assert all(fact in live for fact in (name, "backup (spare)", "down all night", "kept on"))
    assert "1 turn that began diverted" in offline("verify").stdout
    turns.write_text(honest.replace('"backup"', '"fast"'))
    assert "is no failover to that model" in offline("verify").stderr


async def test_a_failover_of_0_2_0_opens_as_it_was_and_comes_back(site):
    await site.cli("restore", OLD / "journal.jsonl", "--turns", OLD / "turns.jsonl", check=True)
    head = await site.journal_length()
    await site.serve()
    steer = await site.client()
    handles = (await site.ask("query.loops"))["handles"]
    stored = json.loads((OLD / "handles.json").read_bytes())["handles"]
    assert all(new.items() >= old.items() for new, old in zip(handles, stored, strict=True))
    [name] = [report.name async for report in steer.overrides() if report.evidence]
    assert (await steer.await_override(name)).override.status == "active"
    assert await site.journal_length() == head
    assert (await steer.start("late", definition="assistant")).diverted_by.name == name

    async def is_back():
        await take_turn(site, "clerk-1", outcome="done")
        return (await steer.override_status(name)).override.status == "reverted"

    await until(is_back)
    assert {handle.model_alias async for handle in steer.loops()} == {"balanced"}
    await site.cli("verify", "--checkpoint", OLD / "checkpoint.json", check=True)


async def test_a_client_of_many_loops_hears_of_it_with_no_look_at_each(
    site, steer, loops, monkeypatch
):
    looked = []
    monkeypatch.setattr(NewsQuery, "_left_behind", lambda *_: looked.append(1) or set())
    many = [await steer.start(f"m{n}", definition="assistant") for n in range(40)]
    await until(lambda: steer._feeds._following and steer._feeds._following._after)
    looked.clear()
    await fail_over(site, many[-1])
    assert (many[0].model_alias, looked) == ("backup", [])
