"""A finished conversation is packed away, and answers as if it were not."""

import asyncio
import logging

import pytest
from msgspec.structs import replace

from loopsteer.events.commands import Start
from loopsteer.services import replica
from loopsteer.services.background import snapshots
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until

NAMES = [f"c{number:02}" for number in range(20)]


@pytest.fixture
def replicas(monkeypatch):
    """Every replica that the test starts, for a look at what it holds."""
    found, run = [], replica.Replica.run
    monkeypatch.setattr(
        replica.Replica, "run", lambda it, *more: found.append(it) or run(it, *more)
    )
    return found


async def converse(site, steer, names=NAMES, **terms):
    await steer.define(replace(ASSISTANT, **{"idle": 0.2} | terms))
    for number, name in enumerate(names):
        labels = {"half": str(number % 2), "user": name}
        await steer.command_each({name: Start(definition="assistant", labels=labels)})
        await site.ask(f"cmd.turn_start.{name}.bot", {"turn": "t"})
        usage = {"turn": "t", "outcome": "done", "usage": {"input_tokens": 9}}
        await site.ask(f"cmd.turn_end.{name}.bot", usage)


async def ids(steer, **options):
    return [handle.id async for handle in steer.loops(**options)]


async def test_nothing_but_a_shelf_holds_it_and_it_lists_and_wakes(site, replicas, steer):
    await converse(site, steer)
    await steer.start("awake", definition="assistant")
    await site.ask("cmd.turn_start.awake.bot", {"turn": "t", "lease": 600})
    first = await site.ask("cmd.stop.c01.ana", {"command_id": "s"})
    held, turns = replicas[0]._journal.replayed, replicas[0]._turns
    await until(lambda: (len(held.resting), len(held.stopped)) == (19, 1))
    assert {*held.objects} == {"definition.assistant", "loop.awake"}
    assert not {*turns.resting._turned_at, *turns.recent_use._sums} & {*NAMES}

    assert await ids(steer) == ["awake", "c01"]
    assert await ids(steer, status="resting", selector="half=1") == NAMES[3::2]
    pages = [await site.ask("query.loops", {"status": "all", "limit": 2})]
    pages += [await site.ask("query.loops", {"status": "all", "after": pages[0]["next"]})]
    assert [it["id"] for page in pages for it in page["handles"]] == ["awake", *NAMES]
    summary = await site.ask("query.summary")
    assert (summary["resting"], summary["stopped"], summary["groups"][0]["loops"]) == (19, 1, 1)
    assert len(held.resting) == 19  # reading wakes none

    assert await site.ask("cmd.stop.c01.ana", {"command_id": "s"}) == first
    assert (await steer.start("c01", definition="assistant", restart=True)).version == 4
    await site.ask("cmd.turn_start.c02.bot", {"turn": "next", "lease": 600})
    assert "c02" in await ids(steer)
    assert [turn.turn for turn in await collect(steer.turns("c02"))] == ["t", "next"]


async def test_overrides_and_rollouts_count_it_and_reach_it_when_it_wakes(site, replicas, steer):
    async def resting():
        return (await steer.override_status("inc")).override.resting

    await converse(site, steer)
    held = replicas[0]._journal.replayed
    await until(lambda: len(held.resting) == 20)
    wanted = {"selector": "half=0", "model": "backup"}
    assert (await steer.override("inc", **wanted, dry_run=True)).override.resting == 10
    assert (await steer.override("inc", **wanted, wait=30)).override.resting == 10
    with refused("override_lost"):
        await steer.override("inc", selector="half=0", mode="nope")
    turn = await site.ask("cmd.turn_start.c00.bot", {"turn": "next", "lease": 600})
    assert (turn["handle"]["model_alias"], await resting()) == ("backup", 9)
    await site.ask("cmd.turn_end.c00.bot", {"turn": "next", "outcome": "done"})
    await until(lambda: len(held.resting) == 20)
    report = (await steer.override_status("inc")).override
    assert (report.matched, report.resting) == (0, 10)

    await steer.define(replace(ASSISTANT, idle=0.2, system="new"), percent=50)
    revisions = (await site.ask("query.rollout.assistant"))["definition"]["revisions"]
    woken = [(await steer.handle(name)).definition.revision for name in NAMES]
    assert [it["loops"] for it in revisions] == [0, woken.count(2), woken.count(3)] == [0, 10, 10]


async def test_a_request_that_holds_a_loop_sees_its_record_after_it_was_shelved(
    site, replicas, steer
):
    await converse(site, steer, ["a"])
    journal = replicas[0]._journal
    loop = journal.loop("a")
    await until(lambda: journal.replayed.resting)
    await site.ask("cmd.set_mode.a.ana", {"mode": "review"})
    await until(lambda: loop.handle.mode == "review")


@pytest.mark.parametrize("turns_lost", [False, True])
async def test_one_turn_conversations_get_a_snapshot_that_covers_the_turns(
    site, replicas, monkeypatch, caplog, turns_lost
):
    async def answers():
        asked = [("loops", {}), ("loops", {"status": "resting"}), ("summary", {})]
        asked += [(f"turns.{name}", {"turn": "t"}) for name in ("c03", "open", "leased", "lapsed")]
        return [await site.ask(f"query.{what}", body) for what, body in asked]

    monkeypatch.setattr(snapshots, "_LOOK_EVERY", (0.01, 0.02))
    caplog.set_level(logging.INFO, "loopsteer")
    steer = await site.client()
    async with site.replica():
        await converse(site, steer)
        for name, lease in ("open", {}), ("leased", {"lease_id": "L"}), ("lapsed", {"lease": 1}):
            await site.ask(f"cmd.start.{name}.bot", {"definition": "assistant"})
            await site.ask(f"cmd.turn_start.{name}.bot", {"turn": "t", "lease": 600} | lease)
        await until(lambda: replicas[0]._turns.book.find("lapsed", "t").lapsed)
        monkeypatch.setattr(snapshots, "EVERY", 50)
        await until(lambda: "snapshot written" in caplog.text)
        before = await answers()
    if turns_lost:
        await site.nats.jsm().delete_stream(site.subjects.turns_stream)
    await site.serve()
    assert ("snapshot loaded" in caplog.text, replicas[1]._turns.folded) == (True, 0)
    if turns_lost:
        assert len(await ids(steer, status="all")) == 23
        assert not await collect(steer.turns("open"))
        return
    assert await answers() == before
    again = await site.ask("cmd.turn_end.c03.bot", {"turn": "t", "outcome": "failed"})
    renewed = await site.ask("cmd.turn_renew.leased.bot", {"lease_id": "L"})
    assert (again["changed"], renewed["open_turns"]) == (False, 1)


async def test_two_replicas_that_write_at_once_leave_one_whole_snapshot(
    site, replicas, steer, caplog
):
    caplog.set_level(logging.INFO, "loopsteer")
    await converse(site, steer, ["a"])
    await site.serve()
    for replaces in 0, None:
        writers = [it._snapshots for it in replicas]
        replaces = max(it._manifest_at for it in writers) if replaces is None else replaces
        await asyncio.gather(*(it._write(replaces) for it in writers))
    await site.serve()
    assert (caplog.text.count("snapshot written"), "snapshot loaded" in caplog.text) == (2, True)
