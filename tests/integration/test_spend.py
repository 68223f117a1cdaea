"""`usage` is the provider's bill: for each adapter, by hand, over the protocol, and while open."""

import asyncio
import json
import random
import shutil
import sqlite3
import sys
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from datetime import timedelta

import httpx2
import openai
import pytest
from anthropic import APIConnectionError, BadRequestError

from loopsteer.client import ChangeModel, Definition, Model, OutcomeUnknown
from loopsteer.client.adapters import anthropic as on_anthropic
from loopsteer.client.adapters import openai as on_openai
from loopsteer.events.value import now
from tests.harness.llm import Refusal
from tests.harness.processes import ROOT, Process
from tests.harness.steering import on_each_api
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

HELLO = [{"role": "user", "content": "word" * 1000}]
MILLION = {"input_tokens": 1_000_000}
GPT, SONNET = "gpt-5.4", "claude-sonnet-4-6"


class Billing:
    """Makes up each answer's tokens, and keeps the bill by the providers' published prices."""

    def __init__(self, llm, seed):
        self.dollars, self.requests, self.pick = Counter(), 0, random.Random(seed)
        llm.edit = self._edit

    def _edit(self, answer):
        pick, model = self.pick, answer["model"].removesuffix("-served")
        fresh, read, output, thought = (pick.randrange(1, n) for n in (400_000, 9000, 900, 5000))
        self.requests, answer["model"] = self.requests + 1, model
        if model == SONNET:
            short, long = pick.randrange(9000), pick.randrange(9000)
            answer["usage"] = {
                "input_tokens": fresh,
                "output_tokens": output,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": short + long,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": short,
                    "ephemeral_1h_input_tokens": long,
                },
            }
            cost = 3 * fresh + 0.3 * read + 3.75 * short + 6 * long + 15 * output
        else:
            tier = answer["service_tier"] = pick.choice(["default", "priority"])
            usual = (5, 0.5, 22.5) if fresh + read > 272_000 else (2.5, 0.25, 15)
            rates = (5, 0.5, 30) if tier == "priority" else usual
            cost = rates[0] * fresh + rates[1] * read + rates[2] * (output + thought)
            ins, outs = ("prompt", "completion") if "choices" in answer else ("input", "output")
            answer["usage"] = {
                f"{ins}_tokens": fresh + read,
                f"{ins}_tokens_details": {"cached_tokens": read, "cache_write_tokens": 0},
                f"{outs}_tokens": output + thought * pick.randrange(2),
                f"{outs}_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": fresh + read + output + thought,
            }
        self.dollars[model] += cost / 1e6


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    monkeypatch.setattr("loopsteer.client.turns.spending._EVERY", 0.02)


async def define(steer, llm):
    models = {
        "gpt": Model(provider="openai", name=GPT, base_url=llm.url),
        "spare": Model(provider="openai", name=GPT, base_url=f"{llm.url}/spare"),
        "claude": Model(provider="anthropic", name=SONNET, base_url=llm.url),
    }
    for name in "gpt", "claude":
        fallbacks = {"gpt": ["spare"]}
        await steer.define(Definition(name=name, model=name, models=models, fallbacks=fallbacks))
    return await steer.start("gpt", definition="gpt"), await steer.start("c", definition="claude")


async def ask(turn, api, stream=False):
    if api == "responses":
        answer = await turn.client.responses.create(model="m", input=HELLO, stream=stream)
    else:
        part = turn.client.messages if api == "anthropic" else turn.client.chat.completions
        answer = await part.create(model="m", messages=HELLO, max_tokens=9, stream=stream)
    return answer


async def total(steer, **options):
    rows = await collect(steer.usage(**options))
    return rows[0] if rows else None


async def costs(steer, dollars):
    async def is_there():
        return (row := await total(steer)) and row.cost == pytest.approx(dollars) and row

    return await until(is_there)


async def spend_records(steer):
    records = [each.record async for each in steer.journal(turns=True)]
    return [record for record in records if record.action == "spent"]


