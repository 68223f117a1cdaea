import asyncio
import csv
import hashlib
import io
import json
import random
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeModel
from loopsteer.services.jetstream.setup import RESTORING, CannotServe
from tests.harness.processes import Nats
from tests.harness.samples import ASSISTANT, numbered
from tests.harness.waiting import collect, in_parallel, refused


async def test_time_travel_gives_the_handle_that_each_command_returned(site, steer, loop):
    dice, returned = random.Random(5), {1: loop.current}
    for number in range(60):
        roll = dice.random()
        if roll < 0.1:
            await steer.define(replace(ASSISTANT, system=str(number)))
            done = await loop.redefine(labels={"n": str(number)})
        elif roll < 0.2:
            returned[loop.version + 2] = (await loop.stop()).handle
            returned[loop.version] = (
                await steer.start("a", definition="assistant", restart=True)
            ).current
            continue
        elif roll < 0.5:
            done = await loop.set_mode(dice.choice(loop.modes))
        else:
            done = await loop.change(
                ChangeModel(numbered(number)), ChangeEffort(dice.choice(["low", "max"]))
            )
        returned[done.handle.version] = done.handle

    async def shown(version, handle):
        assert await steer.handle("a", at_time=handle.updated_at) == handle
        if version > 1:
            assert (
                await steer.handle("a", at_time=handle.updated_at - timedelta(microseconds=1))
            ).version == version - 1
        printed = json.loads((await site.cli("show", "a", "--at", version, "--json")).stdout)
        assert printed["handle"] == json.loads(msgspec.json.encode(handle))

    await in_parallel((shown(*item) for item in returned.items()), 2)
    with refused("unknown_version"):
        await steer.handle("a", at_time=returned[1].updated_at - timedelta(seconds=1))
    with refused("unknown_version"):
        await steer.handle("a", at_version=loop.version + 1)


async def test_explain_names_who_set_what_a_turn_ran_under(site, steer, loop):
    await site.ask("cmd.set_mode.a.bob", {"mode": "review", "reason": "odd refunds"})
    await site.ask("cmd.change.a.eve", {"changes": [{"model": "fast"}], "reason": "cost"})
    async with loop.turn() as turn:
        turn.record(served_model="small-0601")
    await loop.set_mode("work")
    said = json.loads((await site.cli("explain", "a", "--turn", turn.id, "--json")).stdout)
    who = {
        part: (cause["set_by"]["actor"], cause["set_by"]["reason"])
        for part, cause in said["causes"].items()
    }
    assert who == dict.fromkeys(
        ["mode", "effort", "tools", "instructions"], ("bob", "odd refunds")
    ) | {"model": ("eve", "cost")}
    text = (await site.cli("explain", "a", "--turn", turn.id)).stdout
    assert all(part in text for part in ("version 3", "small-0601", "by eve", "Name the risks."))
    assert (await site.cli("explain", "a", "--turn", "nope")).returncode == 1


async def test_history_is_filtered_by_actor_type_and_time(site, loop):
    await site.ask("cmd.set_mode.a.bob", {"mode": "review"})
    last = (await loop.change(ChangeEffort("high"))).handle.updated_at.isoformat()
    filters = {
        ("--by", "bob"): [2],
        ("--type", "started"): [1],
        ("--since", last): [3],
        ("--until", "2h"): [],
    }
    for options, versions in filters.items():
        records = json.loads((await site.cli("history", "a", *options, "--json")).stdout)["records"]
        assert [record["version"] for record in records] == versions
        if versions == [3]:
            assert records[0]["changes"] == [{"field": "effort", "from": "low", "to": "high"}]


async def test_a_checkpoint_can_be_recomputed_and_outlives_growth(site, loop, tmp_path):
    (file := tmp_path / "checkpoint").write_text((await site.cli("checkpoint")).stdout)
    await loop.set_mode("review")
    lines = (await site.cli("export", text=False)).stdout.splitlines(keepends=True)
    checkpoint = json.loads(file.read_text())
    assert (checkpoint["records"], checkpoint["digest"]) == (
        2,
        hashlib.sha256(b"".join(lines[:2])).hexdigest(),
    )
    verified = await site.cli("verify", "--checkpoint", file)
    assert (verified.returncode, "Not proved: among the 1 since" in verified.stdout) == (0, True)


async def test_a_spreadsheet_gets_users_text_as_text(site, loop):
    await loop.set_mode("review", reason='=HYPERLINK("x"),\n"é"')
    async with loop.turn() as turn:
        turn.record(served_model="@evil")
    sheets = [
        (await site.cli("export", "--format", "csv", *more, text=False)).stdout
        for more in ((), ["--turns"])
    ]
    changes, turns = ([*csv.DictReader(io.StringIO(sheet.decode("utf-8-sig")))] for sheet in sheets)
    assert (changes[2]["reason"], changes[2]["changes"]) == (
        '\'=HYPERLINK("x"),\n"é"',
        "mode: work → review; effort: medium → low",
    )
    assert [(row["type"], row["served_model"]) for row in turns] == [
        ("started", ""),
        ("ended", "'@evil"),
    ]


@pytest.fixture
async def export(site, steer, loop, tmp_path):
    await in_parallel(loop.change(ChangeModel(numbered(n)), reason="é\u2028") for n in range(600))
    await steer.override("inc", all=True, effort="low", wait=30)
    (file := tmp_path / "export.jsonl").write_bytes((await site.cli("export", text=False)).stdout)
    return file


async def test_a_restore_into_a_new_server_gives_the_same_bytes_and_handles(
    site, steer, export, new_site, spawn, tmp_path
):
    fresh = await new_site(spawn(Nats(tmp_path / "fresh")).url)
    assert (await fresh.cli("restore", export)).returncode == 0
    assert "0 were added" in (await fresh.cli("restore", export)).stdout
    await fresh.serve()
    restored = await fresh.client()
    assert (await fresh.cli("export", text=False)).stdout == export.read_bytes()
    assert await collect(restored.loops()) == await collect(steer.loops())
    assert (await restored.revert("inc", wait=30)).changed
    cursor = await anext(steer.journal())
    with refused("journal_replaced"):
        await anext(restored.watch(after=cursor.position, journal_id=cursor.journal_id))


async def test_an_interrupted_restore_is_not_served_and_can_go_on(export, new_site):
    half = await new_site()
    await half.store(*export.read_bytes().split(b"\n")[:300], description=RESTORING)
    with pytest.raises(CannotServe, match="restore"):
        await half.serve()
    assert "304 were added" in (await half.cli("restore", export)).stdout
    await half.serve()
    assert (await half.cli("export", text=False)).stdout == export.read_bytes()


async def test_restore_refuses_a_running_service_other_records_and_a_broken_export(
    site, export, new_site
):
    other, empty = await new_site(), await new_site()
    async with other.replica():
        await (await other.client()).define(ASSISTANT)
    (cut := export.with_name("cut")).write_bytes(export.read_bytes()[:-9])
    tries = site.cli("restore", export), other.cli("restore", export), empty.cli("restore", cut)
    for done, why in zip(
        await asyncio.gather(*tries),
        ("stop every replica", "something else", "line 604"),
        strict=True,
    ):
        assert (done.returncode, why in done.stderr) == (1, True), done.stderr
    assert await other.journal_length() == 1
