"""Two pretend OpenAI-compatible providers, /primary/v1 and /secondary/v1.

POST /outage makes the primary hang, and DELETE /outage brings it back.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

THINKING_TIME = 0.2

healthy = threading.Event()
healthy.set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path == "/outage":
            healthy.clear()
            self._send("the primary provider now hangs")
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/primary/"):
            healthy.wait()
        time.sleep(THINKING_TIME)
        self._send(completion(request))

    def do_DELETE(self) -> None:
        healthy.set()
        self._send("the primary provider is back")

    def log_message(self, *_: Any) -> None:
        pass

    def _send(self, answer: object) -> None:
        body = json.dumps(answer).encode() + b"\n"
        try:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # the agent has given up on this request


def completion(request: dict[str, Any]) -> dict[str, Any]:
    """Calls the last tool on offer, and then repeats what that said."""
    last, tools = request["messages"][-1], request.get("tools")
    message: dict[str, Any] = {"role": "assistant", "content": last["content"]}
    if tools and last["role"] != "tool":
        function = {"name": tools[-1]["function"]["name"], "arguments": '{"order": 7}'}
        message |= {
            "content": None,
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        }
    return {
        "id": "mock",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 40, "completion_tokens": 10, "total_tokens": 50},
    }


def start(port: int) -> ThreadingHTTPServer:
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
