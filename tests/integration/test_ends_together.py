"""A client sends the ends that wait together in one request."""

import asyncio
import gc
import json

import pytest

from loopsteer.client import Failure
from loopsteer.client.turns.run import Run
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, until

LOOPS = [f"l{number}" for number in range(6)]


@pytest.fixture
async def loops(steer):
    return [await steer.start(name, definition="assistant") for name in LOOPS]


async def outcomes(steer):
    return [turn.outcome for name in LOOPS for turn in await collect(steer.turns(name))]


def other(loop, **fields):
    return {"loop": loop, "end": {"turn": "t", "outcome": "done"} | fields}


async def end_at_once(loops, **recorded):
    all_began = asyncio.Barrier(len(loops))

    async def work(loop):
        async with loop.turn() as turn:
            turn.record(**recorded)
            await all_began.wait()

    await asyncio.gather(*map(work, loops))


async def test_ends_share_a_request_and_starts_keep_the_subjects_that_roles_check(
    site, steer, loops
):
    sent = await site.nats.subscribe(f"{site.prefix}.cmd.>")
    await site.flush()
    await end_at_once(loops, served_model="m")
    await until(lambda: not steer._turns.outbox._sending)
    await site.flush()
    messages = [await sent.next_msg() for _ in range(sent.pending_msgs)]
    starts = {it.subject.split(".")[3] for it in messages if ".turn_start." in it.subject}
    ends = [json.loads(it.data) for it in messages if ".turn_end." in it.subject]
    assert starts == {*LOOPS}
    assert len(ends[0]["others"]) == 5
    assert await outcomes(steer) == ["done"] * 6


async def test_ends_that_are_too_large_for_one_request_go_one_by_one(steer, loops):
    await end_at_once(loops, usage={"note": "x" * 50_000})
    await until(lambda: not steer._turns.outbox._sending)
    assert await outcomes(steer) == ["done"] * 6
    assert not steer.unrecorded


async def test_all_are_recorded_or_none_and_a_resend_records_nothing(site, steer, loops):
    for name in LOOPS:
        actor = "eve" if name == "l5" else "bot"
        assert (await site.ask(f"cmd.turn_start.{name}.{actor}", {"turn": "t"}))["ok"]

    async def end(*others):
        body = {"turn": "t", "outcome": "failed", "command_id": "once", "others": others}
        return await site.ask("cmd.turn_end.l0.bot", body)

    for kind, wrong in (
        ("forbidden", other("l5")),
        ("unknown_turn", other("l2", turn="nobody's")),
        ("unknown_loop", other("l9")),
        ("bad_request", other("l2.x")),
        ("bad_request", other("l2", outcome="withdrawn")),
        ("bad_request", other("l2", dry_run=True)),
        ("bad_request", other("l2", others=[])),
    ):
        assert (await end(other("l1"), wrong))["error"]["kind"] == kind
    assert await outcomes(steer) == [None] * 6
    for _ in range(2):
        assert (await end(other("l1"), other("l2"), other("l2")))["changed"]
    assert await outcomes(steer) == ["failed", "done", "done", None, None, None]
    records = [entry.record.action for entry in await collect(steer.journal(turns=True))]
    assert records.count("ended") == 3


async def test_a_finished_run_is_freed_without_the_cycle_collector(steer):
    await steer.define(WITH_FALLBACKS)
    loop = await steer.start("a", definition="assistant")

    def runs():
        return sum(type(each) is Run for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = runs()
        for _ in range(5):
            async with loop.run() as run:
                request = await asyncio.wrap_future(run.request())
                request = await asyncio.wrap_future(request.failed(Failure("quota", 429)))
                request.succeeded()
        del run, request
        await until(lambda: runs() <= before)  # a report holds the last requests for a second
    finally:
        gc.enable()
