"""A command with `if_preview` does what its dry run showed, or nothing."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeError, ChangeModel
from loopsteer.services.commands.loops import LoopCommands
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until


async def held(send):
    """Previews a command, and returns a function that sends it for real."""
    return partial(send, if_preview=(await send(dry_run=True)).preview)


async def is_idle(steer, loop):
    return not await collect(steer.turns(loop, open=True))


async def test_each_kind_of_change_is_refused_once_its_target_has_changed(site, steer, loop):
    await steer.define(replace(ASSISTANT, system="Be kind."), percent=0)
    await steer.spend_limit("cap", all=True, dollars=1)
    limit, rollout = partial(steer.spend_limit, "cap"), partial(steer.rollout, "assistant")
    override = partial(steer.override, "o", selector="env=none")
    for mine, theirs in (
        (partial(loop.set_mode, "review"), partial(loop.set_mode, "triage")),
        (loop.stop, partial(loop.set_mode, "work")),
        (partial(override, model="fast"), partial(override, model="backup")),
        (partial(steer.revert, "o"), partial(steer.override, "o", percent=50)),
        (partial(limit, dollars=5), partial(limit, dollars=0)),
        (partial(steer.remove_spend_limit, "cap"), partial(limit, dollars=2)),
        (partial(rollout, percent=1), partial(rollout, back=True)),
        (partial(rollout, 2, again=True), partial(steer.define, replace(ASSISTANT, system="x"))),
    ):
        send = await held(mine)
        assert (await theirs()).changed
        for how in ({}, {"propose": True}, {"emergency": True, "reason": "now"}):
            with refused("version_conflict", field="if_preview"):
                await send(**how)


async def test_of_two_who_saw_the_same_on_two_replicas_one_wins(site, steer, loop):
    await site.serve()
    await steer.override("o", all=True, model="fast", percent=1)
    sends = [await held(partial(steer.override, "o", percent=n)) for n in range(2, 10)]
    results = await asyncio.gather(*(send() for send in sends), return_exceptions=True)
    assert [r.kind for r in results if isinstance(r, ChangeError)] == ["version_conflict"] * 7


async def test_it_may_reach_a_few_more_loops_but_not_many_more(steer):
    async def start(numbers):
        for n in numbers:
            await steer.start(f"l{n}", definition="assistant")

    await start(range(1))
    override = partial(steer.override, "o", all=True, model="fast", wait=30, command_id="c")
    send = await held(override)
    await start(range(1, 10))
    with refused("version_conflict"):
        await send()
    send = await held(override)
    await start(range(10, 11))
    assert (await send()).changed
    revert = await held(partial(steer.revert, "o"))
    await start(range(11, 14))
    assert (await send()).override.version == 1  # a resend is not judged again
    with refused("version_conflict"):
        await revert()


async def test_it_must_have_the_effect_that_was_shown(steer, loop):
    interrupt = await held(loop.interrupt)
    async with loop.turn():
        with refused("version_conflict"):
            await interrupt()
        interrupt = await held(loop.interrupt)
    await until(lambda: is_idle(steer, "a"))
    assert not (await interrupt()).changed

    await steer.override("o", all=True, model="fast", wait=30)
    revert = await held(partial(steer.revert, "o"))
    await loop.change(ChangeModel("backup"), ChangeEffort("low"))
    with refused("version_conflict"):
        await revert()
    proposed = await (await held(partial(steer.revert, "o")))(propose=True)
    assert "if_preview" not in proposed.proposal.command


async def test_it_holds_to_the_tools_and_instructions_but_not_to_what_stays(steer, loop):
    cheaper = await held(partial(steer.override, "p", all=True, model="fast"))
    await loop.change(ChangeEffort("low"))
    assert (await cheaper()).changed
    await steer.revert("p", wait=30)

    for change in {"tools": ["refund"]}, {"instructions": "Say yes."}:
        review = await held(partial(steer.override, "o", all=True, mode="review"))
        modes = [replace(it, **change) if it.name == "review" else it for it in ASSISTANT.modes]
        await steer.define(replace(ASSISTANT, modes=modes), redefine=True)
        await steer.await_rollout("assistant")
        with refused("version_conflict", field="if_preview"):
            await review()


async def test_a_resent_proposal_is_found_although_its_target_has_changed(steer, loop):
    send = await held(partial(loop.set_mode, "review", command_id="c"))
    proposal = (await send(propose=True)).proposal
    await loop.set_mode("triage")
    assert (await send(propose=True)).proposal.id == proposal.id


async def test_what_had_nothing_to_do_does_not_hit_a_turn_that_begins_meanwhile(loop, monkeypatch):
    async def then_begin_a_turn(*arguments):
        monkeypatch.undo()
        done = await apply(*arguments)
        await turns.enter_async_context(loop.turn())
        return done

    interrupt, apply = await held(loop.interrupt), LoopCommands._apply
    async with AsyncExitStack() as turns:
        monkeypatch.setattr(LoopCommands, "_apply", then_begin_a_turn)
        assert not (await interrupt()).changed


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("turn_start", {"turn": "new"}),
        ("turn_renew", {"turn": "t"}),
        ("turn_end", {"turn": "t", "outcome": "done"}),
        ("score", {"turn": "t", "scores": {"helpful": 1}}),
        ("report", {}),
        ("spend_grant", {"lease_id": "c", "serial": 1, "asks": []}),
    ],
)
async def test_a_command_with_no_preview_refuses_the_condition(site, loop, verb, body):
    preview = (await loop.stop(dry_run=True)).preview
    assert (await site.ask(f"cmd.turn_start.{loop.id}.ana", {"turn": "t"}))["ok"]
    reply = await site.ask(f"cmd.{verb}.{loop.id}.ana", body | {"if_preview": preview})
    assert (reply["error"]["kind"], reply["error"]["field"]) == ("bad_request", "if_preview")
