"""Conversations survive a switch, and each provider gets a request that it takes."""

import re
import tomllib

import pytest

from loopsteer.client import ChangeModel, Model
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.wire import origins
from loopsteer.client.wire.probe import probe
from loopsteer.client.wire.provider import Provider
from loopsteer.client.wire.vendors import VENDORS
from loopsteer.events.model import Sampling
from loopsteer.events.turn import Failure
from tests.harness.frameworks import LangChain, OpenAiAgents, PydanticAi
from tests.harness.llm import Refusal
from tests.harness.processes import ROOT
from tests.harness.sdks import AnthropicSdk, OpenAiSdk
from tests.harness.steering import FRAMEWORKS, on_each_api, only

pytest_plugins = ["tests.harness.steering"]

on_chat = on_each_api(apis=("openai",))


@pytest.fixture
def talk(steer, kind, tools):
    """Each call is a turn of one conversation."""
    history = None

    async def talk(streamed=False, **settings):
        nonlocal history
        framework = kind(streamed)
        async with framework.steered(await steer.controller("a")):
            options = framework.settings(**settings) if settings else {}
            history = await framework.run(framework.agent(*tools.both), history, **options)

    return talk


def calls_in(request):
    return [item for item in request.items if item.get("tool_calls")]


@on_each_api()
@pytest.mark.parametrize("streamed", [False, True])
async def test_reasoning_goes_back_only_to_its_model_even_behind_one_gateway(
    start, llm, talk, tools, api, streamed
):
    name = "deepseek-v4" if api == "openai" else "gpt-5"
    loop = await start(api, name, url=f"{llm.url}/gateway", second={"name": f"{name}-mini"})
    llm.script = [["lookup"]]
    await talk(streamed)
    await loop.change(ChangeModel("second"))
    await talk(streamed)
    _, same, other = llm.requests
    assert (f"-by-{name}-served" in same.text, "-by-" in other.text) == (True, False)
    assert "fc_c" not in other.text
    assert (other.results, tools.ran) == (["x" * 1000], ["lookup"])


@only(PydanticAi, LangChain)
async def test_a_conversation_goes_round_all_three_apis(start, llm, talk):
    for api in ("openai-responses", "anthropic", "openai", "anthropic", "openai-responses"):
        name, llm.script = f"gpt-5-{len(llm.requests)}", [["lookup"]]
        loop = await start(api, name)
        await loop.redefine()
        await talk(streamed=api == "anthropic")
        assert (llm.requests[-2].model, "-by-" in llm.requests[-2].text) == (name, False)
    assert llm.requests[-1].results == ["x" * 1000] * 5


@on_each_api(PydanticAi, OpenAiAgents, OpenAiSdk, apis=("openai",))
async def test_deepseek_gets_its_own_reasoning_back_in_a_later_turn(start, llm, talk, api):
    await start(api, "deepseek-v4-pro", first={"provider": "deepseek"})
    llm.script = [["lookup"]]
    await talk()
    await talk()
    [message] = calls_in(llm.requests[-1])
    assert message["reasoning_content"].startswith("thought-by-deepseek")


