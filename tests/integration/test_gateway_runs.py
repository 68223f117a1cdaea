"""Which run a request to the gateway belongs to, and when that run ends."""

import asyncio
import json
from functools import partial

import openai
import pytest

from loopsteer.client import ChangeModel, NotAdopted
from loopsteer.client.gateway import relay
from loopsteer.events.turn import Failure
from tests.harness.gateway import PATHS, TOKEN, Talk, gateway_for, http_for
from tests.harness.llm import Refusal
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

on_each_api = pytest.mark.parametrize("api", PATHS)


@pytest.fixture
async def server(steer):
    async with gateway_for(steer) as server:
        yield server


@pytest.fixture
async def talk(server):
    async with http_for(server.url) as http:
        yield partial(Talk, http)


async def outcomes(steer, *wanted):
    async def are_as_wanted():
        return [turn.outcome async for turn in steer.turns("a")] == [*wanted]

    await until(are_as_wanted)


def models(llm):
    return [request.model for request in llm.requests]


def with_one_id(answer):
    """As some local servers do."""
    for call in answer["choices"][0]["message"].get("tool_calls", ()):
        call["id"] = "call_0"


@on_each_api
async def test_a_run_keeps_its_setting_until_an_answer_calls_no_tool(steer, start, llm, talk, api):
    loop, agent, llm.script = await start(api), talk(api), [["lookup"] * 2, ["lookup"]]
    first = await agent.step()
    with pytest.raises(NotAdopted):
        await loop.change(ChangeModel("second"), wait=0.1)
    assert [await agent.step(), await agent.step()] == [first] * 2
    await outcomes(steer, "done")
    assert await agent.say("and now?").step() != first  # with the old results in its history
    assert models(llm) == ["one"] * 3 + ["two"]


async def test_runs_of_one_loop_and_of_two_are_told_apart_where_ids_repeat(steer, start, llm, talk):
    loop = await start()
    await steer.start("b", definition="d")
    llm.edit, llm.script = with_one_id, [["lookup"]] * 6
    agents = talk(prompt="one"), talk(prompt="two"), talk(prompt="one", loop="b")
    turns = [await agent.step() for agent in agents]
    await loop.change(ChangeModel("second"))
    assert len({*turns}) == 3
    for _ in range(2):
        assert [await agent.step() for agent in agents] == turns


async def test_results_under_a_stored_response_find_their_run(start, llm, talk):
    await start("openai-responses")
    agent, llm.script = talk("openai-responses"), [["lookup"]]
    first = await agent.send()
    result = {"type": "function_call_output", "call_id": first.json()["output"][1]["call_id"]}
    second = await agent.send(
        input=[result | {"output": "ok"}], previous_response_id=first.json()["id"]
    )
    assert second.headers["Loopsteer-Turn"] == first.headers["Loopsteer-Turn"]


async def test_an_sdks_retry_belongs_to_the_run_and_a_new_call_does_not(
    steer, start, llm, server, monkeypatch
):
    monkeypatch.setattr(relay, "RETRY_WITHIN", 600)
    loop, retried = await start(), {"x-stainless-retry-count": "1"}
    llm.trouble = lambda _: Refusal(402, {"message": "Pay first"})
    url, go = f"{server.url}/loops/a/v1", [{"role": "user", "content": "go"}]
    async with openai.AsyncOpenAI(base_url=url, api_key=TOKEN) as client:
        ask = partial(client.chat.completions.create, model="own", messages=go)
        with pytest.raises(openai.APIStatusError):
            await ask()
        llm.trouble = lambda _: None
        await loop.change(ChangeModel("second"))
        await ask()
        await ask(extra_headers=retried)
    assert models(llm) == ["one", "two", "one"]
    await outcomes(steer, "done", "done")


async def test_the_same_body_after_a_failure_is_a_retry_and_with_none_the_turn_fails(
    steer, start, llm, talk, monkeypatch
):
    await start()
    llm.trouble = lambda _: Refusal(402, {"message": "Pay first"})
    replies = []
    for seconds in 600, 0.1:
        monkeypatch.setattr(relay, "RETRY_WITHIN", seconds)
        replies.append(await talk().send())
    assert [(r.status_code, r.json()["error"]["message"]) for r in replies] == [
        (402, "Pay first")
    ] * 2
    await outcomes(steer, "failed")
    assert (await anext(steer.turns("a"))).failure == Failure("quota", 402)


async def test_results_that_are_sent_twice_stay_in_their_run(start, llm, talk):
    await start()
    agent, llm.script = talk(), [["lookup"]] * 3
    turn = await agent.step()
    assert (await agent.send()).headers["Loopsteer-Turn"] == await agent.step() == turn


@on_each_api
async def test_results_for_an_interrupted_run_are_refused_until_a_person_goes_on(
    steer, start, llm, talk, api
):
    loop, agent, llm.script = await start(api), talk(api), [["lookup"]]
    await agent.step()
    await loop.change(ChangeModel("second"), interrupt=True, wait=30)
    assert [await agent.refusal(), await agent.refusal(stream=True)] == ["turn_interrupted"] * 2
    await agent.say("Go on.").step()
    assert models(llm) == ["one", "two"]
    await outcomes(steer, "interrupted", "done")


