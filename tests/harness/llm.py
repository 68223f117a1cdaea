"""A loopback mock of the OpenAI and Anthropic APIs, which keeps every request that it gets."""

import asyncio
import json
from itertools import count


class Request:
    def __init__(self, path, headers, body):
        self.path, self.headers, self.body = path, headers, body
        self.text = json.dumps(body)
        self.model = body["model"]
        reasoning = body.get("reasoning") or body.get("output_config") or {}
        self.effort = body.get("reasoning_effort") or reasoning.get("effort")
        self.tools = [
            tool.get("function", tool).get("name", tool.get("type"))
            for tool in body.get("tools", ())
        ]
        items = body.get("messages") or body["input"]
        self.results = [
            i.get("output") or i["content"]
            for i in items
            if i.get("role") == "tool" or "output" in i
        ]


class MockLlm:
    """`script` lists the answers, each a list of tool names to call; then it says "done"."""

    def __init__(self):
        self.requests, self.script, self.hangs = [], [], False
        self.busy = False  # if so, it answers 429, which the SDKs retry
        self._ids = count()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = json.loads(await reader.readexactly(int(headers["content-length"])))
        self.requests.append(request := Request(first.split()[1].partition("?")[0], headers, body))
        if self.hangs:
            await reader.read()
            self.hangs = False
        elif self.busy:
            writer.write(b"HTTP/1.1 429 Busy\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        else:
            calls = [
                (f"c{next(self._ids)}", name)
                for name in (self.script.pop(0) if self.script else ())
            ]
            api = {"completions": _chat, "responses": _responses, "messages": _anthropic}[
                request.path.rpartition("/")[2]
            ]
            whole, events = api(f"{request.model}-served", calls, next(self._ids))
            kind, text = "application/json", json.dumps(whole)
            if body.get("stream"):
                named = (f"event: {e['type']}\n" if "type" in e else "" for e in events)
                kind = "text/event-stream"
                text = "".join(
                    f"{name}data: {json.dumps(e)}\n\n"
                    for name, e in zip(named, events, strict=True)
                )
            head = (
                f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: "
                f"{len(text)}\r\nConnection: close"
            )
            writer.write(f"{head}\r\n\r\n{text}".encode())
        writer.close()


def _chat(model, calls, number):
    message = {"role": "assistant", "content": None if calls else "done"}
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
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
    base = {"id": f"chat{number}", "created": 1, "model": model, "usage": usage}
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    chunk = base | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return base | {"object": "chat.completion", "choices": [choice | {"message": message}]}, [chunk]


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
    whole = {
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
    events = [
        {
            "type": "response.created",
            "response": whole | {"output": [], "usage": None, "status": "in_progress"},
        }
    ]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index}
        events.append(
            {
                "type": "response.output_item.added",
                "item": item | ({"content": []} if item is said else {}),
                **place,
            }
        )
        if item is said:
            delta = {"item_id": item["id"], "content_index": 0, "delta": "done", "logprobs": []}
            events.append({"type": "response.output_text.delta", **delta, **place})
        events.append({"type": "response.output_item.done", "item": item, **place})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic(model, calls, number):
    usage = {"input_tokens": 5, "output_tokens": 2}
    whole = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "usage": usage,
    }
    return whole | {"content": [{"type": "text", "text": "done"}], "stop_reason": "end_turn"}, [
        {"type": "message_start", "message": whole | {"content": []}},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": "done"},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _arguments(name):
    return '{"input": "go"}' if name == "helper" else "{}"
