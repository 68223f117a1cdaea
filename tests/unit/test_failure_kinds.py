import json
from typing import get_args

import pytest
from openai.types.responses import ResponseError

from loopsteer.client.wire import failures
from loopsteer.client.wire.answers import answer_in, parsed, serialized
from loopsteer.client.wire.events import data_of, events_of
from loopsteer.client.wire.vendors import APIS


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
        (400, {"message": "This model's maximum prompt length is 131072"}, "context_length"),
        (400, {"message": "Prompt contains 40000 tokens, too large for model"}, "context_length"),
        (400, {"message": "input length and `max_tokens` exceed context limit"}, "context_length"),
        (400, {"message": "litellm.ContextWindowExceededError: too long"}, "context_length"),
        (400, {"message": "Please reduce the length of the messages."}, "context_length"),
        (400, {"message": "Your input exceeds the context window."}, "context_length"),
        (400, {"code": "content_filter"}, "content_policy"),
        (403, {"message": "acme/large requires moderation on Acme"}, "content_policy"),
        (500, {"code": "content_policy_violation"}, "content_policy"),
        (403, {"code": 403, "message": "Key limit exceeded (monthly limit)"}, "quota"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "quota"),
        (429, {"details": {"error_code": "ramp_limit_exceeded"}}, "rate_limit"),
        (413, {"type": "tokens", "code": "rate_limit_exceeded"}, "rate_limit"),
        (413, {}, "context_length"),
        (498, {"code": "capacity_exceeded"}, "server"),
        (400, {"code": 400, "details": [{"reason": "API_KEY_INVALID"}]}, "auth"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "auth"),
        (400, {"message": "Bad input: 'API key not valid'"}, "request"),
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
        ({"code": "503"}, "server"),
        ({"code": 1301}, "request"),
        ({"code": "never_heard_of", "type": "server_error"}, "request"),
        ({"type": "never_heard_of"}, "request"),
        ({"type": "rate_limit_error"}, "rate_limit"),
        ({"message": "upstream broke", "code": None}, "server"),
        ("upstream broke", "server"),
    ],
)
def test_an_error_inside_a_success_is_the_callers_if_its_code_is_unknown(error, kind):
    assert failures.of_error_in_success({"error": error}).kind == kind


def test_only_three_of_openais_codes_for_a_failed_response_are_its_own_fault():
    codes = get_args(ResponseError.model_fields["code"].annotation)
    own = {c for c in codes if failures.of_error_in_success({"error": {"code": c}}).is_providers}
    assert own == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


def chat(reason=None, field="message", **said):
    return {"choices": [{field: {"role": "assistant", **said}, "finish_reason": reason}]}


def delta(reason=None, **said):
    return chat(reason, "delta", **said)


def event(kind, **more):
    return {"type": kind, **more}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("content", [b"", b"<html>", b"[1]", b"null", b"{}", b'{"foo": "bar"}'])
def test_a_success_that_holds_no_answer_is_the_servers_failure(api, content):
    assert answer_in(api).take_response(200, content).kind == "server"


@pytest.mark.parametrize(
    ("api", "said", "kind"),
    [
        ("chat", {"choices": []}, "server"),
        ("chat", {"choices": [{"finish_reason": "stop"}]}, "server"),
        ("chat", chat(content=""), "server"),
        ("chat", chat("error"), "server"),
        ("chat", chat("insufficient_system_resource", reasoning_content="Hm"), "server"),
        ("chat", chat("error", content="Half an"), None),
        ("chat", chat("stop", content=""), None),
        ("chat", chat(content="\ud83d") | {"n": float("-inf")}, None),
        ("chat", chat("error") | {"error": {"code": "bio_policy"}}, "content_policy"),
        ("chat", {"code": "inspection_failed", "message": "No"}, "request"),
        ("chat", [{"error": {"code": 400}}], "request"),
        ("responses", {"id": "r", "output": []}, "server"),
        ("responses", {"id": "r", "status": "completed"}, "server"),
        ("responses", {"id": "r", "status": "failed", "error": None}, "server"),
        ("responses", {"id": "r", "status": "completed", "output": []}, None),
        ("responses", {"id": "r", "status": "queued", "output": []}, None),
        ("anthropic", event("message", content=[]), "server"),
        ("anthropic", event("message", content=[], stop_reason="end_turn"), None),
    ],
)
def test_an_answer_has_content_or_a_normal_reason_for_having_none(api, said, kind):
    failure = answer_in(api).take_response(200, json.dumps(said).encode())
    assert (failure and failure.kind) == kind


