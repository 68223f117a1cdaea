"""A block holds LangChain's tools and chat models to the turn, however a graph is wired."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai.middleware import OpenAIPromptCachingMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai import Agent
from pydantic_ai.ext.langchain import tool_from_langchain

from loopsteer.client import ToolLimitExceeded, ToolNotAllowed
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters.langchain import SteeredModel, Steering, steered
from loopsteer.events.model import Caps, Limits
from tests.harness import features
from tests.harness.features import Verdict
from tests.harness.frameworks import MODEL_NAMES, plain_chat_model
from tests.harness.llm import Refusal

pytest_plugins = ["tests.harness.steering"]
llm = features.replaying_llm

GO = {"messages": [("user", "go")]}
THREAD = {"configurable": {"thread_id": "1"}}
each_api = pytest.mark.parametrize("api", MODEL_NAMES)


@pytest.fixture(params=["async", "blocking"])
def invoke(request):
    if request.param == "async":
        return lambda runnable, *args: runnable.ainvoke(*args)
    return lambda runnable, *args: asyncio.to_thread(runnable.invoke, *args)


def noting(ran, name, first=lambda: None):
    def run():
        first()
        ran.append(name)
        return "ok"

    async def run_async():
        return run()

    return StructuredTool.from_function(run, run_async, name=name, description="A tool")


def graph_with(tools, node):
    model = SteeredModel().bind_tools(tools)
    graph = StateGraph(MessagesState).add_node("tools", node)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile(InMemorySaver())


def by_hand(tool):
    return lambda state: {"messages": [*map(tool.invoke, state["messages"][-1].tool_calls)]}


def agent_with(*middleware, model=None):
    return lambda tool: create_agent(
        model or SteeredModel(), [tool], middleware=middleware, checkpointer=InMemorySaver()
    )


STEERING = Steering()
WIRINGS = {
    "ToolNode": lambda tool: graph_with([tool], ToolNode([tool])),
    "wrapped ToolNode": lambda tool: graph_with(
        [tool],
        ToolNode(
            [tool], wrap_tool_call=STEERING.wrap_tool_call, awrap_tool_call=STEERING.awrap_tool_call
        ),
    ),
    "invoke in a node": lambda tool: graph_with([tool], by_hand(tool)),
    "agent": agent_with(),
    "agent with Steering": agent_with(ToolRetryMiddleware(), STEERING),
}
each_wiring = pytest.mark.parametrize("wire", WIRINGS.values(), ids=WIRINGS)


@each_wiring
async def test_a_call_approved_after_its_mode_was_left_does_not_run(start, llm, wire, invoke):
    ran, loop, llm.script = [], await start(), [["lookup"]]
    graph = wire(noting(ran, "lookup", lambda: interrupt("sure?")))
    async with steered(loop):
        await invoke(graph, GO, THREAD)
    await loop.set_mode("pay")
    async with steered(loop):
        await invoke(graph, Command(resume="yes"), THREAD)
    assert ran == []
    assert 'not available in mode "pay"' in llm.requests[-1].results[0]


@each_wiring
async def test_a_call_counts_once_though_it_pauses(start, llm, wire, invoke):
    ran, llm.script = [], [["lookup"], ["lookup"]]
    graph = wire(noting(ran, "lookup", lambda: interrupt("sure?")))
    async with steered(await start(calls=2, parallel=1)) as turn:
        for given in GO, Command(resume="yes"), Command(resume="yes"):
            await invoke(graph, given, THREAD)
    assert (ran, turn.budget.calls) == (["lookup"] * 2, 2)


async def test_the_programs_own_calls_keep_to_the_mode_and_limits_only_in_a_block(start, invoke):
    ran = []
    lookup, refund = noting(ran, "lookup"), noting(ran, "refund")
    async with steered(await start(calls=1)):
        with pytest.raises(ToolNotAllowed):
            await invoke(refund, {})
        await invoke(lookup, {})
        with pytest.raises(ToolLimitExceeded):
            await invoke(lookup, {})
    await invoke(refund, {})
    assert ran == ["lookup", "refund"]


async def test_a_tool_in_the_mode_cannot_run_one_outside_it(start, invoke):
    ran = []
    lookup = noting(ran, "lookup", lambda: noting(ran, "refund").invoke({}))
    async with steered(await start()):
        with pytest.raises(ToolNotAllowed, match="refund"):
            await invoke(lookup, {})
    assert ran == []


async def test_middleware_that_answers_a_call_itself_keeps_to_the_mode(start, llm):
    ran, llm.script = [], [["refund"]]

    @wrap_tool_call
    async def answering(request, handler):
        ran.append(request.tool_call["name"])
        return ToolMessage("ok", tool_call_id=request.tool_call["id"])

    async with steered(await start()):
        await agent_with(answering, STEERING)(noting(ran, "refund")).ainvoke(GO, THREAD)
    assert ran == []


async def test_a_tool_that_another_framework_runs_counts_once(start, llm):
    ran, llm.script = [], [["lookup"]]
    async with steered(await start(parallel=1)) as turn:
        await Agent(tools=[tool_from_langchain(noting(ran, "lookup"))]).run("go")
    assert (ran, turn.budget.calls) == (["lookup"], 1)


async def test_a_plain_tool_node_keeps_to_parallel(start, tools):
    lookup = StructuredTool.from_function(coroutine=tools.both[0], description="A tool")
    calls = [{"name": "lookup", "args": {}, "id": str(n)} for n in range(3)]
    graph = StateGraph(MessagesState).add_node(ToolNode([lookup])).add_edge(START, "tools")
    async with steered(await start(parallel=1)) as turn:
        await graph.compile().ainvoke({"messages": [AIMessage("", tool_calls=calls)]})
    assert (tools.most, turn.budget.calls) == (1, 3)


async def test_a_blocking_call_does_not_wait_for_a_slot_on_the_event_loop(start):
    async with steered(await start(parallel=1)) as turn:
        release = asyncio.Event()
        holder = asyncio.create_task(turn.budget.run("helper", lambda: _after(release)))
        await asyncio.sleep(0)
        with pytest.raises(CannotEnforce, match="ainvoke"):
            noting([], "lookup").invoke({})
        release.set()
        await holder


async def _after(event):
    await event.wait()
    return "ok"


async def test_any_chat_model_is_steered_and_a_text_model_is_refused(start, llm, invoke):
    model = FakeListChatModel(responses=["own"])
    async with steered(await start()):
        assert (await invoke(model, "go")).text == llm.text
        assert "".join([chunk.text async for chunk in model.astream("go")]) == llm.text
        with pytest.raises(CannotEnforce, match="not take no_such"):
            await invoke(model.bind(no_such=1), "go")
        with pytest.raises(CannotEnforce, match="no chat model"):
            await invoke(FakeListLLM(responses=["own"]), "go")
    assert (await invoke(model, "go")).text == "own"
    assert [request.model for request in llm.requests] == ["one"] * 2


OWN = {
    "openai": {"seed": 1, "n": 1, "service_tier": "flex", "stop": ["END"], "logit_bias": {1: 1}},
    "openai-responses": {"include": ["reasoning.encrypted_content"], "truncation": "auto"},
    "anthropic": {"top_k": 3, "betas": ["b"], "context_management": {"edits": []}, "stop": ["END"]},
}


@pytest.mark.filterwarnings("ignore")
@each_api
@pytest.mark.parametrize("own_api", OWN)
async def test_one_providers_options_do_not_reach_another(start, llm, api, own_api):
    own = plain_chat_model(
        llm,
        own_api,
        base_url=f"{llm.url}/own",
        max_tokens=77,
        default_headers={"x-secret": "1"},
        **OWN[own_api],
    )
    lookup = noting([], "lookup")
    caching = AnthropicPromptCachingMiddleware(), OpenAIPromptCachingMiddleware()
    async with steered(await start(api, effort="none", efforts=None)):
        for middleware in caching, (*caching, STEERING):
            llm.script = [["lookup"]]
            await create_agent(own, [lookup], middleware=middleware, system_prompt="A").ainvoke(GO)
        forced = own.bind_tools([lookup], tool_choice="lookup", parallel_tool_calls=False)
        await forced.ainvoke("go")
        structured = own.with_structured_output(Verdict, method="json_schema")
        assert await structured.ainvoke("go") == Verdict(paid=True)
        assert [each async for each in structured.astream("go")][-1] == Verdict(paid=True)
    foreign = set() if (api == "anthropic") == (own_api == "anthropic") else {*OWN[own_api]}
    for request in llm.requests:
        assert (request.model, "x-secret" in request.headers) == ("one", False)
        assert 77 in request.body.values()
        assert not (foreign - {"stop"}) & request.body.keys()
    assert ("cache_control" in llm.requests[0].text) == (api == "anthropic")
    assert "lookup" in str(llm.requests[4].body["tool_choice"])
    assert "json_schema" in llm.requests[5].text


@pytest.mark.parametrize(("api", "other"), [("anthropic", "openai"), ("openai", "anthropic")])
async def test_caching_and_structured_output_move_to_another_api_in_mid_call(
    start, llm, api, other
):
    second = {"provider": other, "api_format": other}
    terms = {"fallbacks": {"first": ["second"]}}
    loop = await start(api, MODEL_NAMES[api], second=second, terms=terms)
    llm.trouble = lambda request: request.model != "two" and Refusal(503, {"message": "Down"})
    middleware = [AnthropicPromptCachingMiddleware(), STEERING]
    agent = create_agent(
        SteeredModel(), middleware=middleware, system_prompt="A", response_format=Verdict
    )
    async with steered(loop):
        assert (await agent.ainvoke(GO))["structured_response"] == Verdict(paid=True)
    assert "cache_control" not in llm.requests[-1].text
    async with steered(loop):
        structured = SteeredModel().with_structured_output(Verdict, method="json_schema")
        assert await structured.ainvoke("go") == Verdict(paid=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("own_api", [None, "openai", "anthropic"])
async def test_a_claude_that_thinks_and_calls_no_tool_is_an_error_and_not_none(start, llm, own_api):
    model = plain_chat_model(llm, own_api) if own_api else SteeredModel()
    async with steered(await start("anthropic")):
        with pytest.raises(OutputParserException, match="json_schema"):
            await model.with_structured_output(Verdict, method="function_calling").ainvoke("go")
    assert llm.requests[0].body.get("tool_choice", {"type": "auto"})["type"] == "auto"


@each_api
async def test_openais_caching_middleware_goes_by_the_turns_model(start, llm, api, monkeypatch):
    monkeypatch.setattr(
        "langchain_openai.middleware.prompt_caching._supports_prompt_cache_key", lambda _: True
    )
    caching = OpenAIPromptCachingMiddleware(prompt_cache_key=lambda _: "k")
    async with steered(await start(api)):
        await create_agent(SteeredModel(), middleware=[caching, STEERING]).ainvoke(GO)
    assert llm.requests[0].body.get("prompt_cache_key") == (None if api == "anthropic" else "k")


async def test_the_own_models_sampling_is_left_out_for_a_claude_that_takes_none(start, llm):
    async with steered(await start("anthropic", "claude-opus-5-5")):
        await plain_chat_model(llm, "openai", temperature=0.2).ainvoke("go")
    assert "temperature" not in llm.requests[0].body


@pytest.mark.parametrize(
    "kept", [{"previous_response_id": "r"}, {"thread": {"previous_message_id": "m"}}], ids=str
)
async def test_history_that_another_api_keeps_is_refused_and_not_left_out(start, llm, kept):
    own = plain_chat_model(llm, "anthropic" if "thread" in kept else "openai", model_kwargs=kept)
    async with steered(await start()):
        for model in own, SteeredModel().bind(**kept):
            with pytest.raises(CannotEnforce, match="whole history"):
                await model.ainvoke("go")


@pytest.mark.parametrize("own", [False, True])
async def test_the_summarizer_goes_by_the_window_of_the_turns_model(start, llm, own):
    model = plain_chat_model(llm, "openai") if own else SteeredModel()
    summarizer = SummarizationMiddleware(model, trigger=("fraction", 0.5), keep=("messages", 1))
    agent = create_agent(model, middleware=[summarizer])
    long = {"messages": [("user", "word " * 400), ("ai", "Yes."), ("user", "go")]}
    small, large = ({"limits": Limits(window_tokens=tokens)} for tokens in (500, 50_000))
    loop = await start(first=small, second=large)
    async with steered(loop):
        await agent.ainvoke(long)
    await loop.set_mode("pay")
    async with steered(loop):
        await agent.ainvoke(long)
    assert [request.model for request in llm.requests] == ["one", "one", "two"]


async def test_the_summarizer_says_so_if_the_window_is_unknown(start):
    summarizer = SummarizationMiddleware(SteeredModel(), trigger=("fraction", 0.5))
    async with steered(await start()):
        with pytest.warns(UserWarning, match="max_input_tokens"):
            await create_agent(SteeredModel(), middleware=[summarizer]).ainvoke(GO)


async def test_an_agent_with_tools_needs_structured_output_with_tools_declared(start, llm):
    async with steered(await start(first={"caps": Caps(structured_output=True)})):
        await create_agent(SteeredModel(), response_format=Verdict).ainvoke(GO)
        llm.script = [["Verdict"]]
        tools = [noting([], "lookup")]
        await create_agent(SteeredModel(), tools, response_format=Verdict).ainvoke(GO)
    assert [request.tools for request in llm.requests] == [[], ["lookup", "Verdict"]]