async def test_an_agents_own_words_beside_its_results_do_not_get_past_a_refusal(start, llm, talk):
    loop, agent, llm.script = await start(), talk(), [["lookup"]]
    await agent.step()
    await loop.interrupt(wait=30)
    agent.say("Remember your list.")
    assert [await agent.refusal(), await agent.refusal()] == ["turn_interrupted"] * 2


async def test_results_for_a_run_at_its_limit_reach_no_model(steer, start, llm, talk):
    await start(iterations=1)
    agent, llm.script = talk(), [["lookup"]] * 9
    await agent.step()
    assert [await agent.refusal() for _ in range(3)] == ["tool_limit_exceeded"] * 3
    assert len(llm.requests) == 2
    await outcomes(steer, "failed")


@on_each_api
@pytest.mark.parametrize("limit", [{"iterations": 3}, {"calls": 6}], ids=str)
async def test_after_a_restart_the_limits_are_counted_from_the_history(
    steer, start, llm, talk, api, limit
):
    loop, agent = await start(api, **limit), talk(api)
    llm.script = [["lookup"], [], *[["lookup"] * 2] * 9]
    await agent.step(), await agent.step()  # an earlier run, which does not count
    await agent.say("Again.").step(), await agent.step()
    await loop.change(ChangeModel("second"))
    async with gateway_for(steer) as other, http_for(other.url) as http:
        agent, agent.history = Talk(http, api), agent.history
        await agent.step()
        assert await agent.refusal() == "tool_limit_exceeded"
    assert models(llm) == ["one"] * 4 + ["two"] * 2


async def test_a_named_run_outlasts_its_answers_and_ends_when_it_is_idle(steer, start, llm):
    loop = await start()
    async with gateway_for(steer) as server, http_for(server.url) as http:
        turns = await asyncio.gather(*(Talk(http, run="job 7").step() for _ in range(3)))
        await loop.change(ChangeModel("second"))
        server._gateway.runs._idle = 0.1
        assert {*turns} == {await Talk(http, run="job 7").step()}
        await outcomes(steer, "done")
        server._gateway.runs._idle = 600
        assert await Talk(http, run="job 7").step() not in turns
        await loop.interrupt(wait=30)
        assert await Talk(http, prompt="Go on.", run="job 7").refusal() == "turn_interrupted"
        assert models(llm) == ["one"] * 4 + ["two"]


async def test_a_run_whose_agent_never_comes_back_ends_and_is_forgotten(steer, start, llm):
    await start()
    llm.script = [["lookup"]]
    async with gateway_for(steer, idle=0.1) as server, http_for(server.url) as http:
        await Talk(http).step()
        await outcomes(steer, "done")
        runs = server._gateway.runs
        await until(lambda: not (runs._known or runs._keys_of or runs._holding))


@on_each_api
async def test_an_interrupt_ends_a_stream_with_an_error_of_its_api(steer, start, llm, server, api):
    loop, llm.trouble = await start(api), lambda _: "stalls"
    async with http_for(server.url) as http:
        body = Talk(http, api).body(stream=True)
        async with http.stream("POST", f"/loops/a{PATHS[api]}", json=body) as reply:
            lines = reply.aiter_lines()
            assert await anext(lines)  # while the provider's stream is still open
            await loop.interrupt()
            last = json.loads([line async for line in lines if line][-1].removeprefix("data: "))
    assert "was interrupted" in last.get("response", last)["error"]["message"]
    await until(lambda: llm.dropped)
    await outcomes(steer, "interrupted")


async def test_claude_codes_unstreamed_retry_does_not_get_past_an_interrupt(start, llm, server):
    loop, llm.trouble = await start("anthropic"), lambda _: "stalls"
    async with http_for(server.url) as http:
        agent = Talk(http, "anthropic")
        agent.headers["x-claude-code-session-id"] = "one"
        asking = {"json": agent.body(stream=True), "headers": agent.headers}
        async with http.stream("POST", PATHS["anthropic"], **asking) as reply:
            await loop.interrupt()
            await reply.aread()
        llm.trouble = lambda _: None
        assert await agent.refusal() == "turn_interrupted"
        await agent.say("Go on.").step()


async def test_an_agent_that_hangs_up_stops_the_providers_stream(steer, start, llm, server):
    await start()
    llm.trouble = lambda _: "stalls"
    async with http_for(server.url) as http:
        body = Talk(http).body(stream=True)
        async with http.stream("POST", "/loops/a/v1/chat/completions", json=body):
            pass
    await until(lambda: llm.dropped)
    await outcomes(steer, "failed")


async def test_in_an_outage_a_new_gateway_goes_on_from_its_cache(site, llm, tmp_path):
    model = {"provider": "openai", "name": "one", "base_url": llm.url}
    async with site.replica(), site.connect(cache=tmp_path) as steer:
        await steer.define({"name": "d", "model": model})
        await steer.start("a", definition="d")
    async with (
        site.connect(cache=tmp_path, no_service_timeout=0.2) as steer,
        gateway_for(steer) as server,
        http_for(server.url) as http,
    ):
        turn = await Talk(http).step()
        assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [
            200,
            503,
        ]
        unknown = await Talk(http, loop="b").send()
        assert (unknown.status_code, unknown.headers["x-should-retry"]) == (503, "true")
        await site.serve()
        await until(lambda: steer.reachable)
        await outcomes(steer, "done")
        assert [(t.turn, t.stale) for t in await collect(steer.turns("a"))] == [(turn, True)]
