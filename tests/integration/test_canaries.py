"""The comparison and the guard, in a service."""

import asyncio
import json
import logging

import pytest
from msgspec.structs import replace

from loopsteer.client import Failure
from loopsteer.events.guard import GUARD, Guard
from loopsteer.services.background import snapshots
from loopsteer.services.state.canaries import Canaries
from loopsteer.wording.notices import notice_of
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS
from tests.harness.spending import CENT, shop, spend
from tests.harness.waiting import collect, refused, until
from tests.unit.test_rollouts import saying, with_model

NAME = "assistant"


async def fleet_of(steer, size=40):
    starts = (steer.start(f"l{n}", definition=NAME, labels={"n": str(n % 2)}) for n in range(size))
    return await asyncio.gather(*starts)


async def work(loops, fails=lambda turn: None):
    async def take_turn(loop):
        async with loop.turn() as turn:
            turn.record(failure=fails(turn) or None)

    await asyncio.gather(*map(take_turn, loops))


def on_canary(turn):
    return turn.handle.definition.revision == 2 and Failure("agent")


async def rollout_of(steer):
    return (await steer.rollout_status(NAME)).definition.rollout


async def taken_back(steer):
    async def ended():
        return (it := await rollout_of(steer)).taken_back and not it.moving and it

    return await until(ended)


async def test_two_replicas_take_a_failing_canary_back_once_and_say_why(site, steer, caplog):
    await site.serve()
    loops = await fleet_of(steer)
    await steer.define(saying("bad"), percent=30)
    await steer.start("own", definition=NAME, revision=2)
    await work(loops, on_canary)
    rollout = await taken_back(steer)
    assert [h.id async for h in steer.loops() if h.definition.revision == 2] == ["own"]
    [record] = [e.record async for e in steer.journal() if e.record.kind == "rollout"]
    evidence = record.data.evidence
    assert (record.actor, rollout.evidence) == (GUARD, evidence)
    assert evidence.new.failures == evidence.new.turns > evidence.old.failures == 0
    notice = notice_of(record, None)
    assert "revision 2 was taken back" in notice.title and "turns failed" in notice.body
    shown = (await site.cli("rollout", NAME)).stdout
    assert all(words in shown for words in (GUARD, "(100.0%)", "worse", "1 loop: own"))
    with refused("rolled_back"):
        await steer.rollout(NAME, percent=50)
    assert "taken back" not in caplog.text.replace("revision 2 is worse", "")
    await steer.start("late", definition=NAME, revision=2)
    assert "taken back" in caplog.text
    started = await site.cli("start", "later", "--definition", NAME, "--revision", "2")
    assert (started.returncode, "assistant@2 was taken back" in started.stdout) == (0, True)


async def test_a_selectors_canary_is_warned_of_until_a_person_takes_it_back(site, steer):
    loops = await fleet_of(steer)
    await work(loops, lambda turn: Failure("agent"))  # before the canary, so they do not count
    await steer.define(saying("bad"), selector="n=1")
    await steer.start("own", definition=NAME, revision=2)
    await work(loops, on_canary)
    comparison = (await steer.rollout_status(NAME)).comparison
    assert [(it.turns, it.failures) for it in (comparison.old, comparison.new)] == [
        (20, 0),
        (20, 20),
    ]
    checks = json.loads((await site.cli("doctor", "--json")).stdout)["checks"]
    [warning] = [it for it in checks if "canary" in it["check"]]
    assert warning["result"] == "warning" and "20 of 20 turns failed" in warning["detail"]
    assert (await steer.rollout(NAME, back=True, dry_run=True)).definition.rollout.pinned == 1
    assert (await rollout_of(steer)).canary
    answer = await site.cli("rollout", NAME, "--back", check=True)
    assert "taken back" in answer.stdout and "1 loop: own" in answer.stdout
    assert [h.id async for h in steer.loops() if h.definition.revision == 2] == ["own"]


async def test_back_names_a_pinned_loop_that_rests(site, steer):
    await steer.define(saying("bad", idle=0.1), percent=10)
    await site.ask("cmd.start.own.ana", {"definition": NAME, "revision": 2})
    await until(lambda: collect(steer.loops(status="resting")))
    for dry_run in (True, False):
        rollout = (await steer.rollout(NAME, back=True, dry_run=dry_run)).definition.rollout
        assert (rollout.pinned, rollout.pinned_loops) == (1, ("own",))
    await site.ask("cmd.redefine.own.ana")
    assert (await rollout_of(steer)).pinned_loops == ()


