"""Fixtures for the adapters' tests: a framework, a mock provider, a loop on it, and two tools."""

import asyncio

import pytest

from loopsteer.client import Definition, Mode, Model, ToolLimits
from loopsteer.events import EFFORTS
from tests.harness.frameworks import OpenAiAgents, PydanticAi
from tests.harness.llm import MockLlm


@pytest.fixture(params=[PydanticAi, OpenAiAgents])
def kind(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def framework(request, kind):
    return kind(request.param == "streamed")


@pytest.fixture
async def llm():
    async with MockLlm() as llm:
        yield llm


@pytest.fixture
def start(steer, llm):
    async def start(
        api="openai",
        name="one",
        tools=("lookup", "helper"),
        effort="high",
        efforts=EFFORTS,
        url=None,
        **limits,
    ):
        provider = "anthropic" if api == "anthropic" else "openai"
        first, second = (
            Model(
                provider=provider,
                api_format=api,
                base_url=url or f"{llm.url}/{path}",
                name=model,
                efforts=efforts,
            )
            for path, model in (("a", name), ("b", "two"))
        )
        pay = Mode(
            name="pay", model="second", effort="low", tools=["refund"], instructions="Pay up."
        )
        await steer.define(
            Definition(
                name="d",
                system="Be kind.",
                model="first",
                effort=effort,
                models={"first": first, "second": second},
                tools=tools,
                tool_limits=ToolLimits(**limits),
                modes=[Mode(name="look"), pay],
                initial_mode="look",
            )
        )
        return await steer.start("a", definition="d")

    return start


class Tools:
    def __init__(self):
        self.ran, self.running, self.most, self.during = [], 0, 0, None

        async def lookup() -> str:
            self.ran.append("lookup")
            self.running += 1
            self.most = max(self.most, self.running)
            await (self.during() if self.during else asyncio.sleep(0.01))
            self.running -= 1
            return "x" * 1000

        async def refund() -> str:
            self.ran.append("refund")
            return "refunded"

        self.both = lookup, refund


@pytest.fixture
def tools():
    return Tools()
