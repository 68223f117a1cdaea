"""Each real framework and SDK talks HTTP to a mock, and the tests read what the mock received."""

import asyncio
import json
import ssl

import agents
import pytest
import trustme

from loopsteer.client import ChangeEffort, Model, ToolLimitExceeded, ToolNotAllowed, TurnInterrupted
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.wire import connections
from loopsteer.client.wire.probe import probe
from loopsteer.client.wire.provider import Provider
from loopsteer.events import EFFORTS
from loopsteer.events.turn import Failure
from tests.harness.frameworks import LangChain, OpenAiAgents, PydanticAi
from tests.harness.llm import MockLlm
from tests.harness.processes import free_port
from tests.harness.sdks import AnthropicSdk
from tests.harness.steering import FRAMEWORKS, SDKS, on_each_api, only
from tests.harness.waiting import until

pytest_plugins = ["tests.harness.steering"]


@on_each_api()
async def test_a_change_in_a_run_waits_for_the_next(steer, start, llm, framework, tools, api):
    loop, agent = await start(api), framework.agent(*tools.both)
    tools.during, llm.script = lambda: loop.set_mode("pay"), [["lookup"], ["lookup"]]
    for _ in range(2):
        async with framework.steered(loop):
            await framework.run(agent)
    seen = [
        (r.path[:2], r.model, r.effort, r.tools, "Be kind." in r.text, "Pay up." in r.text)
        for r in llm.requests
    ]
    assert seen == [("/a", "one", "high", ["lookup"], True, False)] * 3 + [
        ("/b", "two", "low", ["refund"], True, True)
    ]
    assert {bool(r.body.get("stream")) for r in llm.requests} == {framework.streamed}
    turn = await anext(steer.turns("a"))
    assert (turn.served_model, turn.sent_effort) == ("one-served", "high")
    assert turn.usage == {"requests": 3, "input_tokens": 15, "output_tokens": 6}


@only(*FRAMEWORKS)
async def test_a_tool_outside_the_mode_never_runs_when_called_by_name(start, llm, framework, tools):
    llm.script = [["refund", "lookup"]]
    async with framework.steered(await start()):
        await framework.run(framework.agent(*tools.both))
    assert tools.ran == ["lookup"]


@on_each_api(*SDKS)
async def test_a_plain_program_is_never_given_a_call_outside_the_mode(
    steer, start, llm, framework, tools, api
):
    llm.script = [["lookup", "refund"]]
    async with framework.steered(await start(api)):
        with pytest.raises(ToolNotAllowed, match="refund"):
            await framework.run(framework.agent(*tools.both), within_budget=False)
    assert tools.ran == []
    assert (await anext(steer.turns("a"))).usage["output_tokens"] == 2


@only(*SDKS)
async def test_a_plain_program_that_ignores_the_budget_is_held_to_it(start, llm, framework, tools):
    llm.script = [["lookup"] * 2] * 9
    async with framework.steered(await start(calls=4, result_bytes=256)):
        with pytest.raises(ToolLimitExceeded, match="calls"):
            await framework.run(framework.agent(*tools.both), within_budget=False)
    assert (
        [len(result) for result in llm.requests[-1].results] == [256] * len(tools.ran) == [256] * 4
    )


async def test_a_nested_agent_obeys_the_same_turn(start, llm, kind, framework, tools):
    async def helper(input: str) -> str:
        await framework.run(
            framework.agent(*tools.both, instructions="I help."), **framework.own_choices()
        )
        return "helped"

    llm.script = [["helper"], ["lookup"] if kind in SDKS else ["refund", "lookup"]]
    async with framework.steered(await start(parallel=1)) as turn:
        await framework.run(framework.agent(helper))
    assert (tools.ran, turn.budget.calls, turn.budget.iterations) == (["lookup"], 2, 2)
    assert {(r.model, r.effort) for r in llm.requests} == {("one", "high")}
    assert "I help." in llm.requests[1].text and "Be kind." in llm.requests[1].text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("through", ["helper", "transfer_to_child"])
