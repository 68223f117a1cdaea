"""The adapters' shared suite, with the plain SDKs' own clients pointed at a gateway.

The cases are those for the `openai` SDK, and for the `anthropic` SDK where a test goes by API.
"""

from contextlib import asynccontextmanager
from inspect import signature
from types import FunctionType, SimpleNamespace

import anthropic
import openai
import pytest

from loopsteer.client import ToolLimitExceeded, ToolNotAllowed, TurnInterrupted
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.gateway import open_run
from loopsteer.client.wire.governed import Governed
from tests.harness.gateway import TOKEN, gateway_for
from tests.harness.sdks import AnthropicSdk, OpenAiSdk, Sdk
from tests.integration import test_adapters, test_adapters_moving

pytest_plugins = ["tests.harness.steering"]

NOT_FOR_A_GATEWAY = {
    "test_parallel_calls_and_result_bytes_are_held_to": "the agent runs its tools by itself",
    "test_a_run_that_outlives_its_turn_is_refused": "a later request begins a run of its own",
}
WITH_A_NAMED_RUN = {  # their block holds several conversations
    "test_a_nested_agent_obeys_the_same_turn",
    "test_a_handover_leaves_alone_a_stream_that_has_begun",
}
RAISED_FOR = {
    "tool_limit_exceeded": lambda message: ToolLimitExceeded(message, 0),
    "tool_not_allowed": ToolNotAllowed,
    "turn_interrupted": TurnInterrupted,
    "cannot_enforce": CannotEnforce,
}

lookup, steps = test_adapters_moving.lookup, test_adapters_moving.steps
fresh_network_settings = test_adapters.fresh_network_settings


@pytest.fixture(params=[OpenAiSdk])
def kind(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def manner(request):
    return request.param


class Shown:
    """Stands for what a block yields. It only looks at the gateway's run, and enforces nothing."""

    def __init__(self, loop, client, runs):
        self._loop, self.client, self._runs = loop, client, runs

    def __getattr__(self, name):
        return getattr(self._runs[-1] if self._runs else self._loop, name)

    @property
    def budget(self):
        counted = self._runs[-1].budget
        counts = {"calls": counted.calls, "iterations": counted.iterations}
        return SimpleNamespace(run=lambda _, tool: tool(), **counts)


@pytest.fixture(autouse=True)
def through_a_gateway(request, steer, monkeypatch):
    runs, run_program = [], Sdk.run
    headers = {"Loopsteer-Run": "block"} if request.node.originalname in WITH_A_NAMED_RUN else {}

    def governed(run, *rest):
        runs.append(run)
        return Governed(run, *rest)

    @asynccontextmanager
    async def steered(sdk, loop, keys=None):
        runs.clear()
        async with gateway_for(steer, keys=keys or {}) as server:
            url, is_openai = f"{server.url}/loops/{loop.id}", isinstance(sdk, OpenAiSdk)
            with monkeypatch.context() as agents:  # whose environment has none of the gateway's
                for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"):
                    agents.delenv(name, raising=False)
                agents.delenv("http_proxy", raising=False)
                client = (openai.AsyncOpenAI if is_openai else anthropic.AsyncAnthropic)(
                    base_url=url + "/v1" * is_openai,
                    api_key=TOKEN,
                    max_retries=0,
                    default_headers=headers,
                )
            async with client:
                yield sdk._take(Shown(loop, client, runs))

    async def run(*arguments, **options):
        try:
            return await run_program(*arguments, **options)
        except (openai.APIError, anthropic.APIError) as error:
            for code, raised in RAISED_FOR.items():
                if repr(code) in str(error.body):
                    raise raised(error.message) from error
            raise

    monkeypatch.setattr(open_run, "Governed", governed)
    monkeypatch.setattr(Sdk, "steered", steered)
    monkeypatch.setattr(Sdk, "run", run)


def narrowed(mark):
    """The same parametrization, with only those cases that can reach a gateway."""
    names, cases = mark.args
    if names == "kind":
        cases = [kind for kind in (OpenAiSdk, AnthropicSdk) if kind in cases][:1]
    elif names == ("kind", "api"):
        cases = [case for case in cases if issubclass(case[0], Sdk)]
    elif names == "manner":
        cases = sorted({"streamed" if "streamed" in each else "whole" for each in cases})
    return pytest.mark.parametrize(names, cases, **mark.kwargs).mark


def shared_tests():
    for name, test in (vars(test_adapters) | vars(test_adapters_moving)).items():
        if name.startswith("test_") and name not in NOT_FOR_A_GATEWAY:
            copy = FunctionType(test.__code__, test.__globals__, name)
            copy.pytestmark = [*map(narrowed, getattr(test, "pytestmark", ()))]
            has_an_agent = {"kind", "framework", "work"} & {*signature(test).parameters}
            if has_an_agent and all(mark.args[1] for mark in copy.pytestmark):
                yield name, copy


globals().update(shared_tests())
