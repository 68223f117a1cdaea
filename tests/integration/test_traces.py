"""A run's spans, as an in-memory exporter gets them."""

import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopsteer.client import ChangeModel, blocking
from loopsteer.client.adapters.openai import steered
from loopsteer.events.model import Price
from tests.harness.gateway import TOKEN, Talk, gateway_for, http_for
from tests.harness.llm import Refusal
from tests.harness.processes import LOOPSTEER, Process, free_port
from tests.harness.steering import on_each_api
from tests.harness.waiting import collect, refused, until

pytest_plugins = ["tests.harness.steering"]

SECRET = "the customer's secret"
CALLER = f"00-{'ab' * 16}-{'cd' * 8}-01"
MALFORMED = "nonsense", f"ff{CALLER[2:]}", CALLER[:40], f"{CALLER}-x", CALLER.replace("cd", "00")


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
        for header in CALLER, *MALFORMED:
            talk = Talk(http, prompt=header)
            talk.headers["traceparent"] = header
            await talk.step()
    assert [turn.trace_id async for turn in steer.turns("a")] == ["ab" * 16] + [None] * 5


async def test_a_malformed_traceparent_begins_a_trace_that_the_turn_names(steer, start, traced):
    await start()
    async with gateway_for(steer) as server, http_for(server.url) as http:
        for header in MALFORMED:
            talk = Talk(http, prompt=header)
            talk.headers["traceparent"] = header
            await talk.step()
    spans = {f"{span.context.trace_id:032x}" for span in traced.named("turn")}
    assert {turn.trace_id async for turn in steer.turns("a")} == spans - {"ab" * 16}


@on_each_api(apis=("openai-responses", "anthropic"))
async def test_each_request_is_one_span_whatever_made_it(kind, api, start, traced):
    framework = kind(streamed=True)
    async with framework.steered(await start(api)):
        await framework.run(framework.agent())
    chat, turn = traced.exporter.get_finished_spans()
    assert (chat.name, chat.parent.span_id) == ("chat one", turn.context.span_id)
    assert chat.attributes["gen_ai.usage.output_tokens"] == 2


async def test_a_request_names_its_providers_own_endpoint_and_each_kind_of_token(start, traced):
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 4, "output_tokens": 3}
    answer = {"choices": [{"message": {"content": "Hi"}}], "usage": usage | {"reasoning_tokens": 2}}
    mock = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer))
    loop, keys = await start(first={"base_url": ""}), {"https://api.openai.com/v1": "made-up"}
    async with steered(loop, keys=keys, http_client=httpx2.AsyncClient(transport=mock)) as run:
        await ask(run)
    assert {
        "server.address": "api.openai.com",
        "server.port": 443,
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.cache_creation.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 2,
    }.items() <= dict(traced.named("chat")[0].attributes).items()


async def test_a_disabled_sdk_gives_a_turn_no_trace_id(steer, loop, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", TracerProvider())
    async with loop.turn():
        pass
    assert [turn.trace_id async for turn in steer.turns("a")] == [None]


async def test_the_gateway_command_exports_to_the_collector_that_its_variables_name(
    site, start, spawn, tmp_path
):
    received = []

    async def collect_spans(request):
        received.extend(ExportTraceServiceRequest.FromString(await request.read()).resource_spans)
        return web.Response()

    await start()
    async with RawTestServer(collect_spans) as collector:
        port, env = free_port(), {"NATS_URL": site.url, "LOOPSTEER_GATEWAY_TOKEN": TOKEN}
        env["OTEL_EXPORTER_OTLP_ENDPOINT"] = str(collector.make_url("/"))
        command = [*LOOPSTEER, "gateway", "--port", port, "--prefix", site.prefix]
        gateway = await asyncio.to_thread(spawn, Process(command, tmp_path / "log", "ready", env))
        async with http_for(f"http://127.0.0.1:{port}") as http:
            talk = Talk(http, prompt=SECRET)
            talk.headers["traceparent"] = CALLER
            await talk.step()
        assert await asyncio.to_thread(gateway.stop) == 0
    spans = [span for each in received for scope in each.scope_spans for span in scope.spans]
    assert {span.name: span.trace_id.hex() for span in spans} == {
        "turn d": "ab" * 16,
        "chat one": "ab" * 16,
    }
    assert "loopsteer-gateway" in str(received) and "secret" not in str(received)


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
