"""The three agent frameworks behind one face, so that every test runs on each."""

import asyncio
import inspect

import agents
import anthropic
import httpx2
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from loopsteer.client.adapters import langchain as langchain_adapter
from loopsteer.client.adapters import openai_agents as openai_adapter
from loopsteer.client.adapters import pydantic_ai as pydantic_adapter
from tests.harness.differential import KEY

agents.set_tracing_disabled(True)

# Models that the frameworks know by name, and so have a profile for.
MODEL_NAMES = {"openai": "gpt-4.1", "openai-responses": "gpt-4.1", "anthropic": "claude-sonnet-4-6"}


class PydanticAi:
    apis = ("openai", "openai-responses", "anthropic")
    steered = staticmethod(pydantic_adapter.steered)

    def __init__(self, streamed):
        self.streamed = streamed

    def agent(self, *tools, **options):
        return pydantic_ai.Agent(tools=tools, **options)

    def own_model(self, llm):
        return OpenAIChatModel("own", provider=OpenAIProvider(openai_client=_client(llm)))

    def run_sync(self, agent):
        if self.streamed:
            return asyncio.run(self.run(agent))
        return agent.run_sync("go")

    def own_choices(self):
        return {
            "model": "test",
            "model_settings": {"openai_reasoning_effort": "minimal", "thinking": "low"},
        }

    def settings(self, **settings):
        return {"model_settings": settings}

    def with_web_search(self):
        return pydantic_ai.Agent(
            capabilities=[pydantic_ai.capabilities.NativeTool(pydantic_ai.WebSearchTool())]
        )

    async def events(self, agent):
        async with agent.run_stream("go") as result:
            async for text in result.stream_text(debounce_by=None):
                yield text

    async def run(self, agent, history=None, **options):
        if not self.streamed:
            return (await agent.run("go", message_history=history, **options)).all_messages()
        async with agent.run_stream("go", message_history=history, **options) as result:
            await result.get_output()
        return result.all_messages()


class OpenAiAgents:
    apis = ("openai", "openai-responses")
    steered = staticmethod(openai_adapter.steered)

    def __init__(self, streamed):
        self.streamed = streamed

    def agent(self, *tools, **options):
        tools = [
            tool if isinstance(tool, agents.FunctionTool) else agents.function_tool(tool)
            for tool in tools
        ]
        return agents.Agent(**{"name": "agent"} | options, tools=tools)

    def own_model(self, llm):
        return agents.OpenAIChatCompletionsModel("own", _client(llm))

    def run_sync(self, agent):
        if self.streamed:
            return asyncio.run(self.run(agent))
        return agents.Runner.run_sync(agent, "go")

    def own_choices(self):
        settings = agents.ModelSettings(reasoning={"effort": "minimal"})
        return {"run_config": agents.RunConfig(model="other", model_settings=settings)}

    def settings(self, **settings):
        return {"run_config": agents.RunConfig(model_settings=agents.ModelSettings(**settings))}

    def with_web_search(self):
        return agents.Agent(name="agent", tools=[agents.WebSearchTool()])

    def events(self, agent):
        return agents.Runner.run_streamed(agent, "go").stream_events()

    async def run(self, agent, history=None, **options):
        given = [*(history or ()), {"role": "user", "content": "go"}]
        if not self.streamed:
            return (await agents.Runner.run(agent, given, **options)).to_input_list()
        result = agents.Runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
        return result.to_input_list()


class LangChain:
    apis = ("openai", "openai-responses", "anthropic")
    steered = staticmethod(langchain_adapter.steered)

    def __init__(self, streamed):
        self.streamed = streamed

    def agent(self, *tools, model=None, instructions=None):
        """A run's own settings need a graph of their own, so this gives what makes one."""

        def graph(settings=None):
            @wrap_model_call
            async def choosing(request, handler):
                return await handler(request.override(model_settings=settings))

            return create_agent(
                model or langchain_adapter.SteeredModel(),
                tools=[*map(_langchain_tool, tools)],
                system_prompt=instructions,
                middleware=[*([choosing] if settings else []), langchain_adapter.Steering()],
            )

        return graph

    def own_model(self, llm):
        url = f"{llm.url}/own"
        return ChatOpenAI(
            model="own", api_key="own", base_url=url, http_async_client=closing_http()
        )

    def run_sync(self, agent):
        given = {"messages": [HumanMessage("go")]}
        if not self.streamed:
            return agent().invoke(given)["messages"]
        *_, (_, state) = agent().stream(given, stream_mode=["messages", "values"])
        return state["messages"]

    def own_choices(self):
        return self.settings(model="other", reasoning_effort="minimal")

    def settings(self, **settings):
        return {"settings": settings}

    def with_web_search(self):
        return self.agent({"type": "web_search"})

    def events(self, agent):
        return agent().astream({"messages": [HumanMessage("go")]}, stream_mode="messages")

    async def run(self, agent, history=None, **options):
        graph, given = agent(**options), {"messages": [*(history or ()), HumanMessage("go")]}
        if not self.streamed:
            return (await graph.ainvoke(given))["messages"]
        steps = [step async for step in graph.astream(given, stream_mode=["messages", "values"])]
        return steps[-1][1]["messages"]


def plain_chat_model(llm, api, **settings):
    """LangChain's own model, at the endpoint of the loop's first model unless told otherwise."""
    usual = {"model": MODEL_NAMES[api], "api_key": KEY, "base_url": f"{llm.url}/a"}
    usual |= {"http_async_client": closing_http(), "max_retries": 0}
    if api == "anthropic":
        return ChatAnthropic(**usual | settings)
    return ChatOpenAI(**usual | settings, use_responses_api=api != "openai", stream_usage=True)


def plain_pydantic_model(llm, api, name=None, **options):
    name = name or MODEL_NAMES[api]
    if api == "anthropic":
        provider = AnthropicProvider(
            anthropic_client=client_of_first(llm, anthropic.AsyncAnthropic)
        )
        return AnthropicModel(name, provider=provider, **options)
    kind = OpenAIChatModel if api == "openai" else OpenAIResponsesModel
    return kind(name, provider=OpenAIProvider(openai_client=client_of_first(llm)), **options)


def plain_agents_model(llm, api, name, **options):
    kind = agents.OpenAIChatCompletionsModel if api == "openai" else agents.OpenAIResponsesModel
    return kind(name, client_of_first(llm), **options)


def client_of_first(llm, kind=AsyncOpenAI):
    return kind(api_key=KEY, base_url=f"{llm.url}/a", http_client=closing_http())


def _langchain_tool(tool):
    if isinstance(tool, dict):
        return tool
    if not inspect.iscoroutinefunction(tool):
        return StructuredTool.from_function(tool, description="A tool")
    return StructuredTool.from_function(
        lambda **arguments: asyncio.run(tool(**arguments)),
        coroutine=tool,
        name=tool.__name__,
        description="A tool",
        args_schema={"type": "object", "properties": {}},
    )


def _client(llm):
    return AsyncOpenAI(api_key="own", base_url=f"{llm.url}/own", http_client=closing_http())


def closing_http():
    """It keeps no connection. An SDK's own would close its on some later test's event loop."""
    return httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0))
