"""A mock of Chat Completions that is quick, and can hold its streams after their first token."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from loopsteer.web.server import listen

_HEAD = {"id": "chat1", "created": 1, "model": "m"}
_USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
_MESSAGE = {"role": "assistant", "content": "first last"}
_CHOICE = {"index": 0, "finish_reason": "stop", "message": _MESSAGE}
_WHOLE = json.dumps(_HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE})


def _event(delta, reason=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
    chunk = _HEAD | {"object": "chat.completion.chunk", "choices": choices} | more
    return f"data: {json.dumps(chunk)}\n\n".encode()


_FIRST = _event({"role": "assistant", "content": "first"})
_REST = _event({"content": " last"}) + _event({}, "stop", usage=_USAGE) + b"data: [DONE]\n\n"


@asynccontextmanager
async def held_llm():
    """Yields its URL and an event. A stream whose prompt is "hold" ends once that is set."""
    release = asyncio.Event()

    async def answer(request):
        body = await request.json()
        if not body.get("stream"):
            return web.json_response(text=_WHOLE)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(_FIRST)
        if body["messages"][-1]["content"] == "hold":
            await release.wait()
        await response.write_eof(_REST)
        return response

    listener, server = listen("127.0.0.1", 0), web.Server(answer, handler_cancellation=True)
    accepting = await asyncio.get_running_loop().create_server(server, sock=listener, backlog=4096)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", release
    finally:
        accepting.close()
        await server.shutdown(0.1)
