"""Secrets and names that are easy to mistake for something else."""

import pytest

from tests.harness import llm as mock
from tests.harness.gateway import TOKEN, gateway_for, http_for

pytest_plugins = ["tests.harness.steering"]

CHAT = "/loops/a/v1/chat/completions"
GO = {"model": "own", "messages": [{"role": "user", "content": "go"}]}


async def test_the_token_goes_on_in_no_part_of_a_header_or_a_query(steer, start, llm):
    await start()
    async with gateway_for(steer) as server, http_for(server.url) as http:
        headers = {"x-meta": f'{{"key":"{TOKEN}"}}', "x-other": "kept"}
        await http.post(f"{CHAT}?auth=Bearer%20{TOKEN}&beta=true", json=GO, headers=headers)
    [sent] = llm.requests
    assert TOKEN not in str(sent.headers)
    assert (sent.query, sent.headers["x-other"]) == ("beta=true", "kept")


async def test_a_stand_in_key_is_not_cut_out_of_a_providers_words(steer, start, llm):
    await start()
    llm.trouble = lambda _: mock.Refusal(400, {"message": "max_tokens is too large for x"})
    async with (
        gateway_for(steer, keys={f"{llm.url}/a": "x"}) as server,
        http_for(server.url) as http,
    ):
        reply = await http.post(CHAT, json=GO)
    assert reply.json()["error"]["message"] == "max_tokens is too large for [key]"


async def test_an_error_in_a_stream_does_not_quote_the_key(steer, start, llm):
    await start()
    llm.trouble = lambda _: "late error"
    keys = {f"{llm.url}/a": "overloaded_error"}  # which the mock's error says
    async with gateway_for(steer, keys=keys) as server, http_for(server.url) as http:
        reply = await http.post(CHAT, json=GO | {"stream": True})
    assert "[key]" in reply.text and "overloaded_error" not in reply.text


async def test_messages_are_served_with_no_version_in_the_path(steer, start, llm):
    await start("anthropic")
    async with gateway_for(steer) as server, http_for(server.url) as http:
        reply = await http.post("/loops/a/messages", json=GO | {"max_tokens": 9})
    assert (reply.json()["type"], len(llm.requests)) == ("message", 1)


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/loops/messages-1/v1/chat/completions", {}),
        ("/loops/b/v1/responses", {"anthropic-version": "2023-06-01"}),
    ],
)
async def test_the_path_decides_the_shape_of_an_error(steer, path, headers):
    async with gateway_for(steer) as server, http_for(server.url) as http:
        reply = await http.post(path, json=GO, headers=headers)
    assert reply.json()["error"]["code"] == "unknown_loop"
