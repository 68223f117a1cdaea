import hashlib
import json
import uuid
from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.client import (
    ChangeEffort,
    ChangeModel,
    DefinitionError,
    RuntimeCatalogError,
    RuntimeChoice,
)
from loopsteer.events.value import now
from tests.harness.cases import load
from tests.harness.samples import ASSISTANT, GATEWAY, MANAGED, WORKER, numbered
from tests.harness.waiting import collect, in_parallel, refused, until


async def test_a_change_is_one_chained_cloudevent(site, loop):
    events = await site.nats.subscribe(site.subjects.events())
    await site.flush()
    body = {
        "changes": [{"model": "backup"}, {"effort": "high"}],
        "reason": "INC-1",
        "command_id": "7f3c",
    }
    reply = await site.ask("cmd.change.a.ana@example.com", body)
    assert (reply["ok"], reply["changed"], reply["handle"]["version"]) == (True, True, 2)
    assert reply["handle"]["modes"] == ["", "work", "review", "triage"]

    record = json.loads((await events.next_msg(10)).data)
    first = await site.nats.jsm().get_msg(site.subjects.journal_stream, 2)
    assert record["prev"] == hashlib.sha256(first.data).hexdigest()
    wanted = {
        "id": "loop.a.2",
        "type": "loopsteer.loop.inference_changed.v1",
        "actor": "ana@example.com",
    }
    assert record.items() >= (wanted | {"reason": "INC-1", "commandid": "7f3c"}).items()
    assert record["data"]["model"] == reply["handle"]["model"]


async def test_a_refusal_a_no_op_and_a_dry_run_journal_nothing(site, loop):
    with refused("invalid_effort", index=1, allowed=("low", "high")):
        await loop.change(ChangeModel("backup"), ChangeEffort("max"))
    assert not (await loop.set_mode("work")).changed
    would = await loop.set_mode("review", dry_run=True)
    assert (would.changed, would.handle.mode, loop.mode) == (True, "review", "work")
    assert (await loop.stop(dry_run=True)).handle.status == "stopped"
    assert await site.journal_length() == 2


async def test_checks_run_in_order(site, loop):
    async def kind(name="a", **body):
        return (await site.ask(f"cmd.change.{name}.ana", body))["error"]["kind"]

    past, bad = "2020-01-01T00:00:00Z", [{"effort": "x"}, {"model": "x"}, {"mode": "x"}]
    await loop.set_mode("review", command_id="used")
    assert await kind("nobody", changes=[], deadline=past) == "unknown_loop"
    assert await kind(changes=[], deadline=past, command_id="used") == "command_id_reused"
    assert await kind(changes=[], deadline=past) == "context_done"
    assert await kind(changes=bad, if_version=1) == "version_conflict"
    assert [await kind(changes=bad[:n]) for n in (3, 2, 1)] == [
        "invalid_mode",
        "invalid_model",
        "invalid_effort",
    ]
    await loop.stop()
    assert await kind(changes=[]) == "no_changes"
    assert await kind(changes=bad, if_version=1) == "loop_exited"


async def test_a_resend_gets_the_first_reply_whatever_came_since(site, steer, loop):
    sent = [
        ("cmd.set_mode.a.ana", {"mode": "review", "command_id": "1"}),
        ("cmd.stop.a.ana", {"command_id": "2"}),
        (
            "cmd.restart.a.ana",
            {"definition": "assistant", "labels": {"x": "1", "y": "2"}, "command_id": "3"},
        ),
    ]
    firsts = [await site.ask(*command) for command in sent]
    await loop.change(ChangeEffort("low"))
    length = await site.journal_length()
    late = {"deadline": "2020-01-01T00:00:00Z"}
    assert [await site.ask(subject, body | late) for subject, body in sent] == firsts
    assert (await site.ask("cmd.set_mode.a.bob", sent[0][1]))["error"][
        "kind"
    ] == "command_id_reused"
    assert await site.journal_length() == length


async def test_a_thousand_command_ids_outlive_a_restart(site):
    steer = await site.client()
    async with site.replica():
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        await in_parallel((loop.change(ChangeModel(numbered(n))) for n in range(1100)), 8)
        first = await loop.set_mode("review", command_id="old")
        await in_parallel((loop.change(ChangeModel(numbered(n))) for n in range(1000)), 8)
        before = loop.current
    async with site.replica():
        assert await loop.set_mode("review", command_id="old") == first
        assert (await steer.handle("a", at_version=2102)) == before


async def test_one_connections_commands_apply_in_order_without_replies(site, steer, loop):
    for number in range(50):
        body = {"changes": [{"model": {"provider": "acme", "name": f"m{number}"}}]}
        await site.nats.publish(f"{site.prefix}.cmd.change.a.ana", json.dumps(body).encode())
    await until(lambda: loop.version == 51)
    assert [r.data.model.name for r in await collect(steer.history("a", after=1))] == [
        f"m{n}" for n in range(50)
    ]


async def test_a_loops_life(steer):
    name = str(uuid.uuid4())
    with refused("unknown_definition"):
        await steer.start(name, definition="nope")
    with refused("unknown_loop"):
        await steer.start(name, definition="assistant", restart=True)
    loop = await steer.start(name, definition="assistant", mode="review")
    assert (await steer.start(name, definition="assistant")).mode == "review"
    assert (await loop.stop()).handle.status == "stopped"
    assert not (await loop.stop()).changed
    with refused("loop_exited"):
        await steer.start(name, definition="assistant")
    assert (await steer.start(name, definition="assistant", restart=True)).mode == "work"
    assert [r.action for r in await collect(steer.history(name))] == [
        "started",
        "stopping",
        "stopped",
        "started",
    ]


