"""What makes things fast must change no answer: snapshots, batches, and reads that are skipped."""

import asyncio
import json
import logging
import random
from contextlib import asynccontextmanager, suppress

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeError, ChangeModel
from loopsteer.events.record import encode
from loopsteer.events.subjects import Subjects
from loopsteer.projections import Explanation
from loopsteer.projections.live import replayed
from loopsteer.services.background import snapshots
from loopsteer.services.jetstream import parts
from loopsteer.services.jetstream.setup import journal_config, open_stream
from loopsteer.services.jetstream.stream import Conflict
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from tests.harness.processes import NEWEST_NATS, Nats
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until


async def wander(steer, dice, steps, names="ab"):
    async def step(number, loop):
        match dice.choices(range(6), [20, 5, 3, 2, 2, 1])[0]:
            case 0:
                await loop.change(ChangeEffort(dice.choice(["low", "medium"])))
            case 1:
                await loop.change(ChangeModel(dice.choice(["balanced", "fast"])))
            case 2:
                await loop.set_mode(dice.choice(["work", "review", "triage"]))
            case 3:
                await steer.override("o", all=True, wait=30, **dice.choice(OVERRIDES))
            case 4:
                await steer.revert("o", wait=30)
            case 5:
                await steer.define(replace(ASSISTANT, system=str(number)), redefine=True)

    for number in range(steps):
        with suppress(ChangeError):
            await step(number, await steer.controller(dice.choice(names)))


OVERRIDES = [{"model": "backup"}, {"mode": "review"}, {"effort": "low"}]


async def test_explain_reads_few_records_and_says_the_same_as_all(site, steer, loop, monkeypatch):
    monkeypatch.setattr(replayed, "SHORT", 3)
    await wander(steer, random.Random(1), 250, "a")
    whole, records = Explanation(), await collect(steer.history("a"))
    for record in records:
        revision = (await steer.handle("a", at_version=record.version)).definition.revision
        whole.add(record, (await steer.definition("assistant", revision)).definition)
        assert (await steer.explain("a", at_version=record.version)).causes == whole.causes
    read = (await site.ask("query.history.a", {"explaining": len(records)}))["records"]
    assert len(read) < 30 < 100 < len(records)


@pytest.fixture
async def snapshotted(site, monkeypatch, caplog):
    """What a replica that wrote snapshots while it worked would answer."""
    monkeypatch.setattr(snapshots, "EVERY", 20)
    monkeypatch.setattr(snapshots, "_PAUSE", 0)
    monkeypatch.setattr(snapshots, "_LOOK_EVERY", (0.01, 0.02))
    monkeypatch.setattr(parts, "_CHUNK", 500)
    caplog.set_level(logging.INFO, "loopsteer")
    steer, first = await site.client(), {"mode": "review", "command_id": "1", "handover": True}

    async def checked_in():
        """After a gap in service, no adoption is reported until `steer` has been heard from."""
        return not (await site.ask("query.turns.a", {"open": True})).get("awaited")

    async def answers():
        asked = {"loops": {}, "definitions": {}, "overrides": {}, "history.a": {"explaining": 70}}
        await until(checked_in)
        return [
            (await site.ask("cmd.turn_renew.c.bot", {"turn": "t"})) | {"changed": None},
            *[await site.ask(f"query.{what}", body) for what, body in asked.items()],
            await site.ask("cmd.set_mode.c.ana", first),
        ]

    async with site.replica():
        await steer.define(ASSISTANT)
        for name in "abcd":
            await steer.start(name, definition="assistant", labels={"n": name})
        await site.ask("cmd.turn_start.c.bot", {"turn": "t", "lease": 600})
        for verb, body in (("set_mode", first), ("interrupt", {}), ("stop", {})):
            await site.ask(f"cmd.{verb}.c.ana", body)
        await wander(steer, random.Random(2), 60)
        await until(lambda: caplog.text.count("snapshot written") > 1)
        monkeypatch.setattr(snapshots, "EVERY", 10**9)
        await wander(steer, random.Random(3), 10)
        await steer.await_rollout("assistant")
        return answers, await answers()


@pytest.mark.parametrize("harm", [None, "deleted", "chunk lost", "other journal"])
async def test_a_replica_answers_the_same_with_a_snapshot_or_without(
    site, snapshotted, caplog, harm
):
    (answers, before), streams, name = snapshotted, site.nats.jsm(), site.subjects.snapshots_stream
    if harm == "deleted":
        await streams.delete_stream(name)
    elif harm == "chunk lost":
        await streams.delete_msg(name, (await streams.stream_info(name)).state.first_seq)
    elif harm == "other journal":
        config = (await streams.stream_info(site.subjects.journal_stream)).config
        await streams.update_stream(config, description=f"loopsteer {'0' * 32}")
    await site.serve()
    assert ("snapshot loaded" in caplog.text) == (harm is None)
    assert await answers() == before
    assert (await site.ask("cmd.start.d.ana", {"definition": "assistant"}))["ok"]