KEEP_ALIVES = {
    "chat": [{}, {"choices": [], "prompt_filter_results": []}, delta(), delta(content="")],
    "responses": [
        event("response.queued", response={"id": "r", "status": "queued", "output": []}),
        event("response.in_progress", response={"id": "r", "status": "in_progress"}),
        event("keepalive"),
        event("response.output_text.delta", delta=""),
    ],
    "anthropic": [
        event("message_start", message={"content": []}),
        event("ping"),
        event("content_block_delta", delta=event("text_delta", text="")),
    ],
}


def kept_alive(api):
    answer = answer_in(api)
    assert not any(answer.take_event(each) for each in KEEP_ALIVES[api])
    assert not (answer.begun or answer.failure)
    return answer


@pytest.mark.parametrize("api", APIS)
def test_a_stream_of_keep_alives_holds_no_answer(api):
    answer = kept_alive(api)
    answer.take_end()
    assert (answer.failure.kind, answer.ended, answer.finished) == ("server", True, False)


@pytest.mark.parametrize(
    ("api", "said"),
    [
        ("chat", delta(reasoning_content="Hm")),
        ("chat", delta("stop")),
        ("responses", event("response.output_text.delta", delta="Hi")),
        ("responses", event("response.completed", response={"status": "completed", "output": []})),
        ("anthropic", event("content_block_delta", delta=event("text_delta", text="Hi"))),
        ("anthropic", event("message_delta", delta={"stop_reason": "end_turn"})),
    ],
)
def test_a_token_or_a_normal_ending_is_progress_and_a_later_keep_alive_is_not(api, said):
    answer = kept_alive(api)
    assert answer.take_event(said)
    assert not answer.take_event(KEEP_ALIVES[api][2])
    answer.take_end()
    assert (answer.begun, answer.finished, answer.failure) == (True, True, None)


@pytest.mark.parametrize(
    ("api", "said", "kind"),
    [
        ("chat", delta("insufficient_system_resource"), "server"),
        ("chat", delta("error") | {"error": {"code": 400}}, "request"),
        ("responses", event("response.completed", response={}), "server"),
        ("responses", event("response.failed", response={"error": {"code": "new"}}), "request"),
        ("responses", event("error", code=None, message="Oh"), "server"),
        ("responses", event("error", code="invalid_image", message="Oh"), "request"),
        ("anthropic", event("message_stop"), "server"),
        ("anthropic", event("error", error=event("api_error")), "server"),
    ],
)
def test_an_event_that_is_a_failure_does_not_begin_the_answer(api, said, kind):
    answer = kept_alive(api)
    assert not answer.take_event(said)
    assert (answer.failure.kind, answer.begun, answer.finished) == (kind, False, False)


@pytest.mark.parametrize("value", [2**64 + 1, -(10**40) - 1, "\ud83d"])
def test_what_is_read_and_written_again_is_unchanged(value):
    assert json.loads(serialized(parsed(json.dumps([value]).encode()))) == [value]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 99])
async def test_events_are_found_however_the_bytes_arrive(size):
    stream = b": ping\n\nevent: a\r\ndata: 1\r\ndata: 2\r\n\r\ndata:3\n\ndata: 4\n"

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    events = [event async for together in events_of(chunks()) for event in together]
    assert [data_of(event) for event in events] == [b"", b"1\n2", b"3", b"4"]
    assert b"".join(events) == stream + b"\n\n"
