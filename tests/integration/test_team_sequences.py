"""Whatever one team sends, in any order, the other team's loops and the guarded ones are safe."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from loopsteer.projections import History
from tests.harness.samples import GATEWAY
from tests.harness.teams import GUARDED, PROD, company, named
from tests.harness.waiting import collect

DEFINITIONS = ["support-chat"] * 4 + ["billing", "legacy"]
LOOPS = [f"{it}-{env}" for it in DEFINITIONS for env in ("prod", "dev")] + ["new-1", "new-2"]
LABELS = {}, PROD, {"env": "dev"}, {"tier": "1"}
SELECTORS = None, "env=dev", "env=dev", "env=prod", "env!=prod", "tier=1", "!env", "env"
STEPS, BACK = 400, "rollout --back, which alone needs no approval"


def any_command(pick):
    loop, definition, mode = pick(LOOPS), pick(DEFINITIONS), pick(["work", "review", "triage"])
    share = {"selector": pick(SELECTORS), "percent": pick([None, None, 0, 50]), "again": True}
    revision, labels, override = pick([None, 1, 2, 3, 4]), pick(LABELS), pick("xy")
    start = {"definition": definition, "labels": labels, "revision": revision}
    select = {"selector": pick(SELECTORS), "definition": pick([None, definition]), "all": True}
    revised = named(definition, system=f"Prompt {pick(range(50))}.")
    entry = replace(GATEWAY, agent_type=definition, description=str(pick(range(9))))
    return pick(
        [
            ("define", definition, {"definition": revised, **share}),
            ("rollout", definition, {"revision": revision, **share}),
            ("rollout", definition, {"back": True, "reason": BACK}),
            ("catalog", "c", {"entries": [entry]}),
            ("start", loop, start),
            *[("restart", loop, start)] * 2,
            ("stop", loop, {}),
            ("set_mode", loop, {"mode": mode}),
            ("redefine", loop, {"revision": revision, "labels": pick([None, labels])}),
            ("label", loop, {"labels": labels or {"env": None}}),
            ("override", override, {"select": select, "set": {"mode": mode}}),
            ("override", override, {"select": {"percent": pick([0, 50, 100])}}),
            ("revert", override, {}),
            ("set_teams", "all", {"teams": {"support": None}}),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
async def test_no_sequence_reaches_another_team_or_a_guarded_loop_unseen(site, seed):
    await site.serve()
    bo, pick = await company(site, GUARDED), random.Random(seed).choice
    set_up = await site.journal_length()

    async def a_later_loop(definition):
        body = {"definition": definition, "labels": PROD | {"tier": "1"}, "dry_run": True}
        handle = (await site.ask("cmd.start.later.bo", body))["handle"]
        return handle["definition"], handle["mode"], handle["overrides"]

    later = {definition: await a_later_loop(definition) for definition in {*DEFINITIONS}}
    for _ in range(STEPS):
        verb, name, body = any_command(pick)
        way = pick([{}] * 7 + [{"propose": True}] * 3 + [{"force": True}, {"emergency": True}])
        sent = msgspec.json.encode({"reason": "why not"} | body | way)
        reply = await site.ask(f"cmd.{verb}.{name}.{pick(['ana'] * 5 + ['bot'])}", sent)
        is_seen = "emergency" in way or "back" in body
        if "proposal" in reply:
            approver = pick(["al"] * 3 + ["ana", "bot"])
            reply = await site.ask(f"cmd.approve.{reply['proposal']['id']}.{approver}")
            is_seen = approver == "al"
        if reply["ok"]:
            await collect(bo.loops())  # which brings every loop up to date
            now = {definition: await a_later_loop(definition) for definition in later}
            moved = {definition for definition in later if now[definition] != later[definition]}
            assert moved <= ({"support-chat"} if is_seen else set()), sent
            later = now

    history, seen = History(), set()
    for entry in await collect(bo.journal()):
        if (record := entry.record).kind != "loop":
            continue
        before = history.handles.get(record.subject)
        handles = [it for it in (before, history.add(record).handle) if it]
        if before and entry.position > set_up:
            assert {it.definition.name for it in handles} == {"support-chat"}, record
            if any(it.labels.get("env") == "prod" for it in handles):
                is_seen = record.emergency or record.approved_by == "al"
                assert is_seen or record.reason == BACK, record
            seen.add((record.emergency, record.approved_by))
    assert seen == {(False, None), (True, None), (False, "al")}
