"""Every command, from every kind of sender, over NATS and HTTP."""

import json
from contextlib import AsyncExitStack
from itertools import count

import httpx2
import msgspec
import pytest
from msgspec.structs import replace

from loopsteer.events.commands import COMMANDS
from loopsteer.events.definition import Failover
from loopsteer.events.subjects import identity_for
from loopsteer.events.value import now
from loopsteer.transport.endpoint import Endpoint
from loopsteer.web.api.addresses import path_of
from loopsteer.web.server import listen, serving
from tests.harness.processes import Nats
from tests.harness.samples import GATEWAY
from tests.harness.teams import company, named
from tests.harness.waiting import collect, until

ADMIN, MEMBER, OTHER, AGENT, STRANGER = SENDERS = "bo", "ana", "cy", "bot", "eve"
ADMINS, MEMBERS, AGENTS = {ADMIN}, {ADMIN, MEMBER}, {ADMIN, MEMBER, AGENT}
OURS = "support-chat"

# For each verb: who may send it, what it names, and its body. Each target is the support team's.
ROWS = {
    "define": (MEMBERS, "new_name", lambda name: {"definition": named(name)}),
    "rollout": (MEMBERS, "two_revisions", {"revision": 1}),
    "catalog": (MEMBERS, "new_name", {"entries": [replace(GATEWAY, agent_type=OURS)]}),
    "start": (AGENTS, "new_name", {"definition": OURS}),
    "restart": (MEMBERS, "stopped_loop", {"definition": OURS}),
    "set_mode": (MEMBERS, "loop", {"mode": "review"}),
    "change": (MEMBERS, "loop", {"changes": [{"effort": "low"}]}),
    "redefine": (MEMBERS, "loop", {"labels": {"a": "b"}}),
    "label": (MEMBERS, "loop", {"labels": {"a": "b"}}),
    "stop": (MEMBERS, "loop", {}),
    "interrupt": (MEMBERS, "loop_in_a_turn", {}),
    "turn_start": (AGENTS, "loop", {"turn": "t"}),
    "turn_renew": (AGENTS, "loop_in_a_turn", {"turn": "t"}),
    "turn_end": (AGENTS, "loop_in_a_turn", {"turn": "t", "outcome": "done"}),
    "report": (AGENTS, "loop_in_a_turn", lambda name: {"requests": [{"loop": name, "turn": "t"}]}),
    "score": (AGENTS, "loop_in_a_turn", {"turn": "t", "scores": {"helpful": 1}}),
    "override": (MEMBERS, "new_name", {"select": {"definition": OURS}, "set": {"effort": "low"}}),
    "revert": (MEMBERS, "override", {}),
    "keep_failover": (MEMBERS, "failover", {}),
    "end_failover": (MEMBERS, "failover", {}),
    "spend_limit": (MEMBERS, "spend_limit", {"dollars": 2}),
    "remove_spend_limit": (MEMBERS, "spend_limit", {}),
    "spend_grant": (AGENTS, "loop", {"lease_id": "l", "serial": 1, "asks": []}),
    "set_teams": (ADMINS, "all", lambda _: {"teams": {f"t{next(_numbers)}": {}}}),
    "approve": (MEMBERS, "proposal", {}),
    "reject": (MEMBERS, "proposal", {}),
    "sign_on": (
        set(),
        "identity",
        {"actor": STRANGER, "groups": ["admins"], "issued_at": now(), "expires_at": now()},
    ),
}

_numbers = count()


