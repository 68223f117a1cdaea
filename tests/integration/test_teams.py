"""Ownership, and the ways round it that must not work."""

import asyncio

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeError
from loopsteer.events.subjects import identity_for
from loopsteer.events.team import AUTH
from tests.harness.samples import GATEWAY
from tests.harness.teams import PROD, TEAMS, company, modes, named
from tests.harness.waiting import collect, refused, until


@pytest.fixture
async def bo(site):
    await site.serve()
    return await company(site)


@pytest.fixture
async def ana(site, bo):
    return await site.client(actor="ana")


async def test_the_first_teams_make_their_author_an_admin_and_one_always_stays(site, steer):
    with refused("invalid_teams"):
        await steer.set_teams(TEAMS)
    await steer.set_teams({"first": {"members": ["ana"], "admin": True}})
    for change in None, {"members": ["ana"]}, {"admin": True}:
        with refused("invalid_teams"):
            await steer.set_teams({"first": change})
    assert not (await steer.set_teams({"first": {"members": ["ana"], "admin": True}})).changed
    await steer.set_teams(TEAMS | {"first": None})
    assert [team.name async for team in steer.teams()] == ["billing", "platform", "support"]
    who = await steer.whoami()
    assert (who.teams, who.admin) == (("support",), False)


async def test_two_admins_cannot_remove_each_other_at_once(site, bo):
    await site.serve()
    await bo.set_teams({"other": {"members": ["di"], "admin": True}})
    di = await site.client(actor="di")
    both = bo.set_teams({"other": None}), di.set_teams({"platform": None})
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    assert sum(isinstance(it, ChangeError) for it in outcomes) == 1
    assert sum([team.admin async for team in bo.teams()]) == 1


@pytest.mark.parametrize("pattern", ["*", "*-bot", "support-chat", "sup*", "s*t-*x", "bill*"])
async def test_no_name_can_match_two_teams(bo, pattern):
    with refused("invalid_teams"):
        await bo.set_teams({"new": {"definitions": [pattern]}})
    await bo.set_teams({"new": {"definitions": ["support", "billing-*", "x*-bot"]}})


async def test_a_members_selector_keeps_to_the_definitions_that_its_team_owns(site, bo, ana):
    await ana.override("inc", selector="env=prod", mode="review", wait=30)
    await bo.start("later", definition="billing", labels=PROD)
    await ana.define(named("support-new"))
    await ana.start("ours", definition="support-new", labels=PROD)
    assert await modes(bo) == {"support-chat-prod": "review", "ours": "review"}

    cy = await site.client(actor="cy")
    for attempt in (
        cy.revert("inc"),
        cy.override("inc", percent=0),
        cy.override("inc", definition="billing", mode="review"),
        ana.override("x", all=True, mode="review"),
        ana.override("x", definition="billing", mode="review"),
        ana.override("failover-billing-balanced-1a2b3c", definition="support-chat", mode="review"),
    ):
        with refused("forbidden"):
            await attempt
    claimed = {"select": {"selector": "env", "teams": ["billing"]}, "set": {"mode": "review"}}
    assert (await site.ask("cmd.override.x.ana", claimed))["error"]["kind"] == "forbidden"

    claimed["select"]["definition"] = "support-chat"  # it must not wake when billing gets that
    assert (await site.ask("cmd.override.x.ana", claimed))["ok"]

    await bo.override("inc", expires_in=3600)  # an admin's amendment does not widen it
    support = TEAMS["support"] | {"definitions": ["support-new"]}
    await bo.set_teams(
        {"support": support, "billing": {"definitions": ["billing", "support-chat"]}}
    )

    async def only_ours():
        return await modes(bo) == {"ours": "review"}

    await until(only_ours)


async def test_whoever_owns_all_that_an_override_reaches_can_end_it(bo, ana):
    await bo.override("theirs", definition="support-chat", mode="review")
    await bo.override("wide", selector="env=prod", effort="low")
    assert (await ana.revert("theirs")).changed
    with refused("forbidden"):
        await ana.revert("wide")


