"""A gateway in the test's process, and agents that know only its URL and token."""

from contextlib import asynccontextmanager

import httpx2

from loopsteer.client.gateway.routes import Gateway
from loopsteer.client.gateway.server import Server
from loopsteer.web.server import listen
from tests.harness.sdks import Chat, Messages, Program, Responses

TOKEN = "made-up-token"
PATHS = {
    "openai": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
}
SPEAKERS = {"openai": Chat(), "openai-responses": Responses(), "anthropic": Messages()}


def gateway_for(steer, **options):
    return Server(Gateway(steer, TOKEN, **options), listen("127.0.0.1", 0)).serving()


@asynccontextmanager
async def http_for(url):
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 60, "trust_env": False}
    async with httpx2.AsyncClient(base_url=url, **options) as http:
        yield http


class Talk:
    """One conversation over bare HTTP, a request at a time. It answers each tool call with "ok"."""

    def __init__(self, http, api="openai", prompt="go", loop="a", **headers):
        self._http, self._api = http, api
        self.headers = {"Loopsteer-Loop": loop} | {
            f"Loopsteer-{name.title()}": value for name, value in headers.items()
        }
        self.history = []
        self.say(prompt)

    def say(self, prompt):
        self.history.append({"role": "user", "content": prompt})
        return self

    def body(self, **fields):
        program = Program(dict.fromkeys(("lookup", "refund")))
        return {"model": "own", **SPEAKERS[self._api].options(program, self.history), **fields}

    async def send(self, **fields):
        return await self._http.post(
            PATHS[self._api], json=self.body(**fields), headers=self.headers
        )

    async def step(self, **fields):
        """Returns the turn that answered."""
        reply = await self.send(**fields)
        assert reply.status_code == 200, reply.text
        said, ids = _read(self._api, reply.json())
        self.history += said + (
            SPEAKERS[self._api].results([(i, "ok") for i in ids]) if ids else []
        )
        return reply.headers["Loopsteer-Turn"]

    async def refusal(self, **fields):
        """Returns the code of a refusal that no SDK would send again."""
        reply = await self.send(**fields)
        assert (reply.status_code, reply.headers.get("x-should-retry")) == (400, "false"), (
            reply.text
        )
        error = reply.json()["error"]
        return error["details"]["error_code"] if self._api == "anthropic" else error["code"]


def _read(api, answer):
    if api == "openai":
        message = answer["choices"][0]["message"]
        return [message], [call["id"] for call in message.get("tool_calls", ())]
    if api == "anthropic":
        ids = [block["id"] for block in answer["content"] if block["type"] == "tool_use"]
        return [{"role": "assistant", "content": answer["content"]}], ids
    return answer["output"], [item["call_id"] for item in answer["output"] if "call_id" in item]
