"""LangChain's ordinary features send and give the same, steered or not."""

import asyncio
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent, middleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic.middleware import (
    AnthropicPromptCachingMiddleware,
    StateClaudeMemoryMiddleware,
)
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import Command, interrupt

from loopsteer.client.adapters.langchain import SteeredModel, Steering, steered
from tests.harness import features
from tests.harness.features import Features, Verdict, without_chance
from tests.harness.frameworks import MODEL_NAMES, plain_chat_model

pytest_plugins = ["tests.harness.steering"]
llm = features.replaying_llm
pytestmark = pytest.mark.filterwarnings("ignore")

GO = {"messages": [("user", "go")]}
THREAD = {"configurable": {"thread_id": "1"}}
feature = Features(MODEL_NAMES)
lookup = tool(features.lookup)


@tool
def confirm() -> str:
    """Asks a person."""
    return interrupt("sure?")


@feature(temperature=0.2, max_tokens=77)
async def sampling_and_stop(it):
    return await it.model.ainvoke("go", stop=["END"])


@feature()
async def blocking_batch_and_stream(it):
    return await asyncio.to_thread(lambda: (it.model.batch(["go"]), [*it.model.stream("go")]))


@feature(["lookup"])
async def stream_with_a_tool_call(it):
    return [chunk async for chunk in it.model.bind_tools([lookup]).astream("go")]


@feature(["lookup"])
async def forced_strict_tool(it):
    options = {"tool_choice": "lookup", "strict": True, "parallel_tool_calls": False}
    return await it.model.bind_tools([lookup], **options).ainvoke("go")


@feature()
async def image_and_document(it):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    pdf = {"type": "file", "base64": "AAAA", "mime_type": "application/pdf", "filename": "a.pdf"}
    return await it.model.ainvoke([HumanMessage([{"type": "text", "text": "See"}, image, pdf])])


@feature()
async def json_schema(it):
    options = {"method": "json_schema", "strict": True, "include_raw": True}
    return await it.model.with_structured_output(Verdict, **options).ainvoke("go")


@feature()
async def json_schema_streamed(it):
    structured = it.model.with_structured_output(Verdict.model_json_schema(), method="json_schema")
    return [each async for each in structured.astream("go")]


@feature(apis=["openai", "openai-responses"])
async def openais_default_and_json_mode(it):
    default = it.model.with_structured_output(Verdict)
    json_mode = it.model.with_structured_output(method="json_mode")
    return await default.ainvoke("go"), await json_mode.ainvoke("go")


@feature(["Verdict"])
async def function_calling(it):
    return await it.model.with_structured_output(Verdict, method="function_calling").ainvoke("go")


@feature(["lookup", "lookup"], ["lookup"])
async def parallel_tools(it):
    return await it.agent([lookup], system_prompt="Own.").ainvoke(GO)


@feature(["lookup"])
async def streamed_agent(it):
    stream = it.agent([lookup]).astream(GO, stream_mode="messages")
    return [message async for message, _ in stream]


@feature(["lookup"], output_version="v1")
async def standard_content_blocks(it):
    return await it.agent([lookup]).ainvoke(GO)


@feature(["lookup"])
async def event_protocol(it):
    run = await it.agent([lookup]).astream_events(GO, version="v3")
    return await run.output()


@feature(["lookup"])
async def response_format_by_profile(it):
    return await it.agent([lookup], response_format=Verdict).ainvoke(GO)


@feature()
async def provider_strategy(it):
    return await it.agent([], response_format=ProviderStrategy(Verdict, strict=True)).ainvoke(GO)


@feature(["lookup"], ["Verdict"])
async def tool_strategy(it):
    return await it.agent([lookup], response_format=ToolStrategy(Verdict)).ainvoke(GO)


@feature(["lookup"], apis=["anthropic"])
async def caching_middleware(it):
    caching = AnthropicPromptCachingMiddleware(ttl="1h", unsupported_model_behavior="raise")
    return await it.agent([lookup], caching, system_prompt="Own.").ainvoke(GO)