async def test_only_a_different_definition_makes_a_revision(steer):
    assert not (await steer.define(ASSISTANT)).changed
    assert (await steer.define(replace(ASSISTANT, system="New."))).revision == 2
    assert (await steer.definition("assistant", 1)).definition.system == "You handle refunds."
    with pytest.raises(DefinitionError):
        await steer.define(replace(ASSISTANT, initial_mode="nope"))


async def test_an_endpoint_makes_a_catalog_revision_with_the_same_digest(steer):
    first = await steer.publish_catalog("workers", [GATEWAY, MANAGED])
    assert not (await steer.publish_catalog("workers", [MANAGED, GATEWAY])).changed
    await steer.define(WORKER)
    loop = await steer.start("w", definition="worker", runtime=RuntimeChoice(catalog="workers"))
    big, *others = GATEWAY.models
    moved = replace(big, target=replace(big.target, base_url="https://eu.example.com"))
    second = await steer.publish_catalog(
        "workers", [replace(GATEWAY, models=[moved, *others]), MANAGED]
    )
    assert (second.revision, second.digest) == (2, first.digest)
    await loop.redefine()
    assert loop.model.base_url == "https://eu.example.com"
    assert loop.runtime == await steer.resolve_target(
        "workers", "worker", effort="medium", target_alias="big"
    )
    with pytest.raises(RuntimeCatalogError):
        await steer.resolve("workers", "worker", alias="nope")
    with refused("unknown_catalog"):
        await steer.catalog("nope")


async def test_the_conformance_cases_hold_over_the_wire(site, steer):
    for number, case in enumerate(load("changes")):
        definition = case["input"]["definition"] | {"name": f"d{number}"}
        await site.ask(f"cmd.define.d{number}.ana", {"definition": definition})
        await site.ask(f"cmd.start.l{number}.ana", {"definition": f"d{number}"})
        for step, expect in zip(case["input"]["steps"], case["expect"]["steps"], strict=True):
            verb, body = (
                ("set_mode", {"mode": step["set_mode"]})
                if "set_mode" in step
                else ("change", {"changes": step["change"]})
            )
            reply = await site.ask(f"cmd.{verb}.l{number}.ana", body)
            handle = (await site.ask(f"query.handle.l{number}"))["handle"]
            assert reply.get("error", {"kind": "ok"})["kind"] == expect["result"]
            assert all(handle[part] == expect[part] for part in ("mode", "model", "effort"))
    for case in load("definitions"):
        name = case["input"].get("name", "").strip() or "blank"
        reply = await site.ask(f"cmd.define.{name}.ana", {"definition": case["input"]})
        assert reply.get("error", {}).get("kind") == case["expect"].get("error"), case["id"]
    for case in load("catalogs"):
        reply = await site.ask("cmd.catalog.c.ana", {"entries": case["input"]["entries"]})
        assert reply.get("digest") == case["expect"].get("digest")
        for what, key in (("resolve", "resolve"), ("resolve_target", "reverse")):
            for query, expect in zip(
                case["input"].get(key, ()), case["expect"].get(key, ()), strict=reply["ok"]
            ):
                answer = await site.ask(f"query.{what}.c", query)
                assert (
                    answer["runtime"] == expect
                    if answer["ok"]
                    else answer["error"]["kind"] == expect["error"]
                )


async def test_pages_fit_a_message_and_miss_nothing(site, steer):
    labels = {f"{n:0128}": "v" * 128 for n in range(32)}
    await in_parallel(
        steer.start(f"l{n:03}", definition="assistant", labels=labels) for n in range(300)
    )
    page = await site.ask("query.loops")
    assert 0 < len(page["handles"]) < 300
    assert [h.id for h in await collect(steer.loops())] == [f"l{n:03}" for n in range(300)]
    assert [entry.position for entry in await collect(steer.journal())] == [*range(1, 302)]

    loop = await steer.controller("l000")
    for number in range(40):
        await loop.change(ChangeModel(numbered(f"{number}" + "x" * 60_000)))
    assert (await site.ask("query.history.l000"))["next"] is not None
    assert [r.version for r in await collect(steer.history("l000"))] == [*range(1, 42)]
    last = await site.ask("query.history.l000", {"after": 39, "limit": 2})
    assert (len(last["records"]), last["next"]) == (2, None)


async def test_loops_are_filtered(steer, loop):
    other = await steer.start("b", definition="assistant", mode="triage", labels={"env": "dev"})
    for only in (
        {"labels": {"env": "dev"}},
        {"mode": "triage"},
        {"model": "fast"},
        {"model": "small"},
    ):
        assert await collect(steer.loops(**only)) == [other.current]
    assert await collect(steer.loops(definition="nope")) == []


async def test_a_deadline_in_the_past_is_a_plain_refusal(loop):
    with refused("context_done"):
        await loop.set_mode("review", deadline=now() - timedelta(seconds=1))


async def test_a_share_never_leaves_the_others_on_a_revision_that_was_rolled_back(steer, loop):
    await steer.define(replace(ASSISTANT, system="bad"), percent=50)
    await steer.rollout("assistant", 1)
    with refused("bad_request", field="revision"):
        await steer.rollout("assistant", percent=50)
    await steer.define(replace(ASSISTANT, system="mended"))
    assert (await steer.rollout("assistant", percent=0)).definition.default == 1
    assert (await steer.start("new", definition="assistant")).definition.revision == 1