async def test_handoffs_and_agents_as_tools_obey_it_too(start, llm, tools, streamed, through):
    framework = OpenAiAgents(streamed)
    child = framework.agent(*tools.both, name="child", model="other")
    parent = framework.agent(
        child.as_tool("helper", "Helps", run_config=agents.RunConfig(model="another")),
        handoffs=[child],
    )
    llm.script = [[through], ["refund", "lookup"]]
    async with framework.steered(await start()):
        await framework.run(parent)
    assert (tools.ran, llm.requests[1].tools, {r.model for r in llm.requests}) == (
        ["lookup"],
        ["lookup"],
        {"one"},
    )


@pytest.mark.parametrize(
    ("limits", "per_round", "ran"),
    [({"iterations": 2}, 1, 2), ({"iterations": 12}, 1, 12), ({"calls": 4}, 2, 4)],
)
async def test_a_runaway_stops_exactly_at_its_limit(
    start, llm, framework, tools, limits, per_round, ran
):
    llm.script = [["lookup"] * per_round] * 99
    with pytest.raises(ToolLimitExceeded, match=next(iter(limits))):
        async with framework.steered(await start(**limits)):
            await framework.run(framework.agent(*tools.both))
    assert len(tools.ran) == ran


async def test_parallel_calls_and_result_bytes_are_held_to(start, llm, framework, tools):
    tools.during, llm.script = lambda: until(lambda: tools.most == 2), [["lookup"] * 6]
    async with framework.steered(await start(parallel=2, result_bytes=256)):
        await framework.run(framework.agent(*tools.both))
    assert (tools.most, [len(result) for result in llm.requests[1].results]) == (2, [256] * 6)


async def test_a_providers_key_goes_to_no_other_endpoint(start, llm, framework, monkeypatch):
    for variable in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{variable}", "s3cret")
    for variable in ("API_KEY", "AUTH_TOKEN"):
        monkeypatch.setenv(f"ANTHROPIC_{variable}", "s3cret")
    for sdk in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "X-Key: s3cret")
    loop = await start()
    for mode in ("look", "pay"):
        await loop.set_mode(mode)
        async with framework.steered(loop, keys={f"{llm.url}/a/": "for-a"}):
            await framework.run(framework.agent())
    assert [r.key for r in llm.requests] == ["for-a", "none"]
    assert "s3cret" not in json.dumps([r.headers for r in llm.requests])


@pytest.mark.parametrize(
    ("url", "key"),
    [("https://api.openai.com/v1/", "s3cret"), ("https://api.openai.com.example.com/v1", None)],
)
async def test_the_environments_key_is_for_the_providers_own_endpoint(start, monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    async with (await start(url=url)).turn() as turn:
        if key:
            assert Provider.at(turn.model, turn.effort, {}).key == key
        else:
            with pytest.raises(CannotEnforce, match="no key"):
                Provider.at(turn.model, turn.effort, {})


@on_each_api(apis=("openai", "openai-responses"))
@pytest.mark.parametrize(
    ("name", "effort", "efforts", "sent"),
    [
        ("o3", "none", EFFORTS, "none"),
        ("unheard-of", "xhigh", None, "xhigh"),
        ("gpt-4o", "none", None, None),
    ],
)
async def test_the_effort_is_sent_as_it_is_whatever_the_agent_prefers(
    steer, start, llm, kind, api, name, effort, efforts, sent
):
    framework = kind(False)
    async with framework.steered(await start(api, name, effort=effort, efforts=efforts)):
        await framework.run(framework.agent(), **framework.own_choices())
    assert [(r.model, r.effort) for r in llm.requests] == [(name, sent)]
    assert (await anext(steer.turns("a"))).sent_effort == (sent or "unset")


@only(PydanticAi, LangChain, AnthropicSdk)
async def test_anthropic_gets_the_exact_effort_and_no_stray_token(
    start, llm, monkeypatch, framework
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "s3cret")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "s3cret")
    loop = await start("anthropic", "claude-sonnet-4-6")
    for effort in ("xhigh", "none"):
        await loop.change(ChangeEffort(effort))
        async with framework.steered(loop):
            await framework.run(framework.agent())
    assert [(r.effort, r.body["thinking"]["type"]) for r in llm.requests] == [
        ("xhigh", "adaptive"),
        (None, "disabled"),
    ]
    assert "s3cret" not in json.dumps([r.headers for r in llm.requests])


