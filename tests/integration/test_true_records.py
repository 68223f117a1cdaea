"""What is listed and summed says no more than what happened."""

import asyncio
import csv
import json
import re

import pytest
from msgspec.structs import replace

from loopsteer.client.adapters.openai import steered
from loopsteer.client.records.cache import Cache
from loopsteer.events.commands import Start, TurnEnd
from loopsteer.events.model import Model, Price
from loopsteer.events.queries import GetSummary
from loopsteer.events.replies import SummaryReply
from loopsteer.projections.numbers import as_number
from loopsteer.services.state.ledger import Ledger
from tests.harness.processes import Nats, Service
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until

CHEAP = Model(
    provider="acme", name="cheap", base_url="http://127.0.0.1:1", price=Price(input=0.1, output=0.4)
)


@pytest.fixture
async def bot(steer):
    await steer.define({"name": "bot", "model": CHEAP})
    return await steer.start("b", definition="bot")


async def sheet(site, *words):
    done = await site.cli(*words, "--format", "csv", check=True)
    return [*csv.DictReader(done.stdout.lstrip("\ufeff").splitlines())]


async def test_a_block_that_saw_no_request_names_no_model(site, steer, bot):
    async with steered(bot) as idle:
        pass
    async with steered(bot) as told:
        told.record(usage={"input_tokens": 5})
    async with bot.turn() as by_hand:  # which need not tell of its requests
        pass
    await site.ask("cmd.turn_start.b.bot", {"turn": "raw"})
    await site.ask("cmd.turn_end.b.bot", {"turn": "raw", "outcome": "done"})

    wanted = {idle.id: None, told.id: "cheap", by_hand.id: "cheap", "raw": "cheap"}
    assert {turn.turn: turn.model async for turn in steer.fleet_turns()} == wanted
    assert {turn.turn: turn.model async for turn in steer.turns("b")} == wanted
    assert len(await collect(steer.fleet_turns(model="cheap"))) == 3
    used = {row.group["model"]: row.turns async for row in steer.usage(by="model")}
    assert used == {"cheap": 3, None: 1}
    ends = [row for row in await sheet(site, "export", "--turns") if row["type"] == "ended"]
    assert [row["model"] for row in ends] == ["", "cheap", "cheap", "cheap"]
    assert (await site.cli("turns")).stdout.count("no request") == 1


async def test_recording_after_the_block_is_refused(steer, bot):
    for block in (bot.turn(), bot.run(), steered(bot)):
        async with block as turn:
            turn.record(usage={"input_tokens": 5})
        with refused("turn_ended"):
            turn.record(usage={"input_tokens": 7})
    assert [turn.usage async for turn in steer.turns("b")] == [{"input_tokens": 5}] * 3


async def test_recording_on_a_turn_that_was_handed_over_warns_and_the_run_goes_on(loop, caplog):
    async with loop.run() as run:
        first = run.turn
        await loop.set_mode("review", handover=True)

        async def has_moved():
            (await asyncio.wrap_future(run.request())).succeeded()
            return run.turn is not first

        await until(has_moved)
        first.record(usage={"input_tokens": 5})
    assert f"turn {first.id} has ended" in caplog.text


async def test_the_summary_counts_a_loop_only_while_it_is_awake(steer, loop):
    async def counted():
        summary = await steer.query(GetSummary(), SummaryReply)
        groups = {str(group.definition): group.loops for group in summary.groups}
        return groups, summary.resting

    async def all_rest():
        return await counted() == ({"assistant@1": 1}, 2)

    chat = replace(ASSISTANT, name="chat", idle=0.2)
    await steer.define(chat)
    first, second = [await steer.start(key=key, definition="chat") for key in "ab"]
    await until(all_rest)
    async with first.turn():
        assert await counted() == ({"assistant@1": 1, "chat@1": 1}, 1)
    await until(all_rest)
    await second.stop()
    assert await counted() == ({"assistant@1": 1}, 1)


async def test_a_turn_that_ends_during_a_query_is_not_abandoned(site, steer, loop, monkeypatch):
    rows = Ledger.rows

    async def then_it_ends(*arguments):
        found = await rows(*arguments)
        await site.ask("cmd.turn_end.a.bot", {"turn": "t", "outcome": "done"})
        await collect(steer.turns("a"))
        return found

    await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    monkeypatch.setattr(Ledger, "rows", then_it_ends)
    assert [turn.outcome async for turn in steer.fleet_turns()] == ["done"]