async def test_a_name_or_a_catalog_is_no_way_into_another_team(bo, ana):
    await (await bo.controller("billing-dev")).stop(wait=30)
    ours, theirs = (replace(GATEWAY, agent_type=it) for it in ("support-chat", "billing"))
    await bo.publish_catalog("shared", [ours, theirs])
    for attempt in (
        ana.start("billing-dev", definition="support-chat", restart=True),
        ana.start("billing-prod", definition="support-chat"),
        ana.start("new", definition="billing"),
        ana.publish_catalog("shared", [ours]),
        ana.publish_catalog("new", [ours, theirs]),
    ):
        with refused("forbidden"):
            await attempt


async def test_a_change_that_races_a_restart_never_lands_on_the_new_owners_loop(site, bo, ana):
    await site.serve()
    for name in (f"n{number}" for number in range(15)):
        await site.ask(f"cmd.start.{name}.bo", {"definition": "support-chat"})
        await site.ask(f"cmd.stop.{name}.bo")
        await asyncio.gather(
            site.ask(f"cmd.restart.{name}.bo", {"definition": "billing"}),
            *(site.ask(f"cmd.set_mode.{name}.ana", {"mode": "review"}) for _ in range(4)),
        )
    assert await modes(bo) == {}


async def test_only_admins_change_what_no_team_owns_and_its_agents_go_on(site, bo, ana):
    old, bot = await site.client(actor="old-agent"), await site.client(actor="bot")
    loop = await old.start("new", definition="legacy")
    async with loop.turn():
        pass
    for attempt in (
        loop.set_mode("review"),
        ana.define(named("legacy", system="Mine.")),
        bot.start("other", definition="legacy"),
    ):
        with refused("forbidden"):
            await attempt
    assert len(await collect(old.loops())) == 7  # reading stays open


async def test_a_turn_that_was_open_when_its_agent_lost_its_right_still_ends(site, bo):
    loop = await (await site.client(actor="bot")).controller("support-chat-dev")
    async with loop.turn():
        await bo.set_teams({"support": TEAMS["support"] | {"agents": []}})
    with refused("forbidden"):
        async with loop.turn():
            pass
    assert [turn.outcome async for turn in bo.turns(loop.id)] == ["done"]


async def test_groups_follow_the_newest_token(site, bo):
    await bo.set_teams({"billing": TEAMS["billing"] | {"members": ["group:pay"]}})
    eve = await site.client(actor="eve")

    async def teams_after(day, *groups, until=2200):
        times = {"issued_at": f"2020-01-0{day}T00:00:00Z", "expires_at": f"{until}-01-01T00:00:00Z"}
        body = {"actor": "eve", "groups": groups, **times}
        assert (await site.ask(f"cmd.sign_on.{identity_for('eve')}.{AUTH}", body))["ok"]
        return (await eve.whoami()).teams

    assert await teams_after(1, "pay") == ("billing",)
    await (await eve.controller("billing-dev")).set_mode("review")
    assert await teams_after(3) == ()
    assert await teams_after(2, "pay") == ()
    assert await teams_after(4, "pay", until=2021) == ()
    as_auth = await site.ask(f"cmd.stop.legacy-dev.{AUTH}")
    assert as_auth["error"]["kind"] == "forbidden"


async def test_a_members_limit_keeps_to_its_team_even_if_an_admin_sends_it_again(site, bo, ana):
    for steer in ana, bo:
        await steer.spend_limit("cap", selector="env=prod", dollars=0)
    covering = {it.id async for it in bo.loops() if await collect(bo.spend_limits(loop=it.id))}
    assert covering == {"support-chat-prod"}
    with refused("forbidden"):
        await (await site.client(actor="cy")).remove_spend_limit("cap")


async def test_corrupt_teams_stop_changes_but_no_agent(site, bo):
    await site.nats.jetstream().publish(site.subjects.journal("teams.all"), b"{}")
    loop = await bo.controller("billing-dev")
    with refused("journal_corrupt"):
        await loop.set_mode("review")
    async with loop.turn():
        pass
