"""The Agents SDK's tracing would upload prompts to OpenAI, so a block has it off unless asked."""

from contextlib import nullcontext

import agents
import pytest
from agents.tracing import setup
from agents.tracing.provider import DefaultTraceProvider

from tests.harness.frameworks import OpenAiAgents

pytest_plugins = ["tests.harness.steering"]


class Kept(agents.TracingProcessor):
    """Stands where the SDK's uploader does."""

    def __init__(self):
        self.kinds = []

    def on_trace_start(self, trace):
        self.kinds.append(trace.name)

    def on_span_end(self, span):
        self.kinds.append(span.span_data.type)

    on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture
def traced(monkeypatch):
    provider = DefaultTraceProvider()  # it has no processor but ours
    provider.register_processor(kept := Kept())
    provider.set_disabled(False)
    monkeypatch.setattr(setup, "GLOBAL_TRACE_PROVIDER", provider)
    return kept.kinds


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("outer", [[], ["outer"]])
async def test_nothing_in_a_block_is_traced(start, llm, tools, kind, traced, streamed, outer):
    framework, llm.script = OpenAiAgents(streamed), [["lookup"]]
    with agents.trace("outer") if outer else nullcontext():
        async with kind(False).steered(await start("openai")):
            await framework.run(framework.agent(*tools.both))
            with agents.custom_span("by hand"), agents.trace("inner"):
                await framework.run(framework.agent())
    assert (traced, len(llm.requests)) == (outer, 3)


async def test_a_block_may_ask_for_tracing(start, traced):
    framework = OpenAiAgents(False)
    async with framework.steered(await start(), tracing=True):
        await framework.run(framework.agent())
    assert "generation" in traced


async def test_after_a_block_tracing_is_as_it_was(start, llm, traced):
    framework = OpenAiAgents(True)
    with agents.trace("outer"):
        async with framework.steered(await start()):
            await framework.run(framework.agent())
        await framework.run(framework.agent(model=framework.own_model(llm)))
    assert traced.count("generation") == 1
