"""What each framework or SDK has of its own: fallbacks, limits, structured answers, helpers."""

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel

from loopsteer.client import ToolLimitExceeded, ToolNotAllowed
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter
from loopsteer.client.adapters.langchain import SteeredModel, Steering, steered
from tests.harness.frameworks import LangChain, OpenAiAgents, PydanticAi
from tests.harness.llm import Refusal

pytest_plugins = ["tests.harness.steering"]

GO = [{"role": "user", "content": "go"}]


class Verdict(pydantic.BaseModel):
    """A verdict."""

    paid: bool = True


def with_own_fallback(name, llm):
    if name == "ModelFallbackMiddleware":
        middleware = [Steering(), ModelFallbackMiddleware(LangChain(False).own_model(llm))]
        return create_agent(SteeredModel(), middleware=middleware).ainvoke({"messages": GO})
    own = PydanticAi(False).own_model(llm)
    if name == "FallbackModel":
        return pydantic_ai.Agent(FallbackModel(own, own)).run("go")
    return pydantic_ai.Agent(capabilities=[ModelFallback(own)]).run("go")


@pytest.mark.parametrize("name", ["FallbackModel", "ModelFallback", "ModelFallbackMiddleware"])
async def test_a_frameworks_own_fallback_is_set_aside_aloud(start, llm, name):
    llm.trouble = lambda _: Refusal(402, {"message": "Pay first"})
    async with steered(await start()):
        with (
            pytest.warns(UserWarning, match=f"{name} has no effect"),
            pytest.raises(Exception, match=r"Pay first|declare `fallbacks`"),
        ):
            await with_own_fallback(name, llm)
    assert [request.model for request in llm.requests] == ["one"]


async def test_a_max_turns_that_the_program_chose_holds_even_if_it_is_the_default(
    start, llm, tools
):
    llm.script = [["lookup"]] * 99
    async with steered(await start()):
        for framework in (OpenAiAgents(False), OpenAiAgents(True)):
            with pytest.raises(agents.MaxTurnsExceeded):
                await framework.run(framework.agent(*tools.both), max_turns=10)
    assert len(tools.ran) == 20


@pytest.mark.parametrize("way", ["pydantic-ai", "agent", "model"])
async def test_a_structured_answer_is_no_tool_call(start, llm, way):
    llm.script = [["final_result" if way == "pydantic-ai" else "Verdict"]]
    async with steered(await start()) as turn:
        if way == "pydantic-ai":
            verdict = (await pydantic_ai.Agent(output_type=Verdict).run("go")).output
        elif way == "agent":
            agent = create_agent(SteeredModel(), middleware=[Steering()], response_format=Verdict)
            verdict = (await agent.ainvoke({"messages": GO}))["structured_response"]
        else:
            verdict = await SteeredModel().with_structured_output(Verdict).ainvoke("go")
    assert verdict == Verdict()
    assert (len(llm.requests[0].tools), turn.budget.iterations, turn.budget.calls) == (1, 0, 0)


def graph_by_hand(tools, **options):
    tools = [StructuredTool.from_function(coroutine=tool, description="A") for tool in tools.both]
    model = SteeredModel().bind_tools(tools)

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools, **options))
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


async def test_a_graph_written_by_hand_keeps_to_the_mode_and_its_limits(start, llm, tools):
    llm.script, graph = [["refund"], *[["lookup"] * 2] * 9], graph_by_hand(tools)
    async with steered(await start(calls=4, result_bytes=256)):
        for error in (ToolNotAllowed, ToolLimitExceeded):
            with pytest.raises(error):
                await graph.ainvoke({"messages": GO})
    assert (tools.ran, llm.requests[0].tools) == (["lookup"] * 4, ["lookup"])
    assert [len(result) for result in llm.requests[-1].results] == [256] * 4


async def test_a_tool_node_may_borrow_the_middleware_for_parallel(start, llm, tools):
    llm.script = [["lookup"] * 3]
    graph = graph_by_hand(tools, awrap_tool_call=Steering().awrap_tool_call)
    async with steered(await start(parallel=1)) as turn:
        await graph.ainvoke({"messages": GO})
    assert (tools.most, turn.budget.calls) == (1, 3)


async def test_outside_a_block_a_steered_model_says_so():
    with pytest.raises(CannotEnforce, match="outside a `steered` block"):
        await SteeredModel().ainvoke("go")


async def test_the_openai_client_is_the_real_one_and_serves_only_the_turns_model(start, llm):
    async with openai_adapter.steered(await start()) as turn:
        client = turn.client.with_options(timeout=30)
        assert isinstance(client, openai.AsyncOpenAI)
        async with client.chat.completions.stream(model="other", messages=GO) as stream:
            assert (await stream.get_final_completion()).choices[0].message.content == "done"
        assert (await client.responses.create(model="other", input="go")).output_text == "done"
        with pytest.raises(CannotEnforce, match="client of your own"):
            await client.embeddings.create(model="other", input="go")
    with pytest.raises(CannotEnforce, match="is over"):
        await client.responses.create(model="other", input="go")
    assert [(r.model, "Be kind." in r.text) for r in llm.requests] == [("one", True)] * 2


async def test_the_anthropic_client_is_the_real_one_with_its_helpers(start, llm):
    system = [{"type": "text", "text": "Own.", "cache_control": {"type": "ephemeral"}}]
    async with anthropic_adapter.steered(await start("anthropic")) as turn:
        assert isinstance(turn.client, anthropic.AsyncAnthropic)
        ask = {"model": "other", "max_tokens": 9, "messages": GO, "system": system}
        async with turn.client.beta.messages.stream(
            **ask, betas=["some-beta"], extra_query={"route": "eu"}
        ) as stream:
            assert await stream.get_final_text() == "done"
    [request] = llm.requests
    assert request.body["system"] == [{"type": "text", "text": "Be kind."}, *system]
    assert (request.query, request.headers["anthropic-beta"]) == ("route=eu", "some-beta")
