"""Two pretend providers of Chat Completions, /primary/v1 and /secondary/v1. They need no key.

POST /outage makes the primary answer 503, and DELETE /outage brings it back.
"""

import re
from uuid import uuid4

from aiohttp import web

down: set[str] = set()


def next_message(messages: list[dict]) -> dict:
    """Calls a tool, and repeats its result. Told to do that "until" anything, it never stops."""
    system, last = messages[0]["content"], messages[-1]
    asked = [message["content"] for message in messages if message["role"] == "user"][-1]
    if last["role"] == "tool" and "until" not in f"{system} {asked}":
        return {"content": last["content"]}
    order = max(map(int, re.findall(r"\d+", asked)), default=7)
    name = "refund" if "refund" in asked.lower() else "lookup"
    function = {"name": name, "arguments": f'{{"order": {order}}}'}
    return {"tool_calls": [{"id": uuid4().hex, "type": "function", "function": function}]}


async def complete(request: web.Request) -> web.Response:
    if request.match_info["provider"] in down:
        return web.json_response({"error": {"message": "overloaded"}}, status=503)
    body = await request.json()
    message = {"role": "assistant", **next_message(body["messages"])}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    usage = {"prompt_tokens": 2000, "completion_tokens": 200, "total_tokens": 2200}
    return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})


async def switch(request: web.Request) -> web.Response:
    (down.add if request.method == "POST" else down.discard)("primary")
    return web.Response(text=f"The primary is {'down' if down else 'up'}.\n")


app = web.Application()
app.router.add_post("/{provider}/v1/chat/completions", complete)
app.router.add_post("/outage", switch)
app.router.add_delete("/outage", switch)
web.run_app(app, host="127.0.0.1", port=8410)
