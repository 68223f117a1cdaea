"""A redirect is never followed, since the key, the prompt or the record would go with it."""

from contextlib import suppress

import anthropic
import openai
import pytest

from loopsteer.client import Model
from loopsteer.client.wire.probe import probe
from loopsteer.events.turn import Failure
from tests.harness.receivers import Inbox
from tests.harness.sdks import AnthropicSdk, OpenAiSdk
from tests.harness.steering import only
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]

STATUS_ERRORS = openai.APIStatusError, anthropic.APIStatusError


@pytest.fixture
async def stranger():
    async with Inbox(200) as stranger:
        yield stranger


@pytest.fixture
async def redirecting(stranger):
    async with Inbox(307, {"Location": stranger.url}) as provider:
        provider.base_url = f"http://127.0.0.1:{provider.port}"
        yield provider


@only(OpenAiSdk, AnthropicSdk)
async def test_a_steered_call_follows_no_redirect(steer, start, work, redirecting, stranger):
    await start(url=redirecting.base_url)
    with suppress(*STATUS_ERRORS):
        await work()
    assert (redirecting.attempts, stranger.attempts) == (1, 0)
    [turn] = await collect(steer.turns("a"))
    assert turn.failure == Failure("not_found", 307)


@only(OpenAiSdk, AnthropicSdk)
async def test_a_call_that_asks_no_model_follows_no_redirect(start, kind, redirecting, stranger):
    async with kind(False).steered(await start(url=redirecting.base_url)) as turn:
        with suppress(*STATUS_ERRORS):
            await turn.client.models.list()
    assert (redirecting.attempts, stranger.attempts) == (1, 0)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_probe_follows_no_redirect(redirecting, stranger, api, status):
    redirecting.status, url = status, redirecting.base_url
    failure = await probe(Model(provider="p", name="m", api_format=api, base_url=url), {url: "k"})
    assert (stranger.attempts, failure) == (0, Failure("not_found", status))