async def test_a_snapshot_is_used_only_if_its_release_record_and_checksum_fit(
    site, snapshotted, caplog
):
    (_, before), subject = snapshotted, site.subjects.snapshots("manifest")
    stored = await site.nats.jsm().get_last_msg(site.subjects.snapshots_stream, subject)
    manifest, loaded = msgpack.decode(stored.data), []
    wrong = [("release", "0.0.1"), ("digest", "0" * 64)]
    wrong += [("journal", manifest["journal"] | it) for it in ({"hash": "0"}, {"position": 10**6})]
    for field, value in [*wrong, ("release", manifest["release"])]:
        await site.nats.jetstream().publish(subject, msgpack.encode(manifest | {field: value}))
        caplog.clear()
        async with site.replica():
            assert await site.ask("query.loops") == before[1]
        loaded += [(field, value)] * ("snapshot loaded" in caplog.text)
    assert loaded == [("release", manifest["release"])]


async def test_a_new_replica_knows_of_a_turn_that_runs_on_a_reverted_override(
    site, monkeypatch, caplog
):
    async def is_behind(steer):
        return (await steer.override_status("o")).in_turn == ("a",)

    monkeypatch.setattr(snapshots, "_LOOK_EVERY", (0.01, 0.02))
    caplog.set_level(logging.INFO, "loopsteer")
    async with site.replica(), site.connect() as steer:
        await steer.define(ASSISTANT)
        await site.ask("cmd.start.a.ana", {"definition": "assistant"})
        await steer.override("o", all=True, model="fast", wait=30)
        await site.ask("cmd.turn_start.a.bot", {"turn": "t", "lease": 600})
        await steer.revert("o")
        await until(lambda: is_behind(steer))
        monkeypatch.setattr(snapshots, "EVERY", 1)
        await until(lambda: "snapshot written" in caplog.text)
    async with site.replica(), site.connect() as steer:
        assert "snapshot loaded" in caplog.text
        assert await is_behind(steer)


async def test_appends_share_batches_and_one_conflict_fails_no_other(spawn, tmp_path):
    server = spawn(Nats(tmp_path, program=NEWEST_NATS))
    async with Link.open(Endpoint(server=server.url)) as link:
        stream, _ = await open_stream(link, journal_config(Subjects(), 1) | {"allow_atomic": True})

        def append(number, expected=0):
            expect = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
            return stream.append(f"loopsteer.journal.loop.l{number}", b"%d" % number, expect)

        lone = await append(0)
        positions = await asyncio.gather(*map(append, range(1, 600)))
        assert [(await stream.get(p)).data for p in positions] == [b"%d" % n for n in range(1, 600)]
        headers = [(await link.nats.jsm().get_msg("LOOPSTEER", p)).headers for p in (lone, 300)]
        assert ["Nats-Batch-Id" in each for each in headers] == [False, True]
        results = await asyncio.gather(
            *(append(n, 7 * (n == 650)) for n in range(600, 700)), return_exceptions=True
        )
        assert [n for n, result in enumerate(results, 600) if not isinstance(result, int)] == [650]
        assert (type(results[50]), (await stream.info()).state.messages) == (Conflict, 699)


@asynccontextmanager
async def lagging(site):
    """A replica, and a way to send it a command just after a record that it has not heard of."""
    async with Proxy(site.url) as proxy, site.replica(proxy.url):

        async def ask_after(subject, record, *command):
            proxy.hold = lambda line: b" $JS.ACK." in line or b".STREAM.INFO." in line
            await site.nats.jetstream().publish(subject, json.dumps(record).encode())
            asking = asyncio.create_task(site.ask(*command))
            assert not (await asyncio.wait([asking], timeout=0.3))[0]
            proxy.release()
            return await asking

        await site.ask("cmd.define.assistant.ana", encode({"definition": ASSISTANT}))
        await site.ask("cmd.start.a.ana", {"definition": "assistant"})
        yield ask_after


async def last_record(site, stream):
    streams = site.nats.jsm()
    last = (await streams.stream_info(stream)).state.last_seq
    return json.loads((await streams.get_msg(stream, last)).data)


async def test_a_lone_change_is_not_decided_on_a_view_that_lags(site, new_site):
    other = await new_site()
    await other.serve()
    await other.ask("cmd.override.o.ana", {"select": {"all": True}, "set": {"mode": "triage"}})
    override = await last_record(other, other.subjects.journal_stream)
    async with lagging(site) as ask_after:
        await site.ask("query.handle.a")
        subject = site.subjects.journal("override.o")
        reply = await ask_after(subject, override, "cmd.set_mode.a.ana", {"mode": "review"})
    handle = reply["handle"]
    assert (handle["version"], handle["mode"], reply["hidden_by"]) == (3, "triage", ["o"])


async def test_a_lone_end_is_not_written_from_a_view_that_lags(site):
    async with lagging(site) as ask_after:
        await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
        await site.ask("cmd.set_mode.a.ana", {"mode": "review"})
        await site.ask("query.turns.a")
        again = await last_record(site, site.subjects.turns_stream)
        again["data"] |= {"version": 2, "repinned": True}
        end = "cmd.turn_end.a.bot", {"turn": "t", "outcome": "done"}
        assert (await ask_after(site.subjects.turns("a"), again, *end))["changed"]
    assert (await last_record(site, site.subjects.turns_stream))["data"]["version"] == 2


async def test_a_revert_waits_for_the_turn_of_a_stopping_loop(steer, loop):
    await steer.override("o", labels={"env": "prod"}, mode="review", wait=30)
    async with loop.turn():
        await loop.stop()
        assert (await steer.override_status("o")).override.in_turn == 0
        assert (await steer.revert("o")).override.in_turn == 1
