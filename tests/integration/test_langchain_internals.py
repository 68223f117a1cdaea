"""Our wrappers in LangChain. These fail when it moves a part that they rely on."""

import asyncio
import inspect
import sys
from importlib import import_module

import pytest
from langchain_core.language_models import BaseChatModel

from loopsteer.client.adapters.langchain import steered
from loopsteer.client.adapters.langchain_internals import WRAPPED

pytest_plugins = ["tests.harness.steering"]


@pytest.mark.parametrize(
    ("module", "owner", "name"),
    [(module, owner, name) for module, owner, names, _ in WRAPPED for name in names],
)
def test_a_wrapped_function_is_there_and_a_private_one_is_still_called(module, owner, name):
    module = import_module(module)
    assert callable(vars(getattr(module, owner) if owner else module)[name])
    if name == "should_fallback_on" or (name[0] == "_" and name != "__init__"):
        source = inspect.getsource(module)
        assert source.count(name) > source.count(f"def {name}")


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
        *(sys.executable, "-c", PROGRAM.format(**locals()), site.url, site.prefix),
        env={},
        stdout=asyncio.subprocess.PIPE,
    )
    assert (await process.communicate())[0].decode().split() == told.split()
