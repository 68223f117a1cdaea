"""A run moves to another provider in mid-course, by a handover or a fallback, in every adapter."""

import asyncio
from itertools import count

import pytest
from openai import RateLimitError

from loopsteer.client import ChangeModel, ToolLimitExceeded, TurnInterrupted
from loopsteer.events.definition import Failover
from loopsteer.events.turn import Failure
from tests.harness.frameworks import LangChain, OpenAiAgents, PydanticAi
from tests.harness.llm import MockLlm, Refusal
from tests.harness.sdks import AnthropicSdk, OpenAiSdk
from tests.harness.steering import on_each_api, only
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

FALLS_BACK = {"fallbacks": {"first": ("second",)}}
# A plain SDK's program is written for one API, so it moves to another provider of that.
ELSEWHERE = {
    PydanticAi: {"provider": "anthropic", "api_format": "anthropic"},
    LangChain: {"provider": "anthropic", "api_format": "anthropic"},
    OpenAiAgents: {"provider": "other", "api_format": "openai-responses"},
    OpenAiSdk: {"provider": "other"},
    AnthropicSdk: {"provider": "other"},
}
NO_CREDIT = {
    "type": "invalid_request_error",
    "message": "Your credit balance is too low to access the Anthropic API.",
}
OUTAGES = {
    "503": (Refusal(503, {"message": "Oh"}), Failure("server", 503)),
    "refused": (None, Failure("connection")),
    "hang": ("hangs", Failure("timeout")),
    "429": (Refusal(429, {"message": "Slow down"}), Failure("rate_limit", 429)),
    "no credit": (Refusal(400, NO_CREDIT), Failure("quota", 400)),
}


def in_manner(*manners):
    return pytest.mark.parametrize("manner", manners)


@pytest.fixture
def steps():
    return []


@pytest.fixture
def lookup(steps):
    numbers = count(1)

    def lookup() -> str:
        steps.append(next(numbers))
        return f"step {steps[-1]}"

    return lookup


def from_step(step, trouble):
    """The first provider has this trouble, once that many steps but one are done."""
    return lambda request: (
        trouble if request.model == "one" and len(request.results) >= step - 1 else None
    )


async def turns_of(steer):
    return await collect(steer.turns("a"))


async def test_a_run_that_hangs_at_step_11_of_20_is_handed_over(
    steer, start, llm, kind, work, lookup, steps
):
    loop = await start(second=ELSEWHERE[kind])
    llm.script, llm.trouble = [["lookup"]] * 20, from_step(11, "hangs")
    working = asyncio.create_task(work(lookup))
    await until(lambda: len(llm.requests) == 11 or working.done())
    await loop.change(ChangeModel("second"), handover=True)
    shown = await working
    assert steps == [*range(1, 21)]
    assert [request.model for request in llm.requests] == ["one"] * 11 + ["two"] * 11
    assert llm.requests[-1].results == [f"step {step}" for step in steps]
    assert (llm.requests[0].api != llm.requests[-1].api) == ("api_format" in ELSEWHERE[kind])
    assert "-by-one" not in llm.requests[-1].text
    old, new = await turns_of(steer)
    assert (old.outcome, new.outcome, new.continues) == ("interrupted", "done", old.turn)
    assert (old.usage["requests"], new.usage["requests"]) == (10, 11)
    assert (shown.id, shown.model.name, shown.budget.calls) == (new.turn, "two", 20)
    await until(lambda: llm.dropped == 1)


@in_manner("whole")
async def test_a_handover_brings_the_new_modes_text_and_tools_and_limits_count_on(
    start, llm, work, tools
):
    loop = await start(iterations=3)
    tools.during = lambda: loop.set_mode("pay", handover=True)
    llm.script = [["lookup"], *[["refund"]] * 9]
    with pytest.raises(ToolLimitExceeded):
        await work(*tools.both)
    assert tools.ran == ["lookup", "refund", "refund"]
    assert [(r.tools, r.text.count("Be kind."), "Pay up." in r.text) for r in llm.requests[:2]] == [
        (["lookup"], 1, False),
        (["refund"], 1, True),
    ]


@in_manner("whole", "blocking, streamed")
@pytest.mark.parametrize("outage", OUTAGES)
async def test_a_run_falls_back_and_no_tool_runs_twice(
    steer, start, llm, kind, work, lookup, steps, outage
):
    trouble, failure = OUTAGES[outage]
    async with MockLlm() as spare:
        terms = FALLS_BACK | ({"failover": Failover(timeout=2)} if outage == "hang" else {})
        await start(second=ELSEWHERE[kind] | {"base_url": spare.url}, terms=terms)
        llm.script, llm.trouble, spare.script = [["lookup"]], from_step(2, trouble), [["lookup"]]
        if outage == "refused":
            llm.edit = lambda _: asyncio.get_running_loop().call_soon(llm.go_down)
        shown = await work(lookup)
    assert (steps, spare.requests[-1].results) == ([1, 2], ["step 1", "step 2"])
    assert len(llm.requests) <= 3  # the good one, the failed one, and at most one retry
    old, new = await turns_of(steer)
    assert (old.outcome, old.failure) == ("failed", failure)
    assert (new.outcome, new.continues, new.fallback) == ("done", old.turn, "second")
    assert shown.model.name == "two"


