"""The Agents SDK cannot call Anthropic's API, so its runs pass such a fallback over."""

import agents

from loopsteer.client import Definition, Model
from loopsteer.client.adapters.openai_agents import steered
from loopsteer.events.definition import Failover
from tests.harness.waiting import until
from tests.integration.test_failover import LOOPS, end_turns

pytest_plugins = ["tests.harness.steering"]


async def test_a_run_whose_fleet_failed_over_to_claude_takes_the_next_fallback(site, steer, llm):
    providers = {"first": "openai", "claude": "anthropic", "last": "openai"}
    models = {n: Model(provider=p, name=n, base_url=f"{llm.url}/{n}") for n, p in providers.items()}
    fallbacks, failover = {"first": ("claude", "last")}, Failover(hold=600)
    await steer.define(
        Definition(name="d", model="first", models=models, fallbacks=fallbacks, failover=failover)
    )
    loop, *_ = [await steer.start(name, definition="d") for name in LOOPS]
    await end_turns(site)
    await until(lambda: loop.model_alias == "claude")
    async with steered(loop):
        await agents.Runner.run(agents.Agent(name="a"), "go")
    assert [request.model for request in llm.requests] == ["last"]
