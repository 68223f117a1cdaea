"""Replies whose status does not tell whose fault they are, as a steered SDK meets them."""

import asyncio
import json

import anthropic
import openai
import pytest

from loopsteer.client import Model
from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter
from loopsteer.client.wire.probe import probe
from tests.harness.llm import MockLlm, _http
from tests.harness.processes import Service
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

CHAT, RESPONSES, CLAUDE = "openai", "openai-responses", "anthropic"
FALLS_BACK = {"fallbacks": {"first": ("second",)}}


class Misleading(MockLlm):
    """The model "one" gives `reply`: a status with a body, or with a list of events."""

    def _said(self, request, trouble):
        if request.model != "one":
            return super()._said(request, trouble)
        status, said = self.reply
        if not isinstance(said, tuple):
            return _http(status, json.dumps(said))
        return _http(status, "".join(map(as_event, said)), "text/event-stream")


def as_event(event):
    if event == "[DONE]":
        return "data: [DONE]\n\n"
    return (
        f"event: {event['type']}\n" if "type" in event else ""
    ) + f"data: {json.dumps(event)}\n\n"


@pytest.fixture
async def llm():
    async with Misleading() as llm:
        yield llm


@pytest.fixture
async def steer(site, spawn, tmp_path):
    """A client of a service that runs in a process of its own."""
    await asyncio.to_thread(spawn, Service(tmp_path, site.url, "--prefix", site.prefix))
    return await site.client()


def error(status, **fields):
    return status, {"error": {"message": "Not taken"} | fields}


def stream(*events):
    return 200, events


def choice(reason, field="message"):
    return {"choices": [{"index": 0, field: {"role": "assistant"}, "finish_reason": reason}]}


def failed(code):
    return {
        "id": "r",
        "status": "failed",
        "output": [],
        "error": {"code": code, "message": "Not taken"},
    }


def failing(code):
    begun = {"type": "response.created", "response": {"id": "r", "status": "in_progress"}}
    return stream(begun, {"type": "response.failed", "response": failed(code)})


async def ask(loop, llm, api):
    """Gives all that the caller got, as text."""
    options = {"model": "x", "stream": isinstance(llm.reply[1], tuple)}
    hi = [{"role": "user", "content": "Hi"}]
    try:
        async with (anthropic_adapter if api == CLAUDE else openai_adapter).steered(loop) as turn:
            if api == RESPONSES:
                got = await turn.client.responses.create(input=hi, **options)
            else:
                calls = turn.client.messages if api == CLAUDE else turn.client.chat.completions
                got = await calls.create(messages=hi, max_tokens=9, **options)
            return repr(await collect(got) if options["stream"] else got)
    except (openai.APIError, anthropic.APIError) as raised:
        return repr(raised.body)


async def kinds(steer, loop):
    return [turn.failure and turn.failure.kind for turn in await collect(steer.turns(loop.id))]


SPEND_LIMIT = {"error_code": "enforced_spend_limit_reached"}
OUTAGES = {
    "server_error": (RESPONSES, failing("server_error"), "server"),
    "rate_limit_exceeded": (RESPONSES, failing("rate_limit_exceeded"), "rate_limit"),
    "vector_store_timeout": (RESPONSES, (200, failed("vector_store_timeout")), "timeout"),
    "no code": (CHAT, error(200), "server"),
    "no code, streamed": (CLAUDE, stream({"type": "error", "error": {"message": "Oh"}}), "server"),
    "{}": (CHAT, (200, {}), "server"),
    "foo": (RESPONSES, (200, {"foo": "bar"}), "server"),
    "no content": (CLAUDE, (200, {"type": "message", "content": []}), "server"),
    "no choices": (CHAT, (200, {"choices": []}), "server"),
    "bare [DONE]": (CHAT, stream("[DONE]"), "server"),
    "bare message_stop": (CLAUDE, stream({"type": "message_stop"}), "server"),
    "DeepSeek": (CHAT, (200, choice("insufficient_system_resource")), "server"),
    "Mistral": (CHAT, stream(choice("error", "delta"), "[DONE]"), "server"),
    "OpenRouter's key": (CHAT, error(403, code=403, message="Key limit exceeded"), "quota"),
    "spend limit": (CLAUDE, error(429, type="rate_limit_error", details=SPEND_LIMIT), "quota"),
    "Groq's 413": (CHAT, error(413, code="rate_limit_exceeded"), "rate_limit"),
    "Groq's 498": (CHAT, error(498, code="capacity_exceeded"), "server"),
}


