"""What is worked out once for a group of loops is what a look at each of them gives."""

import random
from collections import Counter
from functools import partial

import pytest
from msgspec.structs import replace

from loopsteer.events.queries import GetSummary
from loopsteer.events.replies import SummaryReply
from loopsteer.services.commands.fleet import FleetCommands
from loopsteer.services.state import survey, ticks
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS, WORKER
from tests.harness.waiting import collect, in_parallel, refused, until
from tests.integration.test_failover import LOOPS, end_turns

SELECTORS = None, "team=a", "team!=a", "team in (a,b),canary", "!canary", "user notin (u1,u2)"
EFFECTS = {"model": "fast"}, {"model": "backup"}, {"mode": "review"}, {"effort": "low"}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(survey, "in_parts", lambda items: ticks.in_parts(items, 4))


async def start_fleet(site, steer, dice):
    """Workers refuse most overrides, and chats rest. Returns the loops that stay awake."""
    await steer.define(WORKER)
    await steer.define(replace(ASSISTANT, name="chat", idle=0.1))
    loops = {f"l{n}": ("assistant", "assistant", "worker", "chat")[n % 4] for n in range(48)}

    def start(name):
        labels = {"team": dice.choice("abc"), "user": f"u{name[1:]}", "canary": "yes"}
        labels = dict(dice.sample([*labels.items()], dice.randint(1, 3)))
        return site.ask(f"cmd.start.{name}.ana", {"definition": loops[name], "labels": labels})

    async def chats_rest():
        return (await steer.query(GetSummary(), SummaryReply)).resting == 12

    await in_parallel(map(start, loops))
    await until(chats_rest)
    return [name for name, definition in loops.items() if definition != "chat"]


async def settings(steer):
    handles = await collect(steer.loops(status="running"))
    return {it.id: (it.mode, it.model_alias or it.model.name, it.effort) for it in handles}


@pytest.mark.parametrize("seed", range(2))
async def test_a_dry_run_and_the_summary_count_what_each_loop_and_turn_does(site, steer, seed):
    dice, turns = random.Random(seed), []
    awake = await start_fleet(site, steer, dice)
    for step in range(10):
        for loop in dice.sample(awake, 4):
            started = await site.ask(
                f"cmd.turn_start.{loop}.bot", {"turn": f"t{step}", "lease": 600}
            )
            turns.append((loop, f"t{step}", started["handle"]))
        loop, turn, _ = turns.pop(dice.randrange(len(turns)))
        await site.ask(f"cmd.turn_end.{loop}.bot", {"turn": turn, "outcome": "done"})
        await site.ask(f"cmd.set_mode.{dice.choice(awake)}.ana", {"mode": "triage"})

        name, selector = dice.choice("xyz"), dice.choice(SELECTORS)
        terms = {"selector": selector, "all": not selector, "percent": dice.choice([None, 50])}
        terms |= dice.choice(EFFECTS) | {"force": True}
        before, dry = await settings(steer), await steer.override(name, **terms, dry_run=True)
        await steer.override(name, **terms)
        real = await until(partial(settled, steer, name))
        after = await settings(steer)
        for count in ("matched", "refused", "resting"):
            assert getattr(dry.override, count) == getattr(real.override, count)
        assert dry.refusals == real.refusals
        moved = Counter(
            (before[it][::2], after[it][::2]) for it in awake if before[it] != after[it]
        )
        shown = Counter()
        for it in (move for move in dry.moves if move.before != move.after):
            shown[(it.before.mode, it.before.effort), (it.after.mode, it.after.effort)] += it.loops
        assert shown == moved
        again = await steer.override(name, **terms, dry_run=True)
        assert again.override == real.override

    await site.serve()  # which has to read the records that the turns pin
    running = Counter((it["mode"], it["model_alias"] or it["model"]["name"]) for *_, it in turns)
    behind = sum(
        after[loop] != (it["mode"], it["model_alias"] or it["model"]["name"], it["effort"])
        for loop, _, it in turns
    )
    for _ in range(8):  # either replica may answer
        summary = await steer.query(GetSummary(), SummaryReply)
        loops, open_turns = Counter(), Counter()
        for group in summary.groups:
            loops[group.mode, group.model] += group.loops
            open_turns[group.mode, group.model] += group.turns
        assert +loops == Counter(it[:2] for it in after.values())
        assert (+open_turns, summary.behind) == (running, behind)


async def settled(steer, name):
    status = await steer.override_status(name)
    return status.override.status == "active" and status