@pytest.mark.parametrize("seed", range(2))
async def test_usage_equals_the_providers_own_bill(site, steer, llm, monkeypatch, seed):
    """With two replicas, fallbacks, handovers, lost replies, and reports all along."""
    monkeypatch.setattr("loopsteer.client.turns.spending._DUE_AFTER", 0)
    await site.serve()
    billing, pick = Billing(llm, seed), random.Random(seed)
    gpt, claude = await define(steer, llm)
    llm.trouble = lambda r: (
        Refusal(503, {}) if r.api != "messages" and pick.random() < 0.1 else None
    )
    attempt = steer._caller.attempt

    async def lossy(name, command, *rest):
        reply = await attempt(name, command, *rest)
        if command.verb in ("report", "turn_end") and pick.random() < 0.3:
            raise OutcomeUnknown("outcome_unknown", "the reply was lost")
        return reply

    monkeypatch.setattr(steer._caller, "attempt", lossy)

    async def run(loop, adapter, apis, pick):
        async with adapter.steered(loop) as turn:
            for number in range(pick.randrange(2, 12)):
                with suppress(openai.InternalServerError):
                    answer = await ask(turn, pick.choice(apis), stream := pick.random() < 0.5)
                    await collect(answer) if stream else None
                if loop is gpt and (number == 0 or pick.random() < 0.1):
                    other = "spare" if turn.handle.model_alias == "gpt" else "gpt"
                    await loop.change(ChangeModel(other), handover=True)

    for number in range(4):  # each run has its own dice, so timing cannot change what it does
        await asyncio.gather(
            run(gpt, on_openai, ["chat", "responses"], random.Random(f"{seed} gpt {number}")),
            run(claude, on_anthropic, ["anthropic"], random.Random(f"{seed} claude {number}")),
        )
    row = await costs(steer, billing.dollars.total())
    assert (row.requests, row.estimated, row.unpriced) == (billing.requests, 0, 0)
    by_model = {row.group["model"]: row.cost async for row in steer.usage(by="model")}
    assert by_model == pytest.approx(billing.dollars)
    by_loop = [row.cost async for row in steer.usage(by=["label:none", "loop"], limit=1)]
    assert by_loop == pytest.approx([billing.dollars[SONNET], billing.dollars[GPT]])
    turns = await collect(steer.fleet_turns())
    assert sum(turn.cost or 0 for turn in turns) == pytest.approx(billing.dollars.total())
    assert any(turn.continues for turn in turns) and await spend_records(steer)


@on_each_api()
async def test_each_adapter_prices_each_request(steer, llm, start, framework, tools, api):
    billing, llm.script = Billing(llm, 0), [["lookup"], ["lookup"]]
    loop = await start(api, name=SONNET if api == "anthropic" else GPT, effort="none")
    async with framework.steered(loop):
        await framework.run(framework.agent(*tools.both))
    turn = await anext(steer.turns("a"))
    assert (turn.cost, turn.estimated) == (pytest.approx(billing.dollars.total()), 0)
    assert billing.requests == 3


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_a_stream_that_is_left_or_dies_or_is_never_answered_is_estimated(steer, llm, api):
    gpt, claude = await define(steer, llm)
    loop, adapter = (claude, on_anthropic) if api == "anthropic" else (gpt, on_openai)
    for trouble in "stalls", "late cut", "hangs":
        llm.trouble, before = lambda request, trouble=trouble: trouble, len(llm.requests)
        async with adapter.steered(loop) as turn:
            asking = asyncio.create_task(ask(turn, api, stream=True))
            await until(lambda before=before: len(llm.requests) > before)
            if trouble == "hangs":
                asking.cancel()
            else:
                stream = await asking
                with suppress(httpx2.ReadError, openai.APIConnectionError, APIConnectionError):
                    await (anext(stream) if trouble == "stalls" else collect(stream))
    turns = await collect(steer.turns(loop.id))
    assert [(turn.estimated, turn.cost > 0) for turn in turns] == [(1, True)] * 3
    assert turns[2].usage["input_tokens"] == pytest.approx(1000, abs=10)
    assert (await total(steer)).estimated == 3


