"""Scores, from any process at any time, and wherever they show."""

import asyncio
import json
import math

from loopsteer.client import ChangeEffort, ChangeModel
from loopsteer.client.turns.outbox import Outbox
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused


async def one_turn(loop):
    async with loop.turn() as turn:
        return turn.id


async def scores_of(steer, loop="a"):
    return [turn.scores async for turn in steer.turns(loop)]


async def test_anyone_scores_a_turn_at_any_time_and_the_same_name_replaces(site, steer, loop):
    async with loop.turn() as turn:
        assert (await steer.score("a", turn.id, "helpful", 0)).changed
    other = await one_turn(loop)
    await loop.stop()
    judge = await site.client(actor="judge")
    await judge.score("a", turn.id, "helpful", True)
    assert not (await judge.score("a", turn.id, "helpful", 1)).changed
    await judge.score("a", other, "helpful", 9, dry_run=True)
    await site.cli("score", "a", other, "helpful=0.5", "tone.v2=-2", check=True)
    given = [{"helpful": 1}, {"helpful": 0.5, "tone.v2": -2}]
    assert await scores_of(steer) == given
    assert [turn.scores async for turn in steer.fleet_turns()] == given[::-1]
    [row] = await collect(steer.usage(by="label:env"))
    assert (row.turns, row.scores) == (2, {"helpful": 0.75, "tone.v2": -2})
    listed, used = await asyncio.gather(site.cli("turns", "a"), site.cli("usage"))
    assert "helpful=0.5 tone.v2=-2" in listed.stdout and "helpful=0.75" in used.stdout


async def test_a_late_resend_does_not_undo_a_newer_score(site, steer, loop):
    first = {"turn": await one_turn(loop), "scores": {"helpful": 1}, "command_id": "first"}
    await site.ask("cmd.score.a.bo", first)
    await steer.score("a", first["turn"], "helpful", 0)
    assert (await site.ask("cmd.score.a.bo", first))["changed"]
    assert await scores_of(steer) == [{"helpful": 0}]


async def test_a_score_belongs_to_the_run_through_its_handovers(steer, loop):
    async with loop.run() as run:
        ids = [run.id]
        await steer.score("a", run.id, "early", 1)
        for model in ("fast", "backup"):
            await loop.change(ChangeModel(model), ChangeEffort("low"), handover=True)
            (await asyncio.wrap_future(run.request())).succeeded()
            ids.append(run.id)
    assert len({*ids}) == 3
    for value, turn in enumerate(reversed(ids)):
        await steer.score("a", turn, "helpful", value)
    assert await scores_of(steer) == [{"early": 1, "helpful": 2}] * 3
    scored = {row.group["model"]: row.scores async for row in steer.usage(by="model") if row.scores}
    assert scored == {loop.current.model.name: {"early": 1, "helpful": 2}}


async def test_a_turn_from_an_outage_can_be_scored_before_it_is_recorded(site, monkeypatch):
    async def after_a_backoff(*arguments, deliver=Outbox._deliver):
        await asyncio.sleep(0.3)
        await deliver(*arguments)

    async with site.replica():
        steer = await site.client()
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
    monkeypatch.setattr(Outbox, "_deliver", after_a_backoff)
    async with loop.turn() as turn:
        await site.serve()
        assert turn.stale and (await steer.score("a", turn.id, "helpful", 1)).changed
    assert await scores_of(steer) == [{"helpful": 1}]


async def test_a_bad_score_is_refused_with_the_cause(site, steer, loop):
    turn = await one_turn(loop)
    for name, value in (("", 1), ("a b", 1), ("x" * 65, 1), ("a", "good"), ("a", math.nan)):
        with refused("bad_request", field="scores"):
            await steer.score("a", turn, name, value)
    with refused("unknown_turn"):
        await steer.score("a", "nope", "helpful", 1)
    with refused("unknown_loop"):
        await steer.score("b", turn, "helpful", 1)
    for words in (["helpful"], ["helpful=0,5"], ["a=1", "a=2"]):
        assert (await site.cli("score", "a", turn, *words)).returncode == 2
    assert await scores_of(steer) == [{}]


async def test_scores_are_proved_exported_and_restored(site, new_site, steer, loop, tmp_path):
    await steer.score("a", await one_turn(loop), "helpful", 0.25)
    commands = {"c": ["checkpoint"], "j": ["export"], "t": ["export", "--turns"]}
    for name, command in commands.items():
        (tmp_path / name).write_text((await site.cli(*command, check=True)).stdout)
    assert "0.25" in (await site.cli("export", "--turns", "--format", "csv")).stdout
    files = tmp_path / "j", "--turns", tmp_path / "t"
    await (copy := await new_site()).cli("restore", *files, check=True)
    await copy.serve()
    assert await scores_of(await copy.client()) == [{"helpful": 0.25}]
    *others, last = (tmp_path / "t").read_text().splitlines()
    assert json.loads(last)["data"]["scores"] == {"helpful": 0.25}
    (tmp_path / "t").write_text("\n".join([*others, last.replace(":0.25", ":1.0"), ""]))
    edited = await site.cli("verify", *files, "--checkpoint", tmp_path / "c")
    assert "edited" in edited.stdout + edited.stderr