@on_chat
async def test_gemini_gets_its_own_signatures_back_and_a_stand_in_for_others(start, llm, talk, api):
    def sign(answer):
        for call in answer["choices"][0]["message"].get("tool_calls", ()):
            call["extra_content"] = {"google": {"thought_signature": f"by-{answer['model']}"}}

    loop = await start(api, "gemini-3-pro", second={"provider": "gemini", "name": "gemini-3-flash"})
    llm.edit, llm.script = sign, [["lookup"], [], ["lookup"]]
    await talk()
    await loop.change(ChangeModel("second"))
    await talk()
    assert [
        message["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
        for message in calls_in(llm.requests[-1])
    ] == ["skip_thought_signature_validator", "by-gemini-3-flash-served"]


@on_each_api(apis=("anthropic",))
async def test_anthropics_thinking_is_left_out_once_the_mode_has_changed(start, llm, talk, api):
    loop = await start(api, "claude-opus-5-5", url=llm.url, second={"name": "claude-opus-5-5"})
    await talk()
    await talk()
    await loop.set_mode("pay")
    await talk()
    assert ["sealed-by" in request.text for request in llm.requests] == [False, True, False]


@on_each_api(apis=("anthropic", "openai-responses"))
async def test_reasoning_from_another_process_is_sent_until_it_is_refused(
    steer, start, llm, talk, api
):
    await start(api, "gpt-5")
    await talk()
    origins._origins.clear()
    said = "Invalid `signature` in `thinking` block" if api == "anthropic" else "encrypted content"
    llm.trouble = lambda r: Refusal(400, {"message": said}) if "sealed-by" in r.text else None
    await talk()
    assert ["sealed-by" in request.text for request in llm.requests] == [False, True, False]
    assert [(turn.outcome, turn.failure) async for turn in steer.turns("a")] == [("done", None)] * 2


@on_chat
async def test_mistral_gets_call_ids_that_it_takes(start, llm, talk, api):
    loop = await start(api, second={"provider": "gateway", "name": "mistral-large"})
    llm.script = [["lookup", "lookup"]]
    await talk()
    await loop.change(ChangeModel("second"))
    await talk()
    asked = [call["id"] for call in calls_in(llm.requests[-1])[0]["tool_calls"]]
    answered = [item["tool_call_id"] for item in llm.requests[-1].items if item["role"] == "tool"]
    assert asked == answered and len({*asked}) == 2
    assert all(re.fullmatch(r"[a-zA-Z0-9]{9}", id) for id in asked)


@on_each_api(apis=("openai-responses",))
@pytest.mark.parametrize("then", ["openai-responses", "openai"])
async def test_history_kept_at_a_provider_is_refused_elsewhere(start, llm, kind, api, then):
    ids, framework = [], kind(False)
    loop = await start(api, second={"api_format": then})
    llm.edit = lambda answer: ids.append(answer["id"])

    async def go_on():
        field = "openai_previous_response_id" if kind is PydanticAi else "previous_response_id"
        options = (
            {field: ids[-1]} if kind is OpenAiAgents else framework.settings(**{field: ids[-1]})
        )
        await framework.run(framework.agent(), **options)

    async with framework.steered(loop):
        await framework.run(framework.agent())
        await go_on()
        await loop.change(ChangeModel("second"), handover=True)
        with pytest.raises(CannotEnforce, match=r"whole history|Chat Completions"):
            await go_on()
    assert [request.body.get("previous_response_id") for request in llm.requests] == [None, ids[0]]


@on_each_api()
async def test_pinned_sampling_is_sent_over_the_agents_own(start, llm, talk, api):
    stop = () if api == "openai-responses" else ("END",)
    sampling = Sampling(temperature=0.3, top_p=0.9, max_tokens=500, stop=stop)
    await start(api, "gpt-5.4", effort="none", first={"sampling": sampling})
    await talk(**{"max_tokens": 9} if api == "anthropic" else {"top_p": 0.1})
    own = {
        "openai": {"max_completion_tokens": 500, "stop": ["END"]},
        "openai-responses": {"max_output_tokens": 500},
        "anthropic": {"max_tokens": 500, "stop_sequences": ["END"]},
    }[api]
    sent = {k: v for k, v in llm.requests[0].body.items() if re.match("temp|top_|max_|stop", k)}
    assert sent == {"temperature": 0.3, "top_p": 0.9} | own


@on_each_api()
async def test_pinned_sampling_that_a_reasoning_model_would_refuse_is_refused(
    start, llm, talk, api
):
    await start(api, "gpt-5", first={"sampling": Sampling(temperature=0.3)})
    with pytest.raises(CannotEnforce, match="takes no temperature"):
        await talk()
    assert llm.requests == []


@on_chat
@pytest.mark.filterwarnings("ignore:Sampling parameters")
async def test_the_agents_own_sampling_is_left_out_for_a_reasoning_model(start, llm, talk, api):
    await start(api, "gpt-5")
    await talk(temperature=0.2, max_tokens=7)
    body = llm.requests[0].body
    assert (body["max_completion_tokens"], {"temperature", "max_tokens"} & {*body}) == (7, set())


@only(*FRAMEWORKS)
async def test_tools_with_reasoning_take_gpt_5_4_to_the_responses_api(start, llm, talk):
    await start("", "gpt-5.4")
    await talk()
    assert [(r.api, r.effort, r.tools) for r in llm.requests] == [("responses", "high", ["lookup"])]


@on_chat
async def test_where_chat_is_declared_that_pair_fails_before_any_request(start, llm, talk, api):
    await start(api, "gpt-5.4")
    with pytest.raises(CannotEnforce, match="openai-responses"):
        await talk()
    assert llm.requests == []


@only(OpenAiSdk)
@pytest.mark.parametrize(
    ("provider", "effort", "sent"),
    [
        ("azure", "low", {"max_completion_tokens": 9, "reasoning_effort": "low"}),
        ("groq", "low", {"max_completion_tokens": 9, "reasoning_effort": "low"}),
        ("gemini", "low", {"max_tokens": 9, "reasoning_effort": "low"}),
        ("ollama", "low", {"max_tokens": 9, "reasoning_effort": "low"}),
        ("vllm", "low", {"max_tokens": 9, "reasoning_effort": "low"}),
        ("openrouter", "low", {"max_tokens": 9, "reasoning": {"effort": "low"}}),
        ("deepseek", "none", {"max_tokens": 9, "thinking": {"type": "disabled"}}),
        ("mistral", "high", {"max_tokens": 9, "reasoning_effort": "high"}),
    ],
)
async def test_each_provider_gets_its_own_fields_and_key(
    start, llm, talk, monkeypatch, provider, effort, sent
):
    prefix, url = ("AZURE_OPENAI", "ENDPOINT") if provider == "azure" else (provider, "BASE_URL")
    monkeypatch.setenv(f"{prefix.upper()}_{url}", f"{llm.url}/a")
    monkeypatch.setenv(f"{prefix.upper()}_API_KEY", "own")
    await start(effort=effort, first={"provider": provider})
    await talk(streamed=True, max_completion_tokens=9)
    [request] = llm.requests
    assert {k: v for k, v in request.body.items() if re.match("max_|reason|think", k)} == sent
    assert (request.key, "stream_options" in request.body) == ("own", provider != "mistral")


@only(OpenAiSdk)
@pytest.mark.parametrize(
    ("path", "sent_to", "query"),
    [
        ("", "/openai/v1", ""),
        ("/openai/deployments/d", "/openai/deployments/d", "api-version=2030-01-01"),
    ],
)
async def test_azure_gets_a_version_where_it_needs_one(
    start, llm, talk, monkeypatch, path, sent_to, query
):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", llm.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "own")
    monkeypatch.setenv("OPENAI_API_VERSION", "2030-01-01")
    await start(url=llm.url + path, first={"provider": "azure"})
    await talk()
    [request] = llm.requests
    assert (request.path, request.query) == (f"{sent_to}/chat/completions", query)
    assert (request.headers["api-key"] if query else request.key) == "own"


@only(AnthropicSdk)
@pytest.mark.parametrize(
    ("name", "effort", "why"),
    [
        ("claude-sonnet-4-6", "minimal", "no effort minimal"),
        ("claude-haiku-4-5", "low", "token budget"),
        ("claude-opus-5-5", "none", "always thinks"),
    ],
)
async def test_an_effort_that_anthropic_would_refuse_is_refused(start, talk, name, effort, why):
    await start(name=name, effort=effort)
    with pytest.raises(CannotEnforce, match=why):
        await talk()


@on_each_api(OpenAiSdk, AnthropicSdk, PydanticAi)
@pytest.mark.parametrize("streamed", [False, True])
async def test_the_record_has_every_served_model_and_every_kind_of_token(
    steer, start, llm, talk, api, streamed
):
    served, cached, thought = iter(["v1", "v2"]), {"cached_tokens": 3}, {"reasoning_tokens": 1}
    details = {
        "openai": {"prompt_tokens_details": cached, "completion_tokens_details": thought},
        "openai-responses": {
            "input_tokens_details": cached | {"cache_write_tokens": 0},
            "output_tokens_details": thought,
        },
        "anthropic": {
            "input_tokens": 2,
            "cache_read_input_tokens": 3,
            "output_tokens_details": {"thinking_tokens": 1},
        },
    }[api]
    llm.edit = lambda answer: answer.update(model=next(served), usage=answer["usage"] | details)
    llm.script = [["lookup"]]
    await start(api)
    await talk(streamed)
    turn = await anext(steer.turns("a"))
    assert [*turn.served_models] == ["v1", "v2"]
    assert turn.usage == {
        "requests": 2,
        "input_tokens": 10,
        "cached_input_tokens": 6,
        "output_tokens": 4,
        "reasoning_tokens": 2,
    }


@pytest.mark.parametrize("api", PydanticAi.apis)
async def test_a_probe_tells_a_live_model_from_a_dead_one(llm, api):
    model = Model(provider="p", name="m", api_format=api, base_url=llm.url, efforts=["low", "high"])
    assert await probe(model, {llm.url: "k"}) is None
    assert [(r.model, r.effort, r.key, "16" in r.text) for r in llm.requests] == [
        ("m", "low", "k", True)
    ]
    llm.trouble = lambda _: Refusal(429, {"code": "insufficient_quota"})
    assert await probe(model) == Failure("quota", 429)
    llm.trouble = lambda _: "hangs"
    assert await probe(model, timeout=0.05) == Failure("timeout")
    llm.go_down()
    assert await probe(model) == Failure("connection")


@pytest.mark.parametrize("alias", ["balanced", "fast", "backup"])
def test_the_samples_models_take_every_effort_that_they_list(alias):
    fields = tomllib.loads((ROOT / "cli/sample.toml").read_text())["models"][alias]
    model, keys = Model(**fields), {VENDORS[fields["provider"]].home: "k"}
    assert [Provider.at(model, each, keys).effort or "none" for each in model.efforts] == [
        *model.efforts
    ]


def test_the_docs_table_of_providers_is_the_one_in_use():
    page = (ROOT / "docs/providers.md").read_text()
    for name, vendor in VENDORS.items():
        [row] = re.findall(rf"^\| `{name}` .*_API_KEY.*", page, re.MULTILINE)
        variables = vendor.environment.key_variable, vendor.environment.url_variable
        assert [
            each for each in (vendor.home, vendor.output_cap, *variables) if each not in row
        ] == []