async def test_a_server_that_tells_no_usage_is_estimated_at_the_tier_that_was_asked_for(steer, llm):
    gpt, _ = await define(steer, llm)
    llm.edit = lambda answer: answer.update(usage=None, model=GPT)
    for tier in "default", "flex":
        async with on_openai.steered(gpt) as turn:
            create, more = turn.client.chat.completions.create, {"x-words": "1000"}
            options = {"service_tier": tier, "stream": True, "extra_headers": more}
            await collect(await create(model="m", messages=HELLO, **options))
    usual, flex = await collect(steer.turns("gpt"))
    assert usual.usage["output_tokens"] == pytest.approx(1000, rel=0.1)
    assert (flex.cost, flex.estimated) == (pytest.approx(usual.cost / 2, rel=0.01), 1)


async def test_a_refusal_or_an_error_in_place_of_an_answer_costs_nothing(steer, llm):
    _, claude = await define(steer, llm)
    troubles = iter([Refusal(400, {}), "error", None])
    llm.trouble, billing = lambda request: next(troubles), Billing(llm, 0)
    async with on_anthropic.steered(claude) as turn:
        with pytest.raises(BadRequestError):
            await ask(turn, "anthropic")
        llm.edit, edit = lambda answer: setattr(llm, "edit", edit), llm.edit
        await collect(await ask(turn, "anthropic", stream=True))
    row = await costs(steer, billing.dollars.total())
    assert (row.requests, row.estimated) == (1, 0)


async def test_by_hand_each_record_is_a_request_and_what_is_not_told_is_unpriced(site, steer, llm):
    gpt, _ = await define(steer, llm)
    async with gpt.turn() as turn:
        for n in range(1, 16):
            turn.record(usage={"prompt_tokens": 30_000 * n, "completion_tokens": 1000})
    async with gpt.turn() as turn:
        turn.record(usage={"inputTokens": 900})
    async with gpt.run() as run:
        (await asyncio.wrap_future(run.request())).succeeded()
    assert [turn.cost async for turn in steer.turns("gpt")] == [pytest.approx(14.895), None, None]
    row = await total(steer)
    assert (row.turns, row.requests, row.unpriced) == (3, 17, 2)
    assert row.cost_per_turn == pytest.approx(14.895)
    assert "$14.89 and 2 turns unpriced" in (await site.cli("usage")).stdout
    assert not await spend_records(steer)


async def test_an_agent_that_speaks_the_protocol_has_each_request_priced_once(site, steer, llm):
    await define(steer, llm)
    began = now() - timedelta(days=1, seconds=5)
    stale = {"version": 1, "started_at": began.isoformat()}
    await site.ask("cmd.turn_start.gpt.js", {"turn": "t", "stale": stale})
    first = {"number": 1, "usage": MILLION, "at": began.isoformat()}
    second = {"number": 2, "usage": {"prompt_tokens": 1000, "service_tier": "priority"}}
    report = {"turns": [{"loop": "gpt", "turn": "t", "requests": [first]}]}
    replies = [await site.ask(f"cmd.report.gpt.{who}", report) for who in ("eve", "js", "js")]
    assert [reply["changed"] for reply in replies] == [False, True, False]
    assert ((await total(steer)).cost, (await anext(steer.turns("gpt"))).cost) == (5, 5)
    ending = {"turn": "t", "outcome": "done", "requests": [first, second]}
    assert (await site.ask("cmd.turn_end.gpt.js", ending))["ok"]
    assert [(row.turns, row.cost) async for row in steer.usage(by="day")] == [(1, 5), (0, 0.005)]
    assert (await total(steer, since=now() - timedelta(hours=1))).cost == 0.005


async def test_many_open_turns_share_a_record_and_add_none_while_they_think(steer, llm):
    gpt, _ = await define(steer, llm)
    async with AsyncExitStack() as stack:
        turns = [await stack.enter_async_context(gpt.turn()) for _ in range(130)]
        for turn in turns:
            turn.record(usage=MILLION)
        for _ in range(2):
            await steer._turns.spending.send()
        assert [len(record.data.turns) for record in await spend_records(steer)] == [128, 2]
        await costs(steer, 650)
    assert (await costs(steer, 650)).turns == 130


