"""A web app with a loop for each conversation, which goes on answering while loopsteer is down.

With `make dev` and `make example` running:

    loopsteer apply examples/chat/fleet.toml
    python examples/chat/app.py [--port 8500] [--cache DIR]
    curl -d 'Where is order 7?' http://127.0.0.1:8500/slack:C01:1712.3345
    loopsteer show --key slack:C01:1712.3345
"""

import argparse
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from openai import APIError

from loopsteer.client import ChangeError, OutcomeUnknown, TurnInterrupted, Unavailable
from loopsteer.client.adapters.openai import steered
from loopsteer.client.blocking import Blocking, connect

MAX_STALE = 900  # seconds of outage through which a conversation keeps its last known setting
LONGEST_MESSAGE = 100_000  # bytes


@dataclass
class Chat:
    """A WSGI app. The path names the conversation, and the body is the message."""

    steer: Blocking

    def answer(self, conversation: str, message: str) -> dict[str, object]:
        # For a conversation that this process or its cache knows, this needs no loopsteer.
        loop = self.steer.start(key=conversation, definition="chat")
        with steered(loop) as turn:
            completion = turn.client.chat.completions.create(
                model=turn.model.name, messages=[{"role": "user", "content": message}]
            )
        text = completion.choices[0].message.content
        return {"answer": text, "effort": turn.effort, "stale": turn.stale}

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, body = self._respond(request)
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "application/json")])
        return [json.dumps(body).encode() + b"\n"]

    def _respond(self, request: WSGIEnvironment) -> tuple[HTTPStatus, object]:
        try:
            conversation = request["PATH_INFO"].encode("latin-1").decode().removeprefix("/")
            length = int(request.get("CONTENT_LENGTH") or 0)
        except ValueError:
            conversation, length = "", 0
        if not (
            request["REQUEST_METHOD"] == "POST" and conversation and 0 < length <= LONGEST_MESSAGE
        ):
            return HTTPStatus.BAD_REQUEST, {"error": "POST up to 100 kB of text to /<conversation>"}
        message = request["wsgi.input"].read(length).decode(errors="replace")
        try:
            return HTTPStatus.OK, self.answer(conversation, message)
        except (Unavailable, OutcomeUnknown) as error:  # such as a new conversation in an outage
            return HTTPStatus.SERVICE_UNAVAILABLE, {"error": str(error)}
        except (ChangeError, TurnInterrupted) as error:  # such as one that a person has stopped
            return HTTPStatus.CONFLICT, {"error": str(error)}
        except APIError:
            return HTTPStatus.BAD_GATEWAY, {"error": "the model did not answer"}


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8500)
    parser.add_argument(
        "--cache", default=".loopsteer/chat", help="a folder that outlasts restarts"
    )
    options = parser.parse_args()
    with (
        suppress(KeyboardInterrupt),
        connect(cache=options.cache, max_stale=MAX_STALE, no_service_timeout=3) as steer,
        make_server("127.0.0.1", options.port, Chat(steer), Server) as server,
    ):
        print(f"listening on http://127.0.0.1:{options.port}", flush=True)
        server.serve_forever()