@pytest.mark.parametrize("replicas", [1, 2])
async def test_an_end_that_is_sent_many_times_counts_once(site, steer, bot, replicas):
    if replicas > 1:
        await site.serve()
    for number in range(10):
        turn = {"turn": f"t{number}"}
        end = turn | {"outcome": "done", "usage": {"input_tokens": 10**7}}
        await site.ask("cmd.turn_start.b.bot", turn)
        ends = (end | {"command_id": f"{number}-{sender}"} for sender in range(6))
        await asyncio.gather(*(site.ask("cmd.turn_end.b.bot", each) for each in ends))
    records = [entry.record async for entry in steer.journal(turns=True)]
    ids = [record.id for record in records if record.action == "ended"]
    assert len(ids) == 10
    assert sum(float(row["cost"] or 0) for row in await sheet(site, "export", "--turns")) == 10


def test_of_the_processes_that_share_a_cache_one_sends_each_turn(tmp_path):
    def opened():
        cache = Cache(tmp_path, "loopsteer", "bot")
        return cache, [command.verb for _, _, command in cache.undelivered()]

    first, _ = opened()
    first.keep("a", Start(definition="assistant"))
    first.keep("a", TurnEnd(turn="t", outcome="done"))
    second, beside_it = opened()
    first.close()
    (third, after_it), (fourth, too_late) = opened(), opened()
    assert (beside_it, after_it, too_late) == (["start"], ["start", "turn_end"], ["start"])
    for cache in (second, third, fourth):
        cache.close()
    assert not [*tmp_path.glob("*sender*")]


async def test_costs_in_a_sheet_are_plain_decimals(site, steer, bot):
    for _ in range(3):
        async with bot.turn() as turn:
            turn.record(usage={"input_tokens": 11, "output_tokens": 3})
    assert {row["cost"] for row in await sheet(site, "turns")} == {"0.0000023"}
    [total] = await sheet(site, "usage")
    assert (total["cost"], total["turns"]) == ("0.0000069", "3")
    assert re.fullmatch(r"\d+\.\d+", total["seconds"])
    assert (await sheet(site, "export", "--turns"))[-1]["cost"] == "0.0000023"
    assert [*map(as_number, (123456.1, 0.0, 1e16))] == ["123456.1", "0.0", f"{10**16}.0"]


async def test_a_filter_with_a_typo_says_so(site, steer, loop, caplog):
    assert await collect(steer.fleet_turns(model="backup", loop="a")) == []
    with refused("invalid_model") as refusal:
        await collect(steer.fleet_turns(model="bakup"))
    assert 'did you mean "backup"' in str(refusal.value)
    with refused("unknown_loop"):
        await collect(steer.fleet_turns(loop="nobody"))
    with refused("unknown_definition"):
        await collect(steer.usage(definition="asistant"))

    await collect(steer.log(by="ana", selector="env=prod"))
    assert not caplog.messages
    await collect(steer.log(by="anna", selector="env!=prdo"))
    await collect(steer.usage(by="label:evn"))
    assert [message.split("; ")[1] for message in caplog.messages] == [
        f'did you mean "{name}"?' for name in ("ana", "env=prod", "env")
    ]
    assert '"env=prod"' in (await site.cli("turns", "-l", "env=prdo")).stderr
    listed = await site.cli("ls", "--mode=reveiw", "--model=fsat", "--definition=x", "-l", "evn")
    assert len(listed.stderr.splitlines()) == 4
    assert '"anna"' in (await site.cli("history", "a", "--by", "anna")).stderr


async def test_a_key_stands_in_for_a_loops_id(site, steer):
    async def cli(*words):
        return json.loads((await site.cli(*words, "--key=-a b", "--json", check=True)).stdout)

    started = (await cli("start", "--definition", "assistant"))["handle"]
    loop = await steer.start(key="-a b", definition="assistant")
    assert (started["id"], loop.current.idle) == (loop.id, 3600)
    async with loop.turn() as turn:
        pass
    assert (await cli("label", "team=pay", "tier=1"))["handle"]["labels"].keys() == {"team", "tier"}
    assert (await cli("set", "--mode", "review"))["handle"]["mode"] == "review"
    assert [it["turn"] for it in (await cli("turns"))["turns"]] == [turn.id]
    assert len((await cli("history"))["records"]) == 3
    assert (await cli("stop"))["handle"]["status"] != "running"
    both = await site.cli("explain", "a", "--key", "k")
    assert (both.returncode, "not both" in both.stderr) == (2, True)


async def test_the_next_replica_removes_the_index_of_a_killed_one(
    spawn, new_site, tmp_path, monkeypatch
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    site = await new_site(spawn(Nats(tmp_path / "nats")).url)
    site.prefix = "loopsteer"
    first = spawn(Service(tmp_path, site.url))
    await collect((await site.client()).usage())
    [index] = temporary.iterdir()
    spawn(Service(tmp_path, site.url))
    assert [*temporary.iterdir()] == [index]  # it is in use
    first.kill()
    spawn(Service(tmp_path, site.url))
    await until(lambda: not [*temporary.iterdir()])
