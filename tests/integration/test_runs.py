"""Handover and fallback, for a hand-written loop. The adapters' suite covers the frameworks."""

import asyncio

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeModel, Failure, ToolLimitExceeded, TurnInterrupted
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, refused, until

DOWN, BROKE = Failure("server", 503), Failure("quota", 400)


@pytest.fixture
async def loop(steer):
    await steer.define(WITH_FALLBACKS)
    return await steer.start("a", definition="assistant")


async def ask(run):
    return await asyncio.wrap_future(run.request())


async def fail(request, failure=BROKE):
    return await asyncio.wrap_future(request.failed(failure))


async def tool():
    return "ok"


async def story(steer):
    turns = await collect(steer.turns("a"))
    assert [turn.continues for turn in turns] == [None, *(turn.turn for turn in turns[:-1])]
    return [(turn.version, turn.fallback, turn.outcome) for turn in turns]


async def test_a_handover_cancels_a_silent_request_and_the_run_goes_on(steer, loop):
    async with loop.run() as run:
        request, cancelled = await ask(run), asyncio.Event()
        request.on_handover(cancelled.set)
        waiting = asyncio.create_task(loop.change(ChangeModel("fast"), handover=True, wait=30))
        await cancelled.wait()
        request.abandoned()
        assert (await ask(run)).turn.handle.model_alias == run.handle.model_alias == "fast"
        await waiting
    assert await story(steer) == [(1, None, "interrupted"), (2, None, "done")]


async def test_a_request_that_is_answering_keeps_its_turn_open(steer, loop):
    async with loop.run() as run:
        streaming = await ask(run)
        streaming.on_handover(pytest.fail)
        streaming.answering()
        await loop.set_mode("review", handover=True)
        await until(lambda: run.feed.folded.version == 2)
        assert (await ask(run)).turn.tools == ("lookup",)
        assert len(await collect(steer.turns("a", open=True))) == 2
        streaming.turn.record(usage={"tokens": 3})
        streaming.succeeded()
        await loop.set_mode("review", wait=30)
    assert (await anext(steer.turns("a"))).usage == {"tokens": 3}


async def test_tool_limits_go_on_counting(loop):
    async with loop.run() as run:
        for _ in range(20):
            await run.budget.run("lookup", tool)
        await loop.set_mode("review", handover=True)  # which allows 20 calls
        await until(lambda: run.feed.folded.version == 2)
        await ask(run)
        assert not run.budget.allows("refund")
        with pytest.raises(ToolLimitExceeded):
            await run.budget.run("lookup", tool)


async def test_only_a_handover_moves_a_run_and_never_a_single_turn(site, steer, loop):
    await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    async with loop.run() as run, loop.turn() as turn:
        await loop.set_mode("review")
        await until(lambda: run.feed.folded.version == 2)
        assert (await ask(run)).turn.mode == "work"
        assert not (await site.ask("cmd.turn_renew.a.bot", {"turn": "t"}))["handover"]
        assert (await loop.set_mode("review", handover=True)).changed
        await until(lambda: run.feed.folded.version == 3)
        assert ((await ask(run)).turn.mode, turn.mode) == ("review", "work")
        assert (await site.ask("cmd.turn_renew.a.bot", {"turn": "t"}))["handover"]


async def test_an_override_hands_over_and_leaves_alone_a_run_that_is_there(steer, loop):
    async with loop.run() as stays, loop.run() as moves:
        await fail(await ask(stays))
        there = stays.turn
        await steer.override("inc", all=True, when_model="balanced", model="backup", handover=True)
        await until(lambda: moves.feed.folded.version == 2)
        assert (await ask(stays)).turn is there
        assert (await ask(moves)).turn.model == there.model


async def test_on_a_stopping_loop_the_run_just_ends(steer, loop):
    with pytest.raises(TurnInterrupted):
        async with loop.run() as run:
            await loop.set_mode("review", handover=True)
            await loop.stop()
            await until(lambda: run.feed.folded.version == 3)
            await ask(run)
    assert await story(steer) == [(1, None, "interrupted")]


async def test_a_run_falls_back_after_one_retry_until_nowhere_is_left(steer, loop):
    with pytest.raises(ConnectionError):
        async with loop.run() as run:
            request, tried = await ask(run), []
            while request:
                tried.append((request.turn.handle.model_alias, request.turn.effort))
                request = await fail(request, DOWN)
            raise ConnectionError
    assert tried == [
        *[("balanced", "medium")] * 2,
        *[("backup", "low")] * 2,
        *[("fast", "medium")] * 2,
    ]
    assert await story(steer) == [
        (1, None, "failed"),
        (1, "backup", "failed"),
        (1, "fast", "failed"),
    ]
    assert [(t.model, t.failure) for t in await collect(steer.turns("a"))] == [
        (WITH_FALLBACKS.models[alias].name, DOWN) for alias in ("balanced", "backup", "fast")
    ]


@pytest.mark.parametrize(
    "kind", ["auth", "not_found", "request", "context_length", "content_policy", "agent"]
)
async def test_what_is_not_the_providers_fault_is_never_sent_elsewhere(loop, kind):
    async with loop.run() as run:
        assert await fail(await ask(run), Failure(kind)) is None


async def test_past_the_first_token_a_failure_is_raised(loop):
    async with loop.run() as run:
        request = await ask(run)
        request.answering()
        assert await fail(request) is None


async def test_requests_that_fail_together_share_one_new_turn(steer, loop):
    async with loop.run() as run:
        requests = [await ask(run) for _ in range(5)]
        assert {r.turn for r in await asyncio.gather(*map(fail, requests))} == {run.turn}
    assert await story(steer) == [(1, None, "failed"), (1, "backup", "done")]


async def test_a_run_takes_the_loops_present_model_if_that_has_moved(steer, loop):
    async with loop.run() as run:
        request = await ask(run)
        await loop.change(ChangeModel("fast"))
        assert (await fail(request)).turn.handle.model_alias == "fast"
    assert await story(steer) == [(1, None, "failed"), (2, None, "done")]


async def test_a_run_never_goes_where_a_person_has_moved_its_loop_off(site, steer, loop):
    await steer.override("no", all=True, when_model="backup", model="balanced", wait=30)
    async with loop.run() as run:
        assert (await fail(await ask(run))).turn.fallback == "fast"
    reply = await site.ask("cmd.turn_start.a.bot", {"turn": "t", "fallback": "backup"})
    assert (reply["error"]["kind"], reply["error"]["allowed"]) == ("invalid_model", ["fast"])


async def test_a_run_falls_back_while_loopsteer_is_down(site):
    steer = await site.client(max_stale=0.1)
    async with site.replica():
        await steer.define(WITH_FALLBACKS)
        loop = await steer.start("a", definition="assistant")
        run = await (block := loop.run()).__aenter__()
    request = await fail(await ask(run))
    assert (request.turn.fallback, request.turn.stale) == ("backup", True)
    await block.__aexit__(None, None, None)
    await site.serve()
    await until(lambda: not steer._turns.outbox._sending)
    assert await story(steer) == [(1, None, "failed"), (1, "backup", "done")]


@pytest.mark.parametrize(
    "fallbacks",
    [{"nope": ["backup"]}, {"balanced": ["nope"]}, {"balanced": ["balanced"]}, {"balanced": []}],
)
async def test_fallbacks_must_be_other_declared_models(steer, fallbacks):
    with refused("invalid_fallback"):
        await steer.define(replace(WITH_FALLBACKS, fallbacks=fallbacks))