class Targets:
    """Each method makes something new for a command to act on, and returns its name."""

    def __init__(self, site, admin, colleague):
        self.site, self.admin, self.colleague, self.sender = site, admin, colleague, None
        self._failover = None

    async def new_name(self):
        return f"support-{next(_numbers)}"

    async def two_revisions(self):
        await self.admin.define(named(name := await self.new_name()))
        await self.admin.define(named(name, system="Be brief."))
        return name

    async def loop(self):
        await self.site.ask(f"cmd.start.{(name := await self.new_name())}.bo", {"definition": OURS})
        return name

    async def stopped_loop(self):
        await self.site.ask(f"cmd.stop.{(name := await self.loop())}.bo")
        return name

    async def loop_in_a_turn(self):
        actor = self.sender if self.sender in AGENTS else AGENT
        await self.site.ask(f"cmd.turn_start.{(name := await self.loop())}.{actor}", {"turn": "t"})
        return name

    async def override(self):
        await self.admin.override(name := await self.new_name(), definition=OURS, effort="low")
        return name

    async def spend_limit(self):
        name = await self.new_name()
        await self.admin.spend_limit(name, definition="support-other", dollars=1)
        return name

    async def failover(self):
        async def failovers():
            return [
                report.name for report in await collect(self.admin.overrides()) if report.evidence
            ]

        if self._failover is None:
            await self.admin.define(named("support-fragile", failover=Failover(after=2)))
            for name in "xy":
                loop = await self.admin.start(name, definition="support-fragile")
                async with loop.turn() as turn:
                    turn.record(failure={"kind": "server"})
            [self._failover] = await until(failovers)
        return self._failover

    async def proposal(self):
        loop = await self.colleague.controller(await self.loop())
        return (await loop.set_mode("review", propose=True)).proposal.id

    async def all(self):
        return "all"

    async def identity(self):
        return identity_for(STRANGER)


def test_every_command_has_a_row():
    assert ROWS.keys() == COMMANDS.keys()


@pytest.mark.parametrize("over", ["NATS", "HTTP"])
async def test_who_may_send_what(new_site, spawn, tmp_path, over):
    users = " ".join(f"{{ user: {user}, password: pw }}," for user in SENDERS)
    nats = spawn(Nats(tmp_path, f"authorization {{ users: [{users}] }}"))
    site = await new_site(nats.url.replace("//", "//bo:pw@"))
    await site.serve()
    targets = Targets(site, await company(site), await site.client(actor="al"))
    async with AsyncExitStack() as stack:
        web = serving(listen("127.0.0.1", 0), Endpoint(server=nats.url), site.prefix)
        http = httpx2.AsyncClient(base_url=await stack.enter_async_context(web), trust_env=False)
        await stack.enter_async_context(http)

        async def send(verb, name, body, sender):
            if over == "NATS":
                return await site.ask(f"cmd.{verb}.{name}.{sender}", body)
            path = path_of(COMMANDS[verb]).format(name=name)
            response = await http.post(path, content=body, auth=(sender, "pw"))
            assert response.status_code in (200, 403), response.text
            return json.loads(response.content)

        for verb, (allowed, target, body) in ROWS.items():
            outcomes = {}
            for targets.sender in SENDERS:
                name = await getattr(targets, target)()
                encoded = msgspec.json.encode(body(name) if callable(body) else body)
                reply = await send(verb, name, encoded, targets.sender)
                outcomes[targets.sender] = reply["error"]["kind"] if "error" in reply else "ok"
            assert outcomes == {it: "ok" if it in allowed else "forbidden" for it in SENDERS}, verb
    records = [entry.record for entry in await collect(targets.admin.journal())]
    teams_used = {(r.actor, r.team) for r in records if r.actor in SENDERS and r.team}
    assert teams_used == {("bo", "platform"), ("ana", "support"), ("bot", "support")}
    assert not [r for r in records if r.actor in (OTHER, STRANGER)]


async def test_every_change_can_be_proposed_and_approved(site):
    await site.serve()
    targets = Targets(site, await company(site), await site.client(actor="al"))
    for verb, (allowed, target, body) in ROWS.items():
        if allowed == MEMBERS and target != "proposal":
            name = await getattr(targets, target)()
            proposed = (body(name) if callable(body) else body) | {"propose": True}
            reply = await site.ask(f"cmd.{verb}.{name}.ana", msgspec.json.encode(proposed))
            assert "proposal" in reply, (verb, reply)
            done = await targets.colleague.approve(reply["proposal"]["id"])
            assert done.proposal.status == "applied", verb
            lines = await collect(targets.admin.log(by="ana"))
            assert any(it.proposal == done.proposal.id and it.name == name for it in lines), verb
