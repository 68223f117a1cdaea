"""A loopback mock of the OpenAI and Anthropic APIs, which keeps every request that it gets."""

import asyncio
import json
from contextlib import suppress
from itertools import count
from typing import NamedTuple

_numbers = count()  # the adapters remember ids, so no two tests share one


class Request:
    def __init__(self, target, headers, body):
        self.path, _, self.query = target.partition("?")
        self.headers, self.body = headers, body
        self.api = self.path.rpartition("/")[2]
        self.key = headers.get("x-api-key") or headers.get("authorization", "")[len("Bearer ") :]
        self.text = json.dumps(body)
        self.model = body["model"]
        reasoning = body.get("reasoning") or body.get("output_config") or {}
        self.effort = body.get("reasoning_effort") or reasoning.get("effort")
        self.tools = [
            tool.get("function", tool).get("name", tool.get("type"))
            for tool in body.get("tools", ())
        ]
        items = body.get("messages") or body["input"]
        self.items = items if isinstance(items, list) else []
        self.results = [result for item in self.items for result in _results_in(item)]


def _results_in(item):
    if item.get("role") == "tool" or "output" in item:
        return [item.get("output") or item["content"]]
    blocks = item["content"] if isinstance(item.get("content"), list) else []
    found = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return [each if isinstance(each, str) else each[0]["text"] for each in found]


class Refusal(NamedTuple):
    status: int
    error: dict


class MockLlm:
    """`script` lists the answers, each a list of tool names to call; then it says "done".

    `trouble` is asked about each request. It gives None, a Refusal, "hangs", or how a stream goes
    wrong: "error" or "cut" before the first token, and "late error", "late cut" or "stalls" after.
    A chat stream begins with as many numbers as the request's header `x-words` says.
    """

    def __init__(self, tls=None):
        self._tls = tls
        self.requests, self.script, self.hangs = [], [], False
        self.busy = False  # if so, it answers 429
        self.trouble = lambda request: None
        self.edit = lambda answer: None  # may change an answer before it is sent
        self.connections = self.dropped = 0
        self._serving = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.go_down()

    def go_down(self):
        """Connections are refused from now on."""
        self._server.close()
        for writer in self._serving:
            writer.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._serving.add(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._answer(await _read(reader), reader, writer):
                pass
        self._serving.discard(writer)
        writer.close()

    async def _answer(self, request, reader, writer):
        """Whether the connection is good for another request."""
        self.requests.append(request)
        trouble = self.trouble(request)
        if self.busy:
            trouble = Refusal(429, {"message": "Slow down"})
        if isinstance(trouble, Refusal):
            writer.write(_http(trouble.status, json.dumps({"error": trouble.error})))
            return True
        if not (self.hangs or trouble == "hangs"):
            writer.write(self._said(request, trouble))
            if trouble != "stalls":
                return True
        await reader.read()
        self.hangs, self.dropped = False, self.dropped + 1
        return False

    def _said(self, request, trouble):
        names = self.script.pop(0) if self.script and not trouble else ()
        calls = [(f"c{next(_numbers)}", name) for name in names]
        build, split, before_first_token = _APIS[request.api]
        self.edit(whole := build(f"{request.model}-served", calls, next(_numbers)))
        if not request.body.get("stream"):
            return _http(200, json.dumps(whole))
        events = split(whole, request)
        if trouble:
            events = events[: before_first_token + (trouble not in ("error", "cut"))]
        if trouble in ("error", "late error"):
            events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Oh"}})
        text = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        if request.api == "completions" and not trouble:
            text += "data: [DONE]\n\n"
        return _http(200, text, "text/event-stream", missing=trouble == "stalls")


async def _read(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    body = json.loads(await reader.readexactly(int(headers["content-length"])))
    return Request(first.split()[1], headers, body)


def _http(status, text, kind="application/json", missing=0):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(text) + missing}"
    return f"{head}\r\n\r\n{text}".encode()


def _chat(model, calls, number):
    message = {
        "role": "assistant",
        "content": None if calls else "done",
        "reasoning_content": f"thought-by-{model}-{number}",
    }
    if calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": _arguments(name)},
            }
            for index, (id, name) in enumerate(calls)
        ]
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}
    return {
        "id": f"chat{number}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7},
    }


def _chat_events(whole, request):
    [choice], base = whole["choices"], whole | {"object": "chat.completion.chunk", "usage": None}
    said = {name: value for name, value in choice["message"].items() if name != "role"}
    words = [{"content": f"{n} "} for n in range(int(request.headers.get("x-words", 0)))]
    steps = [(delta, None) for delta in ({"role": "assistant"}, *words, said)]
    steps.append(({}, choice["finish_reason"]))
    events = [
        base | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in steps
    ]
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append(base | {"choices": [], "usage": whole["usage"]})
    return events


def _responses(model, calls, number):
    thought = {
        "type": "reasoning",
        "id": f"rs_{number}",
        "summary": [],
        "encrypted_content": f"sealed-by-{model}",
    }
    text = {"type": "output_text", "text": "done", "annotations": []}
    said = {
        "type": "message",
        "id": f"msg_{number}",
        "role": "assistant",
        "status": "completed",
        "content": [text],
    }
    called = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": _arguments(name),
            "status": "completed",
        }
        for id, name in calls
    ]
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [thought, *(called or [said])],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7} | details,
    }


def _responses_events(whole, _):
    begun = whole | {"output": [], "usage": None, "status": "in_progress"}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index}
        within = place | {"item_id": item["id"]}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}}
        added = item | blank.get(item["type"], {})
        events.append({"type": "response.output_item.added", "item": added, **place})
        if item["type"] == "message":
            part = {"content_index": 0, **within}
            empty = item["content"][0] | {"text": ""}
            events.append({"type": "response.content_part.added", "part": empty, **part})
            delta = {"delta": item["content"][0]["text"], "logprobs": [], **part}
            events.append({"type": "response.output_text.delta", **delta})
        elif item["type"] == "function_call":
            delta = {"delta": item["arguments"], **within}
            events.append({"type": "response.function_call_arguments.delta", **delta})
        events.append({"type": "response.output_item.done", "item": item, **place})
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic(model, calls, number):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": f"sealed-by-{model}-{number}"}
    called = [
        {"type": "tool_use", "id": id, "name": name, "input": json.loads(_arguments(name))}
        for id, name in calls
    ]
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [thought, *(called or [{"type": "text", "text": "done"}])],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 5, "output_tokens": 2},
    }


def _anthropic_events(whole, _):
    events = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            blank = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            blank = {name: "" for name in block if name != "type"}
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in blank]
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | blank},
            *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    last = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
    return [*events, {"type": "message_delta", **last}, {"type": "message_stop"}]


# How to make an answer, how to split it into events, and how many come before the first token.
_APIS = {
    "completions": (_chat, _chat_events, 1),
    "responses": (_responses, _responses_events, 2),
    "messages": (_anthropic, _anthropic_events, 2),
}


def _arguments(name):
    return '{"input": "go"}' if name == "helper" else "{}"