@pytest.mark.parametrize("snapshot", [True, False])
async def test_a_new_replica_has_the_same_comparison_and_scores(
    site, snapshot, monkeypatch, caplog
):
    monkeypatch.setattr(snapshots, "_LOOK_EVERY", (0.01, 0.02))
    caplog.set_level(logging.INFO, "loopsteer")
    async with site.replica():
        steer = await site.client()
        await steer.define(ASSISTANT)
        loops = await fleet_of(steer)
        await steer.define(saying("2", guard=False), percent=50)
        await work(loops, on_canary)
        for value, turn in enumerate(await collect(steer.fleet_turns())):
            await steer.score(turn.loop, turn.turn, "helpful", value)
        await steer.score(turn.loop, turn.turn, "helpful", 0)
        before = (await steer.rollout_status(NAME)).comparison
        if snapshot:
            monkeypatch.setattr(snapshots, "EVERY", 50)
            await until(lambda: "snapshot written" in caplog.text)
            monkeypatch.setattr(Canaries, "_read", None)
    await site.serve()
    assert ("snapshot loaded" in caplog.text) == snapshot
    assert [it.scores async for it in steer.turns(turn.loop)] == [{"helpful": 0}]
    after = (await steer.rollout_status(NAME)).comparison
    assert (after.old, after.new, after.complete) == (before.old, before.new, True)
    assert before.old.turns + before.new.turns == 40
    assert after.measures[-1].difference == pytest.approx(before.measures[-1].difference)
    await steer.score(turn.loop, turn.turn, "helpful", 1000)
    await steer.score(turn.loop, turn.turn, "helpful", 0)
    again = (await steer.rollout_status(NAME)).comparison
    assert again.measures[-1].difference == pytest.approx(before.measures[-1].difference)


async def test_a_canary_on_a_dead_model_is_taken_back_although_its_runs_fall_back(steer):
    async def run(loop):
        async with loop.run() as run:
            request = await asyncio.wrap_future(run.request())
            if run.model.name == "dead":
                request = await asyncio.wrap_future(request.failed(Failure("quota", 429)))
            request.succeeded()

    await steer.define(WITH_FALLBACKS)
    loops = await fleet_of(steer)
    await steer.define(with_model(WITH_FALLBACKS, name="dead"), percent=30)
    await asyncio.gather(*map(run, loops))
    assert (await taken_back(steer)).updated_by == GUARD


@pytest.mark.parametrize("then_model", [None, "free"])
async def test_a_runaway_canary_that_each_loops_limit_stops_is_taken_back(steer, then_model):
    await steer.define(replace(shop(), name=NAME))
    await steer.spend_limit(
        "cap", dollars=2 * CENT, all=True, each_loop=True, then_model=then_model
    )
    await steer.define(replace(shop(system="Never stop."), name=NAME), percent=40)
    loops = await fleet_of(steer, 30)
    await asyncio.gather(*(spend(it, 5 if it.definition.revision == 3 else 1) for it in loops))
    evidence = (await taken_back(steer)).evidence
    assert evidence.new.failures == evidence.new.turns > evidence.old.failures == 0


async def test_a_canary_on_an_unpriced_model_is_taken_back_under_a_shared_limit(steer):
    await steer.define(replace(shop(), name=NAME))
    await steer.spend_limit("cap", dollars=100, all=True)
    await steer.define(replace(shop(model="unpriced"), name=NAME), percent=40)
    await asyncio.gather(*(spend(it, 1) for it in await fleet_of(steer, 30)))
    evidence = (await taken_back(steer)).evidence
    assert evidence.new.failures == evidence.new.turns > evidence.old.failures == 0


async def test_apply_starts_at_the_first_step_and_moves_no_other_loop(site, steer, tmp_path):
    await fleet_of(steer)
    await steer.start("own", definition=NAME, revision=1)
    (file := tmp_path / "fleet.toml").write_text(
        '[definitions.assistant]\nmodel = { provider = "acme", name = "large" }\n'
        'initial_mode = "work"\nmodes = [{ name = "work" }]\n'
        '[definitions.assistant.guard]\nsteps = [20, 50]\nwatch = { "score:helpful" = 0.05 }\n'
    )
    for _ in range(2):  # as a pipeline would
        await site.cli("apply", file, "--redefine", check=True)
        rollout = await rollout_of(steer)
        on_it = {h.id async for h in steer.loops() if h.definition.revision == 2}
        assert (rollout.percent, len(on_it), "own" in on_it) == (20, rollout.matched, False)
    shown = (await site.cli("definitions", NAME)).stdout
    assert "widens to 50%" in shown and "score:helpful to be shown within 0.05" in shown
    await steer.define(replace(ASSISTANT, guard=Guard(steps=(20,))), dry_run=True)
    assert await rollout_of(steer) == rollout
