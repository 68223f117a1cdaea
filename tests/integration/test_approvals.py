"""A second pair of eyes, and the ways round it that must not work."""

import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeError
from loopsteer.events.definition import Failover
from loopsteer.services.commands import proposals
from tests.harness.samples import GATEWAY
from tests.harness.teams import GUARDED, PROD, company, modes, named
from tests.harness.waiting import collect, refused, until

OURS, SUPPORT = "support-chat", GUARDED["support"]
BRIEF = named(OURS, system="Be brief.")


@pytest.fixture
async def bo(site):
    await site.serve()
    return await company(site, GUARDED)


@pytest.fixture
async def ana(site, bo):
    return await site.client(actor="ana")


@pytest.fixture
async def al(site, bo):
    return await site.client(actor="al")


@pytest.fixture
async def prod(ana):
    return await ana.controller("support-chat-prod")


async def test_a_proposal_is_applied_in_both_names(site, ana, al, prod):
    before = await site.journal_length()
    with refused("needs_approval"):
        await prod.set_mode("review")
    assert (await prod.set_mode("review", dry_run=True)).needs_approval == ("support",)
    assert not (await prod.set_mode("work")).changed
    assert await site.journal_length() == before

    done = await prod.set_mode("review", propose=True, reason="risky", command_id="c")
    again = await prod.set_mode("review", propose=True, reason="risky", command_id="c")
    proposal = done.proposal
    assert (done.changed, prod.mode, again.proposal) == (False, "work", proposal)
    assert proposal.dry_run["handle"]["mode"] == "review"
    assert ("mode", "review") in [(it.field, it.after) for it in proposal.changes]
    for actor in "ana", "cy", "bot":
        with refused("forbidden"):
            await (await site.client(actor=actor)).approve(proposal.id)

    assert (await al.approve(proposal.id)).proposal.status == "applied"
    last = (await collect(ana.history(prod.id)))[-1]
    names = last.actor, last.approved_by, last.team, last.proposal, last.reason
    assert names == ("ana", "al", "support", proposal.id, "risky")
    cause = (await ana.explain(prod.id)).causes["mode"].set_by
    assert (cause.actor, cause.approved_by, cause.team) == ("ana", "al", "support")
    [line] = await collect(ana.log(types="mode_changed"))
    assert (line.actor, line.approved_by, line.team) == ("ana", "al", "support")
    with refused("proposal_closed"):
        await al.reject(proposal.id)


async def test_approvals_and_a_rejection_at_once_through_two_replicas(site, bo, ana, al):
    await site.serve()
    for number in range(8):
        done = await ana.override(f"o{number}", definition=OURS, effort="low", propose=True)
        id = done.proposal.id
        deciding = [al.approve(id), bo.approve(id), ana.reject(id)]
        deciding = deciding[::-1] if number % 2 else deciding
        outcomes = await asyncio.gather(*deciding, return_exceptions=True)
        [won] = [it for it in outcomes if not isinstance(it, ChangeError)]
        stored = [e for e in await collect(bo.journal()) if e.aggregate == f"override.o{number}"]
        assert len(stored) == (won.proposal.status == "applied")


async def test_a_proposal_fails_once_its_target_or_its_author_has_changed(bo, ana, al, prod):
    first, second = [(await prod.set_mode(m, propose=True)).proposal for m in ("review", "triage")]
    revision = (await ana.define(BRIEF, propose=True)).proposal
    await al.approve(first.id)
    with refused("version_conflict"):
        await al.approve(second.id)
    statuses = [it.status async for it in ana.proposals()]
    assert statuses == ["pending", "failed", "applied"]

    await bo.set_teams({"support": SUPPORT | {"members": ["al"]}})
    with refused("forbidden"):
        await al.approve(revision.id)
    assert (await bo.reject(revision.id)).proposal.status == "rejected"


async def test_a_proposal_expires_after_a_day(al, prod, monkeypatch):
    proposal = (await prod.set_mode("review", propose=True)).proposal
    assert proposal.expires_at - proposal.proposed_at == timedelta(days=1)
    monkeypatch.setattr(proposals, "now", lambda: proposal.expires_at)
    with refused("proposal_closed"):
        await al.approve(proposal.id)