@feature(apis=["anthropic"], betas=["some-beta"])
async def cache_marks_by_hand(it):
    marked = {"type": "text", "text": "Own.", "cache_control": {"type": "ephemeral"}}
    return await it.model.ainvoke([SystemMessage([marked]), "go"])


@feature(apis=["openai", "openai-responses"], service_tier="flex", store=False)
async def cache_key_and_headers(it):
    return await it.model.ainvoke("go", prompt_cache_key="k", extra_headers={"x-own": "1"})


@feature(["memory"], apis=["anthropic"])
async def anthropics_memory_tool(it):
    return await it.agent([], StateClaudeMemoryMiddleware()).ainvoke(GO)


@feature()
async def summarizer(it):
    summarizing = middleware.SummarizationMiddleware(
        it.model, trigger=("fraction", 0.0001), keep=("messages", 1)
    )
    long = [("user", "word " * 200), ("ai", "Yes."), ("user", "go")]
    result = await it.agent([], summarizing).ainvoke({"messages": long})
    assert "summary" in result["messages"][0].text
    return result


@feature(["lookup", "confirm"])
async def resumed_from_a_checkpoint(it):
    agent = it.agent([lookup, confirm], checkpointer=InMemorySaver())
    await agent.ainvoke(GO, THREAD)
    return await agent.ainvoke(Command(resume="yes"), THREAD)


@feature(["lookup"])
async def approval_middleware(it):
    asking = middleware.HumanInTheLoopMiddleware({"lookup": True})
    agent = it.agent([lookup], asking, checkpointer=InMemorySaver())
    await agent.ainvoke(GO, THREAD)
    return await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)


@feature(["lookup", "lookup"])
async def graph_by_hand(it):
    model = it.model.bind_tools([lookup])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([lookup]))
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "think").add_edge("tools", "think")
    return await graph.add_conditional_edges("think", tools_condition).compile().ainvoke(GO)


@feature(["lookup"])
async def react_agent_with_bound_tools(it):
    model = it.model.bind_tools([lookup], parallel_tool_calls=False)
    return await create_react_agent(model, [lookup]).ainvoke(GO)


def using(model, *last):
    def agent(tools, *first, **options):
        return create_agent(model, tools, middleware=[*first, *last], **options)

    return SimpleNamespace(model=model, agent=agent)


async def compare(llm, loop, script, program, bare, given):
    async def run(it):
        llm.script = [*script]
        return without_chance(await program(it))

    async def in_block():
        async with steered(loop):
            return await run(given)

    await llm.compare(lambda: run(using(bare)), in_block)


@feature.each
async def test_a_feature_is_the_same_steered(start, llm, program, script, settings, api):
    loop = await start(api, MODEL_NAMES[api], ["lookup", "confirm", "memory"], "none", None)
    plain = plain_chat_model(llm, api, **settings)
    for given in using(SteeredModel(**settings), Steering()), using(plain):
        await compare(llm, loop, script, program, plain, given)


@pytest.mark.parametrize(
    ("api", "settings"),
    [
        ("openai", {"reasoning_effort": "high", "seed": 3, "extra_body": {"own": 1}}),
        ("openai", {"reasoning_effort": "high", "streaming": True, "default_query": {"a": "1"}}),
        ("openai-responses", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("openai-responses", {"reasoning_effort": "high", "use_previous_response_id": True}),
        ("anthropic", {"effort": "high", "thinking": {"type": "adaptive", "display": "omitted"}}),
    ],
)
async def test_a_reasoning_model_of_the_agents_own_keeps_its_settings(start, llm, api, settings):
    name = "claude-sonnet-4-6" if api == "anthropic" else "gpt-5"
    loop = await start(api, name)
    plain = plain_chat_model(llm, api, model=name, default_headers={"x-own": "1"}, **settings)
    for given in using(plain, Steering()), using(plain):
        await compare(
            llm, loop, [["lookup"]], lambda it: it.agent([lookup]).ainvoke(GO), plain, given
        )
