"""The environment's credentials go to the endpoint that the environment names, and to no other."""

import json

import pytest

from loopsteer.client import Definition, Model
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.wire.provider import Provider
from tests.harness.frameworks import PydanticAi

pytest_plugins = ["tests.harness.steering"]

GATEWAY = "https://gateway.example/v1"
HOMES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


@pytest.fixture
def gateway(monkeypatch):
    def gateway(provider, url=GATEWAY):
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", url)
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"s3cret-{provider}")
        monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", f"X-Team: s3cret-{provider}")

    return gateway


@pytest.fixture
def resolve(steer):
    """Sends nothing, so the model may be anywhere."""

    async def resolve(provider, base_url="", keys=None):
        model = Model(provider=provider, name="m", base_url=base_url)
        await steer.define(Definition(name="d", model="m", models={"m": model}))
        async with (await steer.start("a", definition="d")).turn() as turn:
            return Provider.at(turn.model, turn.effort, keys or {})

    return resolve


async def test_a_gateway_gets_its_key_and_headers_and_its_neighbour_neither(
    start, llm, kind, gateway
):
    sdk = kind.apis[0]
    gateway(sdk, f"{llm.url}/a/")
    framework, loop = kind(False), await start()
    for mode in ("look", "pay"):
        await loop.set_mode(mode)
        async with framework.steered(loop):
            await framework.run(framework.agent())
    own, other = (request.headers for request in llm.requests)
    assert (llm.requests[0].key, own["x-team"]) == (f"s3cret-{sdk}", f"s3cret-{sdk}")
    assert "s3cret" not in json.dumps(other)


async def test_anthropics_pair_is_kept_apart_from_openais(start, llm, gateway):
    gateway("anthropic", f"{llm.url}/a")
    gateway("openai", f"{llm.url}/b")
    framework, loop = PydanticAi(False), await start("anthropic")
    for mode in ("look", "pay"):
        await loop.set_mode(mode)
        async with framework.steered(loop):
            await framework.run(framework.agent())
    own, other = (request.headers for request in llm.requests)
    assert (own["x-api-key"], own["x-team"]) == ("s3cret-anthropic", "s3cret-anthropic")
    assert other["x-api-key"] == "s3cret-openai" and "s3cret-anthropic" not in json.dumps(other)


@pytest.mark.parametrize("provider", HOMES)
@pytest.mark.parametrize("declared", ["nothing", "home", "elsewhere"])
async def test_any_other_endpoint_is_refused_with_what_to_declare(
    gateway, resolve, provider, declared
):
    gateway(provider, "https://ana:s3cret@gateway.example/v1")
    url = {"nothing": "", "home": HOMES[provider], "elsewhere": f"{GATEWAY}/other"}[declared]
    with pytest.raises(CannotEnforce, match=f'declare base_url = "{GATEWAY}"') as refusal:
        await resolve(provider, url)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("provider", HOMES)
async def test_with_a_key_of_its_own_the_provider_is_called_without_the_environment(
    gateway, resolve, provider
):
    gateway(provider)
    found = await resolve(provider, keys={HOMES[provider]: "own"})
    assert (found.key, found.takes_environment) == ("own", False)


@pytest.mark.parametrize(
    ("variable", "provider", "base_url"),
    [
        ("https://Gateway.example:443/v1/", "vendor", GATEWAY),
        ("https://api.openai.com/v1/", "openai", ""),
        ("", "openai", ""),
    ],
)
async def test_the_key_follows_the_endpoint_however_it_is_written(
    gateway, resolve, variable, provider, base_url
):
    gateway("openai", variable)
    assert (await resolve(provider, base_url)).key == "s3cret-openai"