@in_manner("whole")
@pytest.mark.parametrize(
    ("refusal", "recorded"),
    [
        (Refusal(400, {"message": "No tool says: credit balance too low"}), "request"),
        (Refusal(400, {"code": "content_filter"}), "content_policy"),
        (Refusal(401, {"message": "Bad key"}), "auth"),
    ],
    ids=["request", "content_policy", "auth"],
)
async def test_the_callers_own_error_is_sent_nowhere_else(
    steer, start, llm, work, refusal, recorded
):
    await start(terms=FALLS_BACK)
    llm.trouble = lambda _: refusal
    with pytest.raises(Exception, match=str(refusal.status)):
        await work()
    [turn] = await turns_of(steer)
    assert (len(llm.requests), turn.failure) == (1, Failure(recorded, refusal.status))


@pytest.mark.parametrize("how", ["its own timeout", "cancelled"])
async def test_a_caller_that_gives_up_does_not_blame_the_provider(steer, start, llm, kind, how):
    framework, loop = kind(False), await start(terms=FALLS_BACK)
    llm.trouble = lambda _: "hangs"
    own = {"timeout": 0.2}
    if kind is OpenAiAgents:
        own = {"extra_args": own}

    async def work():
        async with framework.steered(loop):
            options = {} if how == "cancelled" else framework.settings(**own)
            await framework.run(framework.agent(), **options)

    working = asyncio.create_task(work())
    if how == "cancelled":
        await until(lambda: llm.requests)
        working.cancel()
    await asyncio.gather(working, return_exceptions=True)
    [turn] = await turns_of(steer)
    assert (turn.outcome, turn.failure) == ("failed", Failure("agent"))
    assert {request.model for request in llm.requests} <= {"one"}
    assert len(llm.requests) <= (1 if how == "cancelled" else 3)  # as many as the SDK would send


@in_manner("streamed")
@on_each_api()
@pytest.mark.parametrize(("trouble", "recorded"), [("error", "server"), ("cut", "connection")])
async def test_a_stream_that_fails_falls_back_only_before_its_first_token(
    steer, start, llm, work, api, trouble, recorded
):
    await start(api, terms=FALLS_BACK)
    llm.trouble = from_step(1, trouble)
    await work()
    llm.requests, llm.trouble = [], from_step(1, f"late {trouble}")
    with pytest.raises(Exception, match=r"Oh|ended|[Cc]onnection"):
        await work()
    assert [request.model for request in llm.requests] == ["one"]
    assert [(turn.outcome, turn.failure) for turn in await turns_of(steer)] == [
        ("failed", Failure(recorded)),
        ("done", None),
        ("failed", Failure(recorded)),
    ]


@in_manner("whole")
async def test_a_fallback_with_no_key_is_passed_over(steer, start, llm, work, caplog):
    await start(second={"base_url": "https://keyless.invalid/v1"}, terms=FALLS_BACK)
    llm.trouble = from_step(1, OUTAGES["503"][0])
    with pytest.raises(Exception, match="Oh"):
        await work()
    assert [turn.fallback for turn in await turns_of(steer)] == [None]
    assert "the fallback second is passed over" in caplog.text


@in_manner("whole")
async def test_with_nowhere_left_to_go_the_caller_gets_the_providers_error(steer, start, llm, work):
    await start(terms=FALLS_BACK)
    llm.trouble = lambda _: Refusal(402, {"message": "Pay first"})
    with pytest.raises(Exception, match="Pay first"):
        await work()
    assert [request.model for request in llm.requests] == ["one", "two"]
    assert {turn.failure for turn in await turns_of(steer)} == {Failure("quota", 402)}


@only(OpenAiSdk)
async def test_a_handover_leaves_alone_a_stream_that_has_begun(steer, start, llm, kind):
    loop, llm.trouble = await start(), from_step(1, "stalls")
    async with kind(True).steered(loop) as turn:
        ask = turn.client.chat.completions.create
        stream = await ask(model="", messages=[{"role": "user", "content": "go"}], stream=True)
        await loop.change(ChangeModel("second"), handover=True)
        assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == [None, "done"]
        await ask(model="", messages=[{"role": "user", "content": "go"}])
        assert ([request.model for request in llm.requests], llm.dropped) == (["one", "two"], 0)
    await until(lambda: llm.dropped)


@only(OpenAiSdk, OpenAiAgents)
@in_manner("whole")
async def test_a_fallback_on_an_api_that_the_adapter_lacks_is_passed_over(start, llm, work):
    await start(second=ELSEWHERE[PydanticAi], terms=FALLS_BACK)
    llm.busy = True
    with pytest.raises(RateLimitError):
        await work()
    assert [request.model for request in llm.requests] == ["one"] * 3


@in_manner("blocking", "blocking, streamed")
async def test_an_interrupt_cancels_a_blocking_request(steer, start, llm, work):
    loop, llm.hangs = await start(), True
    working = asyncio.create_task(work())
    await until(lambda: llm.requests)
    await loop.interrupt()
    with pytest.raises(TurnInterrupted):
        await working
    await until(lambda: llm.dropped)
    assert [turn.outcome for turn in await turns_of(steer)] == ["interrupted"]
