"""What the gateway lets in, what it lets through, and what it refuses."""

import asyncio
import gzip
import json
import logging

import anthropic
import openai
import pytest

from loopsteer.client.gateway import routes
from loopsteer.client.gateway import server as server_module
from loopsteer.events.model import Limits
from tests.harness.gateway import PATHS, TOKEN, Talk, gateway_for, http_for
from tests.harness.llm import Refusal
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

CHAT, KEY = "/loops/a/v1/chat/completions", "made-up-provider-key"
GO = {"model": "own", "messages": [{"role": "user", "content": "go"}]}


@pytest.fixture
async def server(steer, llm):
    async with gateway_for(steer, keys={f"{llm.url}/a": KEY}) as server:
        yield server


@pytest.fixture
async def http(server):
    async with http_for(server.url) as http:
        yield http


@pytest.mark.parametrize("api", PATHS)
async def test_what_is_unknown_arrives_and_the_token_does_not(steer, start, llm, http, api):
    await start(api)
    llm.edit = lambda answer: answer.update(new_field=2**70)
    own = {"x-route": "Zürich".encode(), "x-goog-api-key": TOKEN, "x-api-key": TOKEN}
    own |= {"Loopsteer-Loop": "a", "Content-Encoding": "gzip"}
    body = gzip.compress(json.dumps(Talk(http, api).body(new_field=[1])).encode())
    reply = await http.post(f"{PATHS[api]}?beta=true&key={TOKEN}", content=body, headers=own)
    [sent] = llm.requests
    assert (sent.key, sent.query, sent.body["new_field"]) == (KEY, "beta=true", [1])
    assert sent.headers["x-route"] == "Zürich"
    assert TOKEN not in str(sent.headers) and "loopsteer-loop" not in sent.headers
    assert reply.json()["new_field"] == 2**70
    told = [reply.headers[f"Loopsteer-{name}"] for name in ("Turn", "Version", "Model")]
    assert told == [(await anext(steer.turns("a"))).turn, "1", "one"]


async def test_a_providers_error_comes_as_it_is_but_for_the_key(start, llm, http):
    await start()
    llm.trouble = lambda _: Refusal(401, {"message": f"Bad key {KEY}", "code": "theirs"})
    reply = await http.post(CHAT, json=GO)
    error = {"message": "Bad key [key]", "code": "theirs"}
    assert (reply.status_code, reply.json()) == (401, {"error": error})
    llm.trouble = lambda _: Refusal(307, {})
    assert await Talk(http).refusal() == "provider_moved"


async def test_headers_start_a_loop_by_its_key(steer, start, http):
    await start()
    for key in ("café 7".encode(), "café 7".encode("latin-1")):
        named = {"Loopsteer-Key": key, "Loopsteer-Definition": "d"}
        named["Loopsteer-Labels"] = "env=prod, team = support"
        assert (await http.post(PATHS["openai"], json=GO, headers=named)).status_code == 200
    loop = await steer.controller(key="café 7")
    assert (loop.labels, bool(loop.idle)) == ({"env": "prod", "team": "support"}, True)
    assert len(await collect(steer.turns(loop.id))) == 2


async def test_a_bad_request_is_told_why_and_reaches_no_provider(steer, start, llm, http):
    await start()
    await (await steer.start("over", definition="d")).stop(wait=30)
    chat, deep = PATHS["openai"], b'{"messages":%s}' % (b"[" * 9999 + b"]" * 9999)
    new = {"Loopsteer-Loop": "new", "Loopsteer-Definition": "d"}
    for path, headers, body, status, why in [
        (CHAT, {"Authorization": "Bearer other"}, GO, 401, "not the gateway's token"),
        (CHAT, {"Authorization": ""}, GO, 401, "not the gateway's token"),
        (CHAT, {"Origin": "null"}, GO, 403, "browser"),
        (CHAT, {"Sec-Fetch-Site": "same-origin"}, GO, 403, "browser"),
        (CHAT, {"Host": "rebound.invalid"}, GO, 403, "another host"),
        (chat, {}, GO, 400, "names no loop"),
        (chat, {"Loopsteer-Loop": "a.>"}, GO, 400, "no valid name"),
        (chat, {"Loopsteer-Loop": "nobody"}, GO, 404, "nobody"),
        (chat, {"Loopsteer-Loop": "over"}, GO, 400, "is stopped"),
        (chat, new | {"Loopsteer-Definition": "nothing"}, GO, 404, "nothing"),
        (chat, new | {"Loopsteer-Labels": "prod"}, GO, 400, "env=prod"),
        (CHAT, {"Loopsteer-Key": "other"}, GO, 400, "different loops"),
        (CHAT, {}, b"{", 400, "no JSON object"),
        (CHAT, {}, [], 400, "no JSON object"),
        (CHAT, {}, deep, 400, "no JSON object"),
        (CHAT, {}, {"messages": [7]}, 400, "form"),
        (CHAT, {}, GO | {"tools": [7]}, 400, "form"),
        (CHAT, {"Content-Encoding": "gzip"}, GO, 400, "whole"),
        ("/loops/a/v1/messages", {}, GO, 400, "reached through Chat Completions"),
        ("/loops/a/v1/embeddings", {}, GO, 404, "no call to a loop's model"),
        ("/loops/a/v1/messages/batches", {}, GO, 404, "no call to a loop's model"),
    ]:
        content = body if isinstance(body, bytes) else json.dumps(body)
        reply = await http.post(path, content=content, headers=headers)
        assert (reply.status_code, reply.headers["x-should-retry"]) == (status, "false"), reply.text
        assert why in reply.json()["error"]["message"]
        assert (reply.json().get("type") == "error") == ("/messages" in path)
    assert llm.requests == []


