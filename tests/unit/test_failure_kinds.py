import json

import pytest

from loopsteer.client.adapters.wire import failures
from loopsteer.client.adapters.wire.answers import answer_in
from loopsteer.client.adapters.wire.events import data_of, events_of


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (500, {}, "server"),
        (529, {"type": "overloaded_error"}, "server"),
        (408, {}, "timeout"),
        (429, {"code": "rate_limit_exceeded"}, "rate_limit"),
        (429, {"code": "insufficient_quota"}, "quota"),
        (400, {"message": "Your credit balance is too low"}, "quota"),
        (402, {"message": "Insufficient Balance"}, "quota"),
        (400, {"message": "Bad input: 'my credit balance is too low'"}, "request"),
        (401, {}, "auth"),
        (403, {}, "auth"),
        (404, "no such model", "not_found"),
        (307, {}, "not_found"),
        (422, {"message": {"detail": []}}, "request"),
        (400, {"code": "context_length_exceeded"}, "context_length"),
        (400, {"message": "prompt is too long: 200001 tokens"}, "context_length"),
        (400, {"code": "content_filter"}, "content_policy"),
        (403, {"message": "acme/large requires moderation on Acme"}, "content_policy"),
        (500, {"code": "content_policy_violation"}, "content_policy"),
    ],
)
def test_an_error_is_classed_by_its_cause_and_else_by_its_status(status, error, kind):
    failure = failures.of_response(status, json.dumps({"error": error}).encode())
    assert (failure.kind, failure.status) == (kind, status)


def test_a_proxys_page_is_classed_by_its_status():
    assert failures.of_response(502, b"<html>").kind == "server"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "overloaded_error"}, "server"),
        ({"code": 429}, "rate_limit"),
        ({"code": "invalid_prompt"}, "content_policy"),
        ({"type": "invalid_request_error"}, "request"),
    ],
)
def test_an_error_inside_a_success_is_the_servers_unless_it_says_otherwise(error, kind):
    assert failures.of_error_in_success({"error": error}).kind == kind


@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"<html>", "server"), (b"[1]", "server"), (b'{"id": "\\ud83d", "n": -Infinity}', None)],
)
def test_an_answer_is_a_failure_only_if_the_sdks_could_not_read_it(content, kind):
    failure = answer_in("chat").take_response(200, content)
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize("size", [1, 2, 3, 5, 99])
async def test_events_are_found_however_the_bytes_arrive(size):
    stream = b": ping\n\nevent: a\r\ndata: 1\r\ndata: 2\r\n\r\ndata:3\n\ndata: 4\n"

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    events = [event async for together in events_of(chunks()) for event in together]
    assert [data_of(event) for event in events] == [b"", b"1\n2", b"3", b"4"]
    assert b"".join(events) == stream + b"\n\n"
