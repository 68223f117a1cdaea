"""Teams, approvals, spend limits, scores and failovers, in the words of each interface.

Most of these use something up, such as a proposal, so each use is prepared before it is timed.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from benchmarks.features import Feature, command, query
from benchmarks.measure import rate
from benchmarks.rig import Rig
from loopsteer.client import Steer
from loopsteer.events.commands import SpendGrant
from loopsteer.events.operations import reply_to
from loopsteer.events.queries import QUERIES
from loopsteer.events.subjects import identity_for
from loopsteer.events.team import AUTH
from loopsteer.events.value import now
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, until


@dataclass
class Oversight:
    rig: Rig
    steer: Steer

    async def begin(self, loops: int) -> dict[str, Callable[[int], Awaitable[Feature]]]:
        """Gives the fleet a team and a limit for each 300 loops, and a turn on every third."""
        steer, teams = self.steer, range(loops // 300)
        think = partial(self._send, turn="open", lease=3600)
        await rate(lambda n: think(f"turn_start.l{3 * n}.bench"), loops // 3, loops // 3)
        await steer.set_teams(
            {f"t{n}": {"members": ["ana", f"m{n}"], "definitions": [f"d{n}"]} for n in teams}
            | {"admins": {"members": ["bench", "bo"], "admin": True}}
        )
        for n in teams:
            await steer.spend_limit(f"t{n}", selector=f"team=t{n}", dollars=1000, per="day")
        await until(self._are_counted, 600)
        uses = {
            "Score a turn": self._score,
            "Remove a team": self._remove_team,
            "Sign on": self._sign_on,
            "Propose an override": self._propose,
            "Approve it": partial(self._decide, "approve"),
            "Reject it": partial(self._decide, "reject"),
            "Show a proposal": self._proposal,
            "Raise a spend limit": self._raise_limit,
            "Ask for a grant": self._grant,
            "Keep a failover": partial(self._overrule, "keep"),
            "End a failover": partial(self._overrule, "end"),
        }
        questions = {
            "List the teams": query("teams", "teams"),
            "Who am I": Feature("query.whoami", {"actor": "bench"}, "whoami", _whoami, "whoami"),
            "List the proposals": query("proposals", "proposals"),
            "List the spend limits": query("spend_limits", "spend-limits"),
            "A loop's spend limits": query("spend_limits", "spend-limits --loop l0", loop="l0"),
            "A spend limit's record": _plain_query("spend_limit", "spend_limits/t0", "t0"),
            "News of a loop": _plain_query("news", "news", follower="f", number=1, loops=["l1"]),
            "List the incidents": query("incidents", "incidents"),
            "The names for pickers": _plain_query("choices", "choices"),
        }
        # These come last, since a new limit reads the earlier turns in the background.
        limits = {"Set a new spend limit": self._set_limit, "Remove it": self._remove_limit}
        return uses | {name: partial(_as_it_is, it) for name, it in questions.items()} | limits

    async def _score(self, n: int) -> Feature:
        body, python = {"turn": "t", "scores": {"a": n}}, lambda s, _: s.score("l2", "t", "a", n)
        return command("loops", "l2", "score", body, python, f"score l2 t a={n}")

    async def _remove_team(self, _: int) -> Feature:
        await self.steer.set_teams({"gone": {"members": ["cy"]}})
        body, python = {"teams": {"gone": None}}, lambda s, _: s.set_teams({"gone": None})
        return command("teams", "all", "set_teams", body, python, "teams --remove gone")

    async def _sign_on(self, n: int) -> Feature:
        """Only `loopsteer auth` may, and it speaks NATS."""
        times = {"issued_at": now().isoformat(), "expires_at": (now() + timedelta(1)).isoformat()}
        body = {"actor": "ana", "groups": [f"g{n}"], **times}
        return Feature(f"cmd.sign_on.{identity_for('ana')}.{AUTH}", body, None, None, None)

    async def _propose(self, n: int) -> Feature:
        def python(steer: Any, _: object) -> Any:
            terms = {"labels": {"team": "t98"}, "effort": "low", "expires_in": 3600 + n}
            return steer.override("y", **terms, propose=True)

        cli = f"override y -l team=t98 --effort low --for {3600 + n}s --propose"
        return command("overrides", "y", "override", _proposed(n), python, cli)

    async def _decide(self, verb: str, n: int) -> Feature:
        id = (await self._send("override.y.bo", **_proposed(n)))["proposal"]["id"]
        return command("proposals", id, verb, {}, lambda s, _: getattr(s, verb)(id), f"{verb} {id}")

    async def _proposal(self, _: int) -> Feature:
        id = (await collect(self.steer.proposals()))[0].id
        python, cli = lambda s, _: s.proposal(id), f"proposals {id}"
        return Feature(f"query.proposal.{id}", {}, f"proposals/{id}", python, cli)

    async def _raise_limit(self, n: int) -> Feature:
        python, cli = lambda s, _: s.spend_limit("t0", dollars=n), f"spend-limit t0 --dollars {n}"
        return command("spend_limits", "t0", "spend_limit", {"dollars": n}, python, cli)

    async def _set_limit(self, n: int) -> Feature:
        def python(steer: Any, _: object) -> Any:
            return steer.spend_limit(name, definition="d1", dollars=5)

        name, body = f"new{n}", {"select": {"definition": "d1"}, "dollars": 5}
        file = self.rig.folder / "limit.toml"
        file.write_text(f'[spend_limits.{name}]\ndefinition = "d1"\ndollars = 5\n')
        return command("spend_limits", name, "spend_limit", body, python, f"apply {file}")

    async def _remove_limit(self, n: int) -> Feature:
        await self.steer.spend_limit("old", definition="d1", dollars=5)
        python, cli = lambda s, _: s.remove_spend_limit("old"), "spend-limit old --remove"
        return command("spend_limits", "old", "remove_spend_limit", {}, python, cli)

    async def _grant(self, n: int) -> Feature:
        await self._send("turn_start.l0.bench", turn=f"t{n}", lease_id=f"c{n}")
        asks = [{"limit": "t0", "want": 0.01, "turn": ["l0", f"t{n}"]}]
        grant = convert(body := {"lease_id": f"c{n}", "serial": 1, "asks": asks}, SpendGrant)
        python = partial(_call, "command", "l0", grant, reply_to(grant))
        return command("loops", "l0", "spend_grant", body, python, None)

    async def _overrule(self, how: str, n: int) -> Feature:
        """Fails a new definition over."""
        await self.steer.define(definition := replace(WITH_FALLBACKS, name=f"f{n}"))
        for loop in (f"f{n}-{number}" for number in range(definition.failover.after)):
            await self._send(f"start.{loop}.bench", definition=definition.name)
            await self._send(f"turn_start.{loop}.bench", turn="t")
            failed = {"outcome": "failed", "failure": {"kind": "server"}}
            await self._send(f"turn_end.{loop}.bench", turn="t", **failed)

        async def failover() -> str | None:
            return (await self.steer.handle(loop)).failover

        name, verb = await until(failover), f"{how}_failover"
        python, cli = partial(_call, verb, name), f"failover {how} {name}"
        return command("overrides", name, verb, {}, python, cli)

    async def _are_counted(self) -> bool:
        return not any(limit.counting for limit in await collect(self.steer.spend_limits()))

    async def _send(self, subject: str, **body: object) -> Any:
        request = f"loopsteer.cmd.{subject}", json.dumps(body).encode()
        reply = json.loads((await self.rig.connection.request(*request, 30)).data)
        assert reply["ok"], reply
        return reply


def _proposed(n: int) -> dict[str, Any]:
    terms = {"select": {"labels": {"team": "t98"}}, "set": {"effort": "low"}}
    return terms | {"expires_in": 3600 + n, "propose": True}


def _plain_query(what: str, path: str, name: str | None = None, **body: Any) -> Feature:
    """A query that has no method of its own in Python, and no subcommand."""
    asked = convert(body, QUERIES[what])
    python = partial(_call, "query", asked, reply_to(asked), name)
    return Feature(".".join(filter(None, ("query", what, name))), body, path, python, None)


def _call(method: str, *arguments: Any) -> Any:
    *own, steer, _ = arguments
    return getattr(steer, method)(*own)


def _whoami(steer: Any, _: object) -> Any:
    return steer.whoami()


async def _as_it_is(feature: Feature, _: int) -> Feature:
    return feature