async def test_each_sdk_shows_a_refusal_and_does_not_retry_it(steer, start, llm, server):
    await start()
    url, llm.script = f"{server.url}/loops/a", [["refund"]] * 9
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=TOKEN) as client:
        with pytest.raises(openai.BadRequestError, match=r"loopsteer refused.*refund.*look"):
            await client.chat.completions.create(**GO)
        assert [model.id async for model in client.models.list()] == ["one"]
    async with anthropic.AsyncAnthropic(base_url=url, api_key=TOKEN) as client:
        with pytest.raises(anthropic.BadRequestError, match=r"loopsteer refused.*api_format"):
            await client.messages.create(**GO, max_tokens=9)
        assert [model.id async for model in client.models.list()] == ["one"]
        assert (await client.models.retrieve("any")).id == "any"
    assert (len(llm.requests), len(await collect(steer.turns("a")))) == (1, 2)


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("anthropic", "/v1/messages/count_tokens"),
        ("openai-responses", "/v1/responses/input_tokens"),
    ],
)
async def test_tokens_are_counted_by_the_loops_model_in_no_turn(steer, start, llm, http, api, path):
    await start(api)
    llm.trouble = lambda _: Refusal(200, {"input_tokens": 7})  # the mock has no such answer
    reply = await http.post(f"/loops/a{path}", json=GO)
    assert reply.json()["error"] == {"input_tokens": 7}
    [sent] = llm.requests
    assert (sent.api, sent.model, sent.key) == (path.rpartition("/")[2], "one", KEY)
    assert await collect(steer.turns("a")) == []


async def test_a_body_is_bounded_however_it_is_sent(start, llm, http, monkeypatch):
    await start()
    monkeypatch.setattr(routes, "BODY", 1000)
    body = json.dumps(GO | {"padding": "x" * 1000}).encode()

    async def in_chunks():
        yield body

    zipped = {"content": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}
    for how in ({"content": body}, {"content": in_chunks()}, zipped):
        assert (await http.post(CHAT, **how)).status_code == 413
    assert llm.requests == []


async def test_requests_and_connections_are_bounded(start, llm, server, http, monkeypatch):
    await start()
    monkeypatch.setattr(server_module, "REQUESTS", 1)
    monkeypatch.setattr(server_module, "CONNECTIONS", 2)
    llm.trouble = lambda _: "stalls"
    async with http.stream("POST", CHAT, json=GO | {"stream": True}):
        reply = await http.post(CHAT, json=GO)
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "overloaded")
        reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
        assert await reader.read() == b""
        writer.close()
    await until(lambda: llm.dropped)
    llm.trouble = lambda _: None
    assert (await http.post(CHAT, json=GO)).status_code == 200


async def test_no_prompt_is_logged_even_from_a_broken_request(start, server, http, caplog):
    await start()
    caplog.set_level(logging.INFO)
    await http.post(CHAT, json={"messages": ["private words"]})
    reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
    writer.write(b"POST / HTTP/1.1\r\nprivate words\r\n\r\n")
    assert b" 400 " in await reader.read()
    writer.close()
    assert "private" not in caplog.text


async def test_what_was_meant_for_another_model_is_fitted_to_the_loops(start, llm, http):
    await start("anthropic", effort="none", first={"limits": Limits(max_output_tokens=500)})
    edits = [{"type": "clear_thinking_20251015"}, {"type": "clear_tool_uses_20250919"}]
    await Talk(http, "anthropic").step(max_tokens=128_000, context_management={"edits": edits})
    body = llm.requests[0].body
    assert (body["max_tokens"], body["context_management"]) == (500, {"edits": edits[1:]})
