"""The fleet's log, its turns and their usage."""

import asyncio
import csv
import io
import json
import random
from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from loopsteer.client import Model
from loopsteer.domain.prices import Tokens, cost_of
from loopsteer.events.model import Price
from tests.harness.samples import BACKUP, BALANCED, FAST, WITH_FALLBACKS
from tests.harness.waiting import collect

PRICES = {"large": (3, 0.3, 15), "spare": (1, 1, 2)}  # of input, cached input and output
MODELS = {
    "balanced": replace(BALANCED, price=Price(input=3, cached_input=0.3, output=15)),
    "backup": replace(BACKUP, price=Price(input=1, output=2)),
    "fast": FAST,
}


@pytest.fixture
async def loops(steer):
    await steer.define(replace(WITH_FALLBACKS, models=MODELS))
    return [
        await steer.start(f"l{n}", definition="assistant", labels={"team": "ab"[n % 2]})
        for n in range(4)
    ]


async def test_usage_equals_a_sum_over_the_exports(site, steer, loops):
    dice = random.Random(1)
    for number in range(80):
        loop, turn = dice.choice(loops), {"turn": f"t{number}"}
        if dice.random() < 0.2:
            await loop.label({"team": dice.choice(["a", "b", "c", None])})
        stale = {"version": dice.randint(1, loop.version), "started_at": "2026-12-31T00:00:00Z"}
        start = {
            "fallback": dice.choice([None, "backup", "fast"]),
            "stale": dice.choice([None, stale]),
        }
        used = {"input_tokens": 1000 + number, "cached_input_tokens": number, "output_tokens": 7}
        await site.ask(f"cmd.turn_start.{loop.id}.bot", turn | start)
        await site.ask(f"cmd.turn_end.{loop.id}.bot", turn | {"outcome": "done", "usage": used})
        if number == 40:  # half of it is indexed at first, and half as it comes; one end twice
            last = (await collect(steer.journal(turns=True)))[-1]
            await site.nats.jetstream().publish(site.subjects.of(last.record), last.stored)
            await collect(steer.usage())
    dear = {**MODELS, "balanced": replace(BALANCED, price=Price(input=99, output=99))}
    await steer.define(replace(WITH_FALLBACKS, models=dear), redefine=True)

    async def export(*options):
        lines = (await site.cli("export", *options)).stdout.splitlines()
        return {record["id"]: record for record in map(json.loads, lines)}

    journal, sums = await export(), defaultdict(Counter)
    for record in (await export("--turns")).values():
        if record["type"].endswith("turn.ended.v1"):
            turn = record["data"]
            team = journal[f"loop.{record['subject']}.{turn['version']}"]["data"]["labels"].get(
                "team"
            )
            model, (input, cached, output) = (
                MODELS[turn.get("fallback", "balanced")].name,
                turn["usage"].values(),
            )
            cost = sum(
                p * n
                for p, n in zip(
                    PRICES.get(model, (0, 0, 0)), (input - cached, cached, output), strict=True
                )
            )
            sums[team, model].update(
                turns=1, **turn["usage"], cost=cost / 1e6, unpriced=int(model not in PRICES)
            )
    rows = json.loads(
        (await site.cli("usage", "--by", "label:team", "--by", "model", "--json")).stdout
    )["rows"]
    assert len(rows) == len(sums) > 8
    for row in rows:
        wanted = dict(sums[row["group"]["label:team"], row["group"]["model"]])
        assert {name: row[name] for name in wanted} == pytest.approx(
            wanted | ({"cost": None} if wanted["unpriced"] else {})
        )
    assert "unpriced" in (await site.cli("usage", "--by", "model")).stdout
    days = await collect(steer.usage(by="day", selector="team in (a,b,c)", limit=1))
    assert (days[0].group, len(days)) == ({"day": "2026-12-31"}, 2)


def test_list_prices_are_for_each_request_and_an_unknown_one_is_none():
    listed, one = Model(provider="google", name="gemini-2.5-pro"), Tokens(100_000, 0, 1000, 0, 1)
    assert cost_of(listed, one.times(10)) == pytest.approx(10 * cost_of(listed, one))
    assert cost_of(listed, one._replace(cached=50_000)) < cost_of(listed, one)
    assert cost_of(replace(listed, provider="vllm"), one) is None
    assert Tokens.of({"input_tokens": "7", "output_tokens": -1}) == Tokens()