async def test_a_rollouts_dry_run_counts_what_it_then_moves(site, steer):
    await start_fleet(site, steer, random.Random(0))
    for name in ("assistant", "chat"):
        idle = 0.1 if name == "chat" else None
        await steer.define(replace(ASSISTANT, name=name, idle=idle, system="New."), percent=0)
        for share in ({"percent": 30}, {"percent": 60, "selector": "team!=a"}, {"percent": 100}):
            dry = (await steer.rollout(name, 2, **share, dry_run=True)).definition
            await steer.rollout(name, 2, **share)
            real = (await steer.await_rollout(name)).definition
            assert dry.rollout.matched == real.rollout.matched
            assert (
                dry.rollout.resting == real.rollout.resting == bool(idle) * real.revisions[-1].loops
            )
        assert real.revisions[-1].loops == (12 if idle else 24)
    said = await site.cli("rollout", "chat", check=True)
    assert "12 resting will move on waking" in said.stdout


async def test_new_terms_are_tried_against_those_that_came_meanwhile(steer, loop, monkeypatch):
    async def overtaken(*arguments):
        monkeypatch.undo()
        found = await cases(*arguments)
        await steer.override("o", all=True, model="fast", wait=30)
        return found

    await steer.override("o", all=True, model="misspelt")
    cases = FleetCommands._cases
    monkeypatch.setattr(FleetCommands, "_cases", overtaken)
    with refused("override_lost"):  # the same terms again, which lose nothing until then
        await steer.override("o", all=True, model="misspelt")


async def test_a_resting_loop_is_listed_by_what_it_will_wake_on(site, steer):
    async def listed(**filters):
        return len(await collect(steer.loops(status="resting", **filters)))

    await start_fleet(site, steer, random.Random(0))
    assert [await listed(mode="review"), await listed(model="fast")] == [0, 0]
    assert [await listed(definition=name) for name in ("chat", "assistant")] == [12, 0]
    await steer.override("o", all=True, mode="review")
    assert await listed(mode="review") == 12
    await steer.revert("o")
    assert await listed(mode="work") == 12
    await steer.define(replace(ASSISTANT, name="chat", idle=0.1, model="fast"), redefine=True)
    assert await listed(model="fast") == 12


@pytest.mark.parametrize("seed", range(3))
async def test_a_filter_finds_every_resting_loop_that_matches_and_updates_no_other(
    site, steer, seed
):
    dice = random.Random(seed)
    await start_fleet(site, steer, dice)
    await steer.define(replace(ASSISTANT, name="chat", idle=0.1, model="fast"), percent=50)
    for name in "abc":
        whom = {"selector": dice.choice(SELECTORS), "percent": dice.choice((None, 50))}
        await steer.override(name, definition="chat", **whom, **dice.choice(EFFECTS))

    async def updated():
        records = [entry.record async for entry in steer.journal()]
        return {it.subject for it in records if it.kind == "loop" and it.version > 1}

    listed = {}
    for model in "fast", "backup", "balanced":
        listed |= {it.id: model async for it in steer.loops(status="resting", model=model)}
        assert await updated() <= listed.keys()
    assert listed == {it.id: it.model_alias async for it in steer.loops(status="resting")}


async def test_a_share_of_the_revision_that_resting_loops_wake_on_is_filtered_rightly(site, steer):
    await start_fleet(site, steer, random.Random(0))
    await steer.define(replace(ASSISTANT, name="chat", idle=0.1, system="New."), redefine=True)
    select = {"definition": "chat", "revisions": [2], "percent": 50}
    assert (await site.ask("cmd.override.o.ana", {"select": select, "set": {"model": "fast"}}))[
        "ok"
    ]
    found = [await collect(steer.loops(status="resting", model=it)) for it in ("balanced", "fast")]
    assert all(found) and sum(map(len, found)) == 12


async def test_an_incident_counts_the_resting_loops_that_it_diverts(site, steer):
    await start_fleet(site, steer, random.Random(0))
    await steer.define(replace(WITH_FALLBACKS, name="chat", idle=0.1), redefine=True)
    assert len(await collect(steer.loops(status="resting"))) == 12  # which moves them
    for name in LOOPS:
        await steer.start(f"new-{name}", definition="chat")
    await end_turns(site, [f"new-{name}" for name in LOOPS])
    [incident] = await until(lambda: collect(steer.incidents()))
    assert [*incident.moved.values()] == [12 + len(LOOPS)]
