"""An agent that would search for ever is stopped when its conversation has cost a dollar.

The provider is a mock, so it needs no API key.

python examples/runaway/run.py
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic_ai import Agent

from loopsteer.client import SpendLimitExceeded, connect
from loopsteer.client.adapters.pydantic_ai import steered

LOOPSTEER = sys.executable, "-m", "loopsteer.cli"

researcher = Agent()


@researcher.tool_plain
def search(prompt_tokens: int) -> str:
    print(f"researcher: searches again, with {prompt_tokens:,} tokens of history", flush=True)
    return "nothing new"


class NeverSure(BaseHTTPRequestHandler):
    """A model that always asks for one more search, with an ever longer prompt."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tokens = 5000 * len(request["messages"])
        function = {"name": "search", "arguments": json.dumps({"prompt_tokens": tokens})}
        call = {"id": uuid4().hex, "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        answer = {
            "id": "mock",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 100},
        }
        answer["usage"]["total_tokens"] = tokens + 100
        time.sleep(0.2)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: Any) -> None:
        pass


async def main() -> None:
    provider = HTTPServer(("127.0.0.1", 0), NeverSure)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as fleet:
        text = Path(__file__).with_name("fleet.toml").read_text()
        fleet.write(text.replace("8400", str(provider.server_port)))
        fleet.flush()
        if code := subprocess.call([*LOOPSTEER, "apply", fleet.name]):
            sys.exit(code)
    print("\nAn agent is asked something that it will never be sure of.\n", flush=True)
    async with connect() as steer:
        loop = await steer.start(f"question-{uuid4().hex[:4]}", definition="researcher")
        try:
            async with steered(loop):
                await researcher.run("Is there anything new?")
        except SpendLimitExceeded as refusal:
            print(f"\nIt was stopped: {refusal}.\n", flush=True)
        await loop.stop()
    subprocess.call([*LOOPSTEER, "spend-limits", "--loop", loop.id])
    print(flush=True)


if __name__ == "__main__":
    asyncio.run(main())
