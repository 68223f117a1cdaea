"""Fixtures for the adapters' tests: a framework, a mock provider, a loop on it, and two tools."""

import asyncio
from functools import partial

import pytest

from loopsteer.client import Definition, Mode, Model, ToolLimits, blocking
from loopsteer.events import EFFORTS
from tests.harness.frameworks import LangChain, OpenAiAgents, PydanticAi
from tests.harness.llm import MockLlm
from tests.harness.sdks import AnthropicSdk, OpenAiSdk

FRAMEWORKS, SDKS = [PydanticAi, OpenAiAgents, LangChain], [OpenAiSdk, AnthropicSdk]


def only(*kinds):
    return pytest.mark.parametrize("kind", kinds)


def on_each_api(*kinds, apis=("openai", "openai-responses", "anthropic")):
    pairs = [(kind, api) for kind in kinds or FRAMEWORKS + SDKS for api in kind.apis if api in apis]
    return pytest.mark.parametrize(("kind", "api"), pairs)


@pytest.fixture(params=FRAMEWORKS + SDKS)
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
async def blocking_steer(site, steer):
    """Its calls block, and the service runs on the test's event loop, so make them on a thread."""
    connected = await asyncio.to_thread(blocking.connect, site.url, prefix=site.prefix, actor="ana")
    yield connected
    await asyncio.to_thread(connected.close)


@pytest.fixture(params=["whole", "streamed", "blocking", "blocking, streamed"])
def manner(request):
    return request.param


@pytest.fixture
async def work(site, steer, kind, manner):
    """Runs an agent with these tools in a block on the loop `a`, and gives what that yielded."""
    framework = kind("streamed" in manner)

    async def awaited(*tools):
        async with framework.steered(await steer.controller("a")) as turn:
            await framework.run(framework.agent(*tools))
        return turn

    def blocked(*tools):
        with (
            blocking.connect(site.url, prefix=site.prefix) as own,
            framework.steered(own.controller("a")) as turn,
        ):
            framework.run_sync(framework.agent(*tools))
        return turn

    return partial(asyncio.to_thread, blocked) if "blocking" in manner else awaited


@pytest.fixture
def start(steer, llm, request):
    kind = getattr(request.node, "callspec", None) and request.node.callspec.params.get("kind")

    async def start(
        api=kind.apis[0] if kind else "openai",
        name="one",
        tools=("lookup", "helper"),
        effort="high",
        efforts=EFFORTS,
        url=None,
        first=None,
        second=None,
        terms=None,
        **limits,
    ):
        """`first` and `second` are further fields of the two models, and `terms` of the rest."""
        usual = {
            "provider": "anthropic" if api == "anthropic" else "openai",
            "api_format": api,
            "efforts": efforts,
        }
        first, second = (
            Model(**usual | {"base_url": url or f"{llm.url}/{path}", "name": model} | (own or {}))
            for path, model, own in (("a", name, first), ("b", "two", second))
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
                **terms or {},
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