async def test_a_dry_run_says_what_a_move_would_cost(site, steer, loops):
    async with loops[0].turn() as turn:
        turn.record(usage={"input_tokens": 1_000_000})
    await collect(steer.turns("l0"))
    [move] = (await steer.override("o", all=True, model="backup", dry_run=True)).moves
    assert (move.cost_before, move.cost_after) == pytest.approx((3, 1), rel=0.02)
    assert (
        "→ unpriced"
        in (await site.cli("override", "o", "--all", "--model=fast", "--dry-run")).stdout
    )


async def test_the_log_makes_one_line_of_a_sweep_and_goes_by_the_labels_of_the_time(
    site, steer, loops
):
    await site.ask("cmd.set_mode.l0.bo", {"mode": "review", "reason": "=cmd()"})
    await steer.override("inc", all=True, model="backup", wait=30)
    await loops[0].label({"team": "c"})

    async def log(**options):
        return [(x.name, x.type, x.loops) for x in await collect(steer.log(limit=2, **options))]

    assert (await log())[:3] == [
        ("l0", "redefined", 0),
        ("inc", "set", 4),
        ("l0", "mode_changed", 0),
    ]
    assert len(await log()) == 9
    assert await log(by="bo") == [("l0", "mode_changed", 0)]
    assert await log(types="override_applied", selector="team=a") == [("inc", "set", 2)]
    assert await log(selector="team=c") == [("l0", "redefined", 0)]
    assert await log(since=loops[0].updated_at) == [("l0", "redefined", 0)]
    sheet = (await site.cli("log", "--by", "bo", "--format", "csv")).stdout
    [row] = rows_of(io.StringIO(sheet))
    assert (row["reason"], row["labels"], "mode: work → review" in row["changes"]) == (
        "'=cmd()",
        "team=a",
        True,
    )
    assert "on 4 loops" in (await site.cli("log", "--type", "override")).stdout


async def test_turns_are_listed_across_the_fleet(site, steer, loops):
    await site.ask("cmd.turn_start.l0.bot", {"turn": "lapsed", "lease": 0.1})
    await loops[0].set_mode("triage", wait=30)
    await site.ask("cmd.turn_start.l1.bot", {"turn": "open"})
    for loop in loops:
        async with loop.turn() as turn:
            turn.record(failure={"kind": "auth"} if loop.id == "l3" else None)

    async def turns(**options):
        return [(t.loop, t.outcome) for t in await collect(steer.fleet_turns(limit=2, **options))]

    assert await turns(selector="team=b") == [("l3", "failed"), ("l1", "done"), ("l1", None)]
    assert await turns(model="fast") == await turns(model="small") == [("l0", "done")]
    assert await turns(outcome="abandoned") == [("l0", "abandoned")]
    assert await turns(outcome="open") == [("l1", None)]
    [row] = rows_of(
        io.StringIO((await site.cli("turns", "--outcome=failed", "--format=csv")).stdout)
    )
    assert (row["loop"], row["labels"], row["failure"], row["model"]) == (
        "l3",
        "team=b",
        "auth",
        "large",
    )
    assert len((await site.cli("turns", "--since=1h")).stdout.splitlines()) == 7


async def test_two_reverts_that_are_alike_keep_their_own_sweeps(steer, loops):
    await steer.override("one", selector="team=a", model="backup", wait=30)
    await steer.override("all", all=True, effort="low", wait=30)
    await asyncio.gather(steer.revert("one", wait=30), steer.revert("all", wait=30))
    assert {x.name: x.loops async for x in steer.log(types="reverted")} == {"one": 2, "all": 4}


async def test_with_no_room_for_its_index_a_replica_says_so_and_goes_on(
    site, steer, loops, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", "/dev/null/none")
    assert "TMPDIR" in (await site.ask("query.usage"))["error"]["message"]
    monkeypatch.undo()
    assert (await site.ask("query.usage"))["ok"]


def rows_of(sheet):
    assert sheet.read(1) == "\N{BYTE ORDER MARK}"
    return csv.DictReader(sheet)
