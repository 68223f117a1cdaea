"""`loopsteer notify` as a process, and a loopback receiver for what it sends."""

import asyncio
import json
from base64 import b64encode

from aiohttp import web
from standardwebhooks.webhooks import Webhook

from tests.harness.processes import LOOPSTEER, Process, free_port

SECRET = f"whsec_{b64encode(b'a secret that only the tests know').decode()}"


class Notify(Process):
    def __init__(self, folder, *options, env=None):
        env = {"LOOPSTEER_WEBHOOK_SECRET": SECRET} | (env or {})
        super().__init__([*LOOPSTEER, "notify", *options], folder / "notify.log", '"ready"', env)


class Inbox:
    """`status` is what it answers, or gives that for a body. With None, it hangs."""

    REQUEST_ID = "r3quest"  # by which Opsgenie and Jira know an alert

    def __init__(self, status=204, headers=None, delays=()):
        self._headers, self._delays = headers, iter(delays)
        self.status, self.taken, self.attempts = status, [], 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook/t0ken?key=t0ken"
        self.chat_url = f"json://ana:t0ken@127.0.0.1:{self.port}/t0ken"

    async def __aenter__(self):
        server = web.Server(self._answer, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, request):
        body, status = await request.read(), self.status
        self.attempts += 1
        status = status(body) if callable(status) else status
        await asyncio.sleep(next(self._delays, 0))
        if status is None:
            await asyncio.Event().wait()
        if status < 300:
            self.taken.append((dict(request.headers), body))
        return web.json_response(
            {"requestId": self.REQUEST_ID}, status=status, headers=self._headers
        )

    def events(self, secret=SECRET):
        """Each once, as the reference library reads them. It raises for a wrong signature."""
        once = {headers["webhook-id"]: (body, headers) for headers, body in self.taken}
        return [Webhook(secret).verify(*each) for each in once.values()]

    def messages(self):
        return [json.loads(body) for _, body in self.taken]