@pytest.mark.parametrize(
    "smuggled",
    [{"model": "other"}, {"reasoning_effort": "low"}, {"web_search_options": {}}],
    ids=str,
)
@only(*FRAMEWORKS)
async def test_what_is_smuggled_into_the_body_is_never_sent(start, llm, kind, smuggled):
    framework = kind(False)
    with pytest.raises(CannotEnforce):
        async with framework.steered(await start()):
            await framework.run(framework.agent(), **framework.settings(extra_body=smuggled))
    assert llm.requests == []


@only(*SDKS)
async def test_a_plain_program_cannot_smuggle_in_a_model_or_a_hosted_tool(start, llm, kind):
    framework = kind(False)
    async with framework.steered(await start()):
        smuggled = {"model": "other", "reasoning_effort": "low", "thinking": {"type": "disabled"}}
        await framework.run(framework.agent(), extra_body=smuggled)
        for field in ("mcp_servers", "models"):
            with pytest.raises(CannotEnforce, match=field):
                await framework.run(framework.agent(), extra_body={field: []})
    assert [(r.model, r.effort, "disabled" in r.text) for r in llm.requests] == [
        ("one", "high", False)
    ]


async def test_a_provider_side_tool_is_taken_away_or_refused(start, llm, kind, framework):
    api = "anthropic" if kind is AnthropicSdk else "openai-responses"
    loop = await start(api, tools=["web_search"])
    with pytest.raises(CannotEnforce, match="web_search"):
        async with framework.steered(loop):
            await framework.run(framework.with_web_search())
    await loop.set_mode("pay")
    async with framework.steered(loop):
        await framework.run(framework.with_web_search())
    assert [r.tools for r in llm.requests] == [[]]


@on_each_api()
async def test_a_header_that_the_agent_sets_arrives(start, llm, kind, api):
    framework = kind(False)
    async with framework.steered(await start(api)):
        await framework.run(
            framework.agent(), **framework.settings(extra_headers={"x-route": "eu"})
        )
    assert llm.requests[0].headers["x-route"] == "eu"


@on_each_api()
async def test_turns_share_one_connection(start, llm, framework, api):
    loop = await start(api)
    for _ in range(2):
        async with framework.steered(loop):
            await framework.run(framework.agent())
    assert (len(llm.requests), llm.connections) == (2, 1)


@pytest.fixture
def fresh_network_settings():
    """They are read once for a process."""
    connections._tls.cache_clear()
    yield
    connections._tls.cache_clear()


@only(AnthropicSdk)
async def test_the_environments_proxy_is_used(
    start, llm, kind, monkeypatch, fresh_network_settings
):
    framework, behind = kind(False), f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("http_proxy", llm.url)
    monkeypatch.setenv("no_proxy", "")
    async with framework.steered(await start(url=behind)):
        await framework.run(framework.agent())
    assert [request.path for request in llm.requests] == [f"{behind}/v1/messages"]


@pytest.mark.parametrize(("trusted", "failure"), [(True, None), (False, Failure("connection"))])
async def test_a_providers_certificate_is_checked(
    tmp_path, monkeypatch, fresh_network_settings, trusted, failure
):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with MockLlm(tls) as llm:
        assert await probe(Model(provider="p", name="m", base_url=llm.url)) == failure
    assert len(llm.requests) == trusted


async def test_an_interrupt_cancels_a_request_in_flight(start, llm, framework):
    loop, llm.hangs = await start(), True

    async def work():
        async with framework.steered(loop):
            await framework.run(framework.agent())

    working = asyncio.create_task(work())
    await until(lambda: llm.requests)
    await loop.interrupt()
    with pytest.raises(TurnInterrupted):
        await working
    await until(lambda: not llm.hangs)


async def test_a_run_that_outlives_its_turn_is_refused(start, llm, framework):
    later = asyncio.Event()

    async def stray():
        await later.wait()
        await framework.run(framework.agent())

    async with framework.steered(await start()):
        task = asyncio.create_task(stray())
    later.set()
    with pytest.raises(CannotEnforce, match="is over"):
        await task
    assert llm.requests == []


async def test_outside_a_steered_block_an_agent_is_left_alone(tools):
    await PydanticAi(False).agent(*tools.both, model="test").run("go")
    assert sorted(tools.ran) == ["lookup", "refund"]
