"""The fleet's log, turns and usage, for the definitions that one team owns."""

from msgspec.structs import replace

from loopsteer.events.definition import Failover
from tests.harness.teams import company, named
from tests.harness.waiting import collect, refused, until
from tests.integration.test_failover import end_turns


async def test_a_team_is_asked_about_by_what_it_owns(site):
    await site.serve()
    bo = await company(site)
    await bo.define(replace(named("billing"), failover=Failover(after=1, hold=600)), percent=100)
    await bo.await_rollout("billing")
    await bo.override("all", all=True, effort="low", wait=30)
    await bo.override("theirs", definition="legacy", mode="review", wait=30)
    await end_turns(site, ["support-chat-dev"], kind=None, actor="bo")
    await end_turns(site, ["billing-prod", "billing-dev"] * 2, actor="bo")
    [incident] = await until(lambda: collect(bo.incidents()))

    lines = {(it.name, it.loops) async for it in bo.log(team="billing")}
    own = {(name, 0) for name in ("billing", "billing-prod", "billing-dev", *incident.failovers)}
    assert lines == own | {("billing", 2), ("all", 2)}
    assert [it.loop async for it in bo.fleet_turns(team="support")] == ["support-chat-dev"]
    assert [it.turns async for it in bo.usage(team="billing")] == [4]
    assert await collect(bo.log(team="platform")) == []
    assert {it.name: it.owns async for it in bo.teams()}["support"] == ("support-chat",)
    assert "billing-" not in (await site.cli("turns", "--team", "support")).stdout
    with refused("unknown_team"):
        await collect(bo.log(team="biling"))
