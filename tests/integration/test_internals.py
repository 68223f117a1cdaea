"""These fail when a library moves a part that the adapters wrap, or a private one that they use."""

import asyncio
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import agents
import anyio.to_thread
import pytest
from langchain_core.language_models import BaseChatModel
from openai import AsyncOpenAI

from loopsteer.client.adapters.internals import anyio as in_anyio
from loopsteer.client.adapters.internals import langchain, openai_agents, pydantic_ai
from loopsteer.client.adapters.langchain import steered
from tests.harness.processes import NO_COLLECTOR

pytest_plugins = ["tests.harness.steering"]

WRAPPED = (*langchain.WRAPPED, *openai_agents.WRAPPED, *pydantic_ai.WRAPPED)


@pytest.mark.parametrize(
    ("module", "owner", "name"),
    [(module, owner, name) for module, owner, names, _ in WRAPPED for name in names],
)
def test_a_wrapped_function_is_there_and_a_private_one_is_still_called(module, owner, name):
    module = import_module(module)
    owner = getattr(module, owner) if owner else module
    assert name in vars(owner) and callable(getattr(owner, name))
    if name == "should_fallback_on" or (name[0] == "_" and name != "__init__"):
        source = inspect.getsource(module)
        assert source.count(name) > source.count(f"def {name}")


def test_the_pools_still_queue_their_jobs_where_we_wrap_them():
    assert "_WorkItem(" in inspect.getsource(ThreadPoolExecutor.submit)
    assert "run_sync_in_worker_thread(" in inspect.getsource(anyio.to_thread.run_sync)
    assert "run_sync_in_worker_thread" in vars(import_module(in_anyio.BACKEND).AsyncIOBackend)


def test_the_agents_sdks_private_parts_are_there():
    client, other = AsyncOpenAI(api_key="a"), AsyncOpenAI(api_key="b", base_url="http://127.0.0.1")
    own, turns = (agents.OpenAIResponsesModel(*each) for each in (("a", other), ("b", client)))
    assert openai_agents.takes_cache_key(turns) and not openai_agents.takes_cache_key(own)
    assert openai_agents.takes_cache_key(openai_agents.with_options_of(own, turns))
    assert openai_agents.has_default_settings(agents.Agent(name="a"))


@pytest.mark.parametrize(("max_turns", "calls"), [(None, 12), (10, 10)])
async def test_an_agent_used_as_a_tool_keeps_only_a_max_turns_that_was_chosen(
    start, llm, tools, max_turns, calls
):
    child = agents.Agent(name="child", tools=[agents.function_tool(tools.both[0])])
    parent = agents.Agent(name="parent", tools=[child.as_tool("helper", "A", max_turns=max_turns)])
    llm.script = [["helper"], *[["lookup"]] * 12]
    async with steered(await start(iterations=99)):
        await agents.Runner.run(parent, "go")
    assert len(tools.ran) == calls


async def test_a_wrapped_function_is_of_the_kind_that_it_was(start):
    async with steered(await start()):
        assert inspect.isgeneratorfunction(BaseChatModel.stream)
        assert inspect.isasyncgenfunction(BaseChatModel.astream)
        assert inspect.iscoroutinefunction(BaseChatModel.agenerate)


PROGRAM = """
import asyncio, sys
{before}
from loopsteer.client import ToolNotAllowed, connect
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters.{adapter} import steered

def make():
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.tools import BaseTool, StructuredTool
    print(hasattr(BaseTool.run, "__wrapped__"))
    refund = StructuredTool.from_function(lambda: print("ran"), name="refund", description="A")
    return refund.run, FakeListChatModel(responses=["own"]).stream

async def main(made):
    async with connect(sys.argv[1], prefix=sys.argv[2]) as steer:
        async with steered(await steer.controller("a")):
            print("langchain_core" in sys.modules)
            run, stream = made or make()
            for work in lambda: run({{}}), lambda: "".join(each.text for each in stream("go")):
                try:
                    print(await asyncio.to_thread(work))
                except (ToolNotAllowed, CannotEnforce) as refusal:
                    print(type(refusal).__name__)

asyncio.run(main({made}))
"""


@pytest.mark.parametrize(
    ("adapter", "before", "made", "told"),
    [
        ("langchain", "", "make()", "False True ToolNotAllowed done"),
        ("openai", "", "None", "False True ToolNotAllowed done"),
        (
            "openai",
            "sys.modules['langchain_anthropic'] = None",
            "make()",
            "False True ToolNotAllowed CannotEnforce",
        ),
    ],
    ids=["bound before the first block", "imported in another adapter's", "without the extra"],
)
async def test_the_wrappers_go_in_with_the_first_block(site, start, adapter, before, made, told):
    await start()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", NO_COLLECTOR + PROGRAM.format(**locals()), site.url, site.prefix),
        env={},
        stdout=asyncio.subprocess.PIPE,
    )
    assert (await process.communicate())[0].decode().split() == told.split()