@pytest.mark.parametrize(("api", "reply", "fault"), OUTAGES.values(), ids=OUTAGES)
async def test_the_providers_fault_is_made_good_by_the_fallback(
    start, steer, llm, api, reply, fault
):
    loop, llm.reply = await start(api, terms=FALLS_BACK), reply
    assert "two-served" in await ask(loop, llm, api)
    assert await kinds(steer, loop) == [fault, None]


BAD_KEY = [{"error": {"code": 400, "message": "API key not valid. Not taken"}}]
REFUSALS = {
    "bio_policy": (RESPONSES, failing("bio_policy"), "content_policy"),
    "data residency": (RESPONSES, failing("data_residency_mismatch"), "request"),
    "invalid_image": (RESPONSES, (200, failed("invalid_image")), "request"),
    "unknown code": (CHAT, error(200, code="new"), "request"),
    "unknown code, streamed": (CHAT, stream(error(200, code="new")[1], "[DONE]"), "request"),
    "unknown type": (CLAUDE, stream({"type": "error"} | error(200, type="new")[1]), "request"),
    "Gemini's key": (CHAT, (400, BAD_KEY), "auth"),
}


@pytest.mark.parametrize(("api", "reply", "fault"), REFUSALS.values(), ids=REFUSALS)
async def test_a_refusal_reaches_the_caller_and_no_other_model(
    start, steer, llm, api, reply, fault
):
    loop, llm.reply = await start(api, terms=FALLS_BACK), reply
    assert "Not taken" in await ask(loop, llm, api)
    assert [request.model for request in llm.requests] == ["one"]
    assert await kinds(steer, loop) == [fault]


async def test_refused_prompts_do_not_move_the_fleet_as_empty_answers_do(start, steer, llm):
    await start(RESPONSES, terms=FALLS_BACK)
    loops = [await steer.start(f"l{n}", definition="d") for n in range(4)]
    llm.reply = failing("data_residency_mismatch")
    for loop in loops * 4:
        await ask(loop, llm, RESPONSES)

    async def all_are_counted():
        return [each async for each in steer.models() if each.failures.get("request") == 16]

    assert [model.state for model in await until(all_are_counted)] == ["well"]
    assert {request.model for request in llm.requests} == {"one"}
    assert not await collect(steer.overrides())

    async def has_moved():
        for loop in loops:
            await ask(loop, llm, RESPONSES)
        return await collect(steer.overrides())

    llm.reply = 200, {}
    await until(has_moved)


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        (CHAT, (200, choice("stop"))),
        (CHAT, stream({"choices": []}, choice("stop", "delta"), "[DONE]")),
        (RESPONSES, (200, {"id": "r", "status": "queued", "background": True, "output": []})),
        (CLAUDE, (200, {"type": "message", "content": [], "stop_reason": "end_turn"})),
    ],
)
async def test_a_well_formed_answer_may_be_empty(start, steer, llm, api, reply):
    loop, llm.reply = await start(api, terms=FALLS_BACK), reply
    await ask(loop, llm, api)
    assert (len(llm.requests), await kinds(steer, loop)) == (1, [None])


@pytest.mark.parametrize("api", [CHAT, RESPONSES, CLAUDE])
async def test_a_probe_is_not_content_with_an_empty_success(llm, api):
    llm.reply = 200, {}
    failure = await probe(Model(provider="other", name="one", api_format=api, base_url=llm.url))
    assert failure.kind == "server"
