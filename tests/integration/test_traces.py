"""A run's spans, as an in-memory exporter gets them."""

import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopsteer.client import ChangeModel, blocking
from loopsteer.client.adapters.openai import steered
from loopsteer.events.model import Price
from tests.harness.gateway import Talk, gateway_for, http_for
from tests.harness.llm import Refusal
from tests.harness.waiting import collect, refused, until

pytest_plugins = ["tests.harness.steering"]

SECRET = "the customer's secret"
CALLER = f"00-{'ab' * 16}-{'cd' * 8}-01"


class Traced:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def named(self, word):
        spans = [s for s in self.exporter.get_finished_spans() if s.name.split()[0] == word]
        return sorted(spans, key=lambda span: span.start_time)


@pytest.fixture
def traced(monkeypatch):
    traced = Traced()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", traced.provider)  # the public setter works once
    return traced


@pytest.fixture
async def failing(llm, start):
    """A loop whose own model is down, and quotes the prompt in its error."""
    llm.trouble = lambda request: (
        Refusal(503, {"message": SECRET}) if request.model == "one" else None
    )
    second = {"price": Price(input=1e6, output=1e6)}
    return await start(second=second, terms={"fallbacks": {"first": ["second"]}})


async def check_a_fallback(traced, steer, trace_id, parent_id):
    old, new = await until(lambda: len(turns := traced.named("turn")) == 2 and turns)
    *failed, good = traced.named("chat")
    assert {span.context.trace_id for span in (old, new, *failed, good)} == {trace_id}
    assert (old.parent.span_id, new.parent.span_id) == (parent_id, parent_id)
    assert {span.parent.span_id for span in failed} == {old.context.span_id}
    assert good.parent.span_id == new.context.span_id
    assert new.links[0].context.span_id == old.context.span_id

    records = await collect(steer.turns("a"))
    assert [turn.trace_id for turn in records] == [f"{trace_id:032x}"] * 2
    assert (old.attributes["error.type"], old.status.is_ok) == ("server", False)
    assert dict(new.attributes) == {
        f"loopsteer.{name}": value
        for name, value in {
            "loop": "a",
            "turn": records[1].turn,
            "version": 1,
            "mode": "look",
            "definition": "d",
            "revision": 1,
            "model": "two",
            "effort": "high",
            "continues": records[0].turn,
            "fallback": "second",
            "outcome": "done",
            "stale": False,
            "cost": 7,
            "estimated": False,
        }.items()
    }
    assert (failed[0].name, failed[0].status.is_ok) == ("chat one", False)
    assert {"error.type": "server", "http.response.status_code": 503}.items() <= dict(
        failed[0].attributes
    ).items()
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "two",
        "gen_ai.response.model": "two-served",
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.output_tokens": 2,
    }.items() <= dict(good.attributes).items()
    assert "secret" not in "".join(span.to_json() for span in traced.exporter.get_finished_spans())


async def ask(run):
    messages = [{"role": "user", "content": SECRET}]
    return await run.client.chat.completions.create(model="m", messages=messages)


async def test_an_adapters_run_that_falls_back_is_one_trace(steer, failing, traced):
    with traced.span("app") as app:
        async with steered(failing) as run:
            await ask(run)
            with traced.span("tool"):
                pass
        assert trace.get_current_span() is app
    await check_a_fallback(traced, steer, app.context.trace_id, app.context.span_id)
    assert traced.named("tool")[0].parent.span_id == traced.named("turn")[1].context.span_id


async def test_the_gateway_continues_its_callers_trace(steer, failing, traced):
    async with gateway_for(steer) as server, http_for(server.url) as http:
        talk = Talk(http, prompt=SECRET)
        talk.headers["Traceparent"] = CALLER
        await talk.step()
    await check_a_fallback(traced, steer, int("ab" * 16, 16), int("cd" * 8, 16))


async def test_a_gateway_with_no_opentelemetry_still_records_the_trace_id(steer, start):
    await start()
    async with gateway_for(steer) as server, http_for(server.url) as http:
        for header in CALLER, "nonsense":
            talk = Talk(http, prompt=header)
            talk.headers["traceparent"] = header
            await talk.step()
    assert [turn.trace_id async for turn in steer.turns("a")] == ["ab" * 16, None]


async def test_a_handover_shows_and_needs_no_span_around_it(llm, start, traced):
    loop, llm.hangs = await start(), True
    async with steered(loop) as run:
        asking = asyncio.create_task(ask(run))
        await until(lambda: llm.requests)
        llm.hangs = False
        await loop.change(ChangeModel("second"), handover=True)
        await asking
    (old, new), (dropped, _) = traced.named("turn"), traced.named("chat")
    assert (old.parent, new.context.trace_id) == (None, old.context.trace_id)
    assert (new.attributes["loopsteer.handover"], new.attributes["loopsteer.version"]) == (True, 2)
    assert dropped.attributes["loopsteer.cancelled"] and dropped.status.is_ok


async def test_a_blocking_turn_is_the_parent_of_what_runs_in_it(site, steer, loop, traced):
    def work():
        with (
            blocking.connect(site.url, prefix=site.prefix) as own,
            traced.span("app"),
            own.controller("a").turn(),
            traced.span("tool"),
        ):
            pass

    await asyncio.to_thread(work)
    [app], [turn], [tool] = map(traced.named, ("app", "turn", "tool"))
    assert (turn.parent.span_id, tool.parent.span_id) == (app.context.span_id, turn.context.span_id)


async def test_a_refused_turn_and_a_request_left_under_way_end_their_spans(loop, traced):
    async with loop.run() as run:
        await asyncio.wrap_future(run.request())
    await loop.stop()
    with refused("loop_exited"):
        async with loop.turn():
            pass
    assert traced.named("chat")[0].attributes["loopsteer.cancelled"]
    assert traced.named("turn")[1].attributes["error.type"] == "loop_exited"


async def test_without_opentelemetry_none_of_it_is_loaded(site, loop):
    program = f"""
import json, sys
from loopsteer.client.blocking import connect
with connect({site.url!r}, prefix={site.prefix!r}) as steer, steer.controller("a").run() as run:
    run.request().result().succeeded()
print(json.dumps([name for name in sys.modules if name.startswith("opentelemetry")]))
"""
    output = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", program])
    assert json.loads(output) == []