async def test_an_approval_whose_replica_stopped_is_still_applied(site, monkeypatch):
    monkeypatch.setattr(proposals, "_ABANDONED_AFTER", timedelta(seconds=0.1))

    async def stop_here(*_):
        pass

    async with site.replica():
        bo, ana = await company(site, GUARDED), await site.client(actor="ana")
        done = await ana.override("inc", definition=OURS, mode="review", propose=True)
        with monkeypatch.context() as dying:
            dying.setattr(proposals.ProposalCommands, "_apply", stop_here)
            assert (await bo.approve(done.proposal.id)).proposal.status == "approved"
    await site.serve()
    await until(lambda: collect(bo.proposals(status="applied")))
    await bo.await_override("inc")
    swept = (await collect(bo.history("support-chat-prod")))[-1]
    assert (swept.action, swept.actor, swept.approved_by) == ("override_applied", "ana", "bo")
    await bo.start("later", definition=OURS, labels=PROD)
    assert (await bo.explain("later")).causes["mode"].override.approved_by == "bo"


async def test_whatever_could_reach_a_guarded_loop_needs_approval(bo, ana, prod):
    dev = await ana.controller("support-chat-dev")
    for attempt in (
        ana.spend_limit("cap", definition=OURS, dollars=0),
        ana.define(replace(BRIEF, guard=False), selector="env=dev"),
        prod.label({"env": None}),
        prod.redefine(labels={}),
        prod.stop(),
        dev.label(PROD),
        dev.redefine(labels=PROD),
        ana.define(BRIEF),
        ana.define(BRIEF, percent=0),
        ana.define(named("support-new")),
        ana.define(replace(BRIEF, failover=Failover(after=2)), selector="env=dev"),
        ana.publish_catalog("c", [replace(GATEWAY, agent_type=OURS)]),
        ana.override("o", selector="region=mars", mode="review"),
        ana.override("o", selector="env!=dev", mode="review"),
        bo.override("o", all=True, mode="review"),
        bo.set_teams({"support": None}),
        bo.set_teams({"support": SUPPORT | {"approval": False}}),
        bo.set_teams({"support": SUPPORT | {"members": ["ana", "bo"]}}),
        bo.set_teams({"support": SUPPORT | {"definitions": []}}),
        bo.set_teams({"puppets": {"members": ["bo2"], "admin": True}}),
    ):
        with refused("needs_approval"):
            await attempt


async def test_what_cannot_reach_a_guarded_loop_needs_none(site, bo, ana):
    await (await ana.controller("support-chat-dev")).set_mode("triage")
    await ana.override("o", selector="env in (dev,test)", effort="low")
    await ana.revert("o")
    await bo.override("b", definition="billing", effort="low")
    await bo.set_teams({"new": {"members": ["di"], "definitions": ["new"]}})
    await ana.define(BRIEF, selector="env=dev")
    await ana.rollout(OURS, selector="env=dev", percent=50)
    bot = await site.client(actor="bot")
    assert (await bot.start("later", definition=OURS, labels=PROD)).definition.revision == 1
    for attempt in (
        bot.start("pinned", definition=OURS, labels=PROD, revision=2),
        ana.rollout(OURS),
        ana.rollout(OURS, selector="env=dev", force=True),
    ):
        with refused("needs_approval"):
            await attempt
    await ana.rollout(OURS, percent=50, emergency=True, reason="cannot wait")
    assert (await ana.rollout(OURS, back=True)).changed


async def test_an_emergency_applies_at_once_and_is_marked(site, ana, prod):
    with refused("bad_request", field="reason"):
        await prod.set_mode("review", emergency=True)
    with refused("forbidden"):
        await (await ana.controller("billing-prod")).set_mode("review", emergency=True, reason="x")
    for _ in range(2):
        await prod.set_mode("review", emergency=True, reason="refunds leak", command_id="c")
    assert await modes(ana) == {prod.id: "review"}
    declared, change = [entry.record for entry in await collect(ana.journal())][-2:]
    assert (declared.kind, declared.data.name, declared.reason) == (
        "emergency",
        prod.id,
        "refunds leak",
    )
    assert (change.action, change.emergency, change.approved_by) == ("mode_changed", True, None)