async def test_usage_gives_percentiles_of_a_turns_length(site, steer, loop):
    began = now() - timedelta(hours=1)
    for n in range(21):
        stale = {"version": 1, "started_at": began.isoformat()}
        await site.ask("cmd.turn_start.a.js", {"turn": f"t{n}", "stale": stale})
        ending = {"outcome": "done", "ended_at": (began + timedelta(seconds=5 * n)).isoformat()}
        await site.ask("cmd.turn_end.a.js", ending | {"turn": f"t{n}"})
    row = await total(steer)
    assert [row.p50_seconds, row.p95_seconds, row.p99_seconds] == pytest.approx([50, 95, 99])


async def test_spend_in_an_outage_is_counted_after_it_even_if_the_client_is_gone(
    site, llm, tmp_path, monkeypatch
):
    monkeypatch.setattr("loopsteer.client.turns.spending._DUE_AFTER", 0)
    async with site.replica():
        steer = await site.client(cache=tmp_path / "cache")
        gpt, _ = await define(steer, llm)
    async with gpt.turn() as turn:
        for count in 1, 2:
            turn.record(usage=MILLION)
            await until(lambda n=count: f'"requests":{n}' in str(cached(tmp_path / "cache")))
        assert [verb for verb, _ in cached(tmp_path / "cache")] == ["turn_start", "report"]
        # The copy is what a kill would leave.
        shutil.copytree(
            tmp_path / "cache", tmp_path / "left", ignore=shutil.ignore_patterns("*sender*")
        )
        with monkeypatch.context() as dead:
            dead.setattr(steer._caller, "attempt", never_answered)
            await site.serve()
            heir = await site.client(cache=tmp_path / "left")
            await costs(heir, 10)
        turn.record(usage=MILLION)
    assert (await costs(heir, 15)).requests == 3
    await until(lambda: not cached(tmp_path / "cache"))


def cached(folder):
    with closing(sqlite3.connect(next(folder.glob("*.sqlite3")))) as db:
        return db.execute("SELECT verb, body FROM outbox ORDER BY id").fetchall()


async def never_answered(*_):
    raise OutcomeUnknown("outcome_unknown", "no answer came")


RUNAWAY = """
import asyncio, sys
from loopsteer.client import connect

async def main(url, prefix, cache):
    async with connect(url, prefix=prefix, actor="bot", cache=cache) as steer:
        async with (await steer.controller("gpt")).turn(lease=1) as turn:
            for _ in range(24):
                turn.record(usage={"input_tokens": 100_000})
            print("spent", flush=True)
            await asyncio.Event().wait()

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_killed_clients_spend_outlives_a_restart_an_export_and_a_restore(
    site, new_site, llm, spawn, tmp_path, monkeypatch
):
    async with site.replica(), site.connect() as steer:
        await define(steer, llm)
        command = [sys.executable, "-c", RUNAWAY, site.url, site.prefix, tmp_path / "cache"]
        agent = await asyncio.to_thread(
            spawn, Process(command, tmp_path / "log", "spent", cwd=ROOT)
        )
        assert ((await costs(steer, 6)).turns, len(await spend_records(steer))) == (0, 1)
        agent.kill()

        async def lapse_is_recorded():
            return [e async for e in steer.journal(turns=True) if e.record.kind == "turn"][1:]

        await until(lapse_is_recorded)
    monkeypatch.setattr("loopsteer.projections.live.turn_book.UNHEARD_FOR", timedelta())
    async with site.replica(), site.connect() as steer:
        assert (await costs(steer, 6)).requests == 24
        for turns in steer.turns("gpt"), steer.fleet_turns():
            assert [(turn.outcome, turn.cost) async for turn in turns] == [("abandoned", 6)]
        for name, words in ("journal", ()), ("turns", ("--turns",)):
            (tmp_path / name).write_text((await site.cli("export", *words)).stdout)
    copy = await new_site()
    done = await copy.cli("restore", tmp_path / "journal", "--turns", tmp_path / "turns", "--json")
    assert json.loads(done.stdout)["ok"]
    await copy.serve()
    await costs(await copy.client(), 6)
