"""Prices and spend limits reach the gateway from the core that it shares with the adapters."""

import pytest

from tests.harness.gateway import Talk, gateway_for, http_for
from tests.harness.spending import CENT, shop
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]


@pytest.fixture
async def http(steer, llm):
    await steer.define(shop(llm.url, tools=["lookup"]))
    await steer.start("a", definition="shop")
    llm.script = [["lookup"]] * 9
    async with gateway_for(steer) as server, http_for(server.url) as http:
        yield http


async def test_a_spend_limit_ends_a_run_and_a_new_prompt_goes_on_once_it_is_raised(
    steer, llm, http
):
    await steer.spend_limit("all", all=True, dollars=2 * CENT)
    agent = Talk(http)
    await agent.step(), await agent.step()
    assert [await agent.refusal(), await Talk(http).refusal(stream=True)] == ["spend_limit"] * 2
    await steer.spend_limit("all", all=True, dollars=1)
    assert (await agent.refusal(), len(llm.requests)) == ("spend_limit", 2)
    await agent.say("Go on.").step()
    first, *_ = await collect(steer.turns("a"))
    assert (first.outcome, first.cost) == ("failed", pytest.approx(2 * CENT))


async def test_a_run_goes_on_with_the_limits_cheaper_model(steer, llm, http):
    await steer.spend_limit("all", all=True, dollars=2 * CENT, then_model="cheap")
    agent = Talk(http)
    turns = [await agent.step() for _ in range(4)]
    assert [request.model for request in llm.requests] == ["dear"] * 2 + ["cheap"] * 2
    assert [(turn.turn, turn.continues) async for turn in steer.turns("a")][1] == (
        turns[2],
        turns[0],
    )
