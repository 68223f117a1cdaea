"""A fleet of real processes, and two mock providers of which the first can be made to fail."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import ExitStack, asynccontextmanager
from itertools import count

from loopsteer.client import Definition, Mode, Model, connect
from loopsteer.events.definition import Failover
from loopsteer.events.override import FAILOVER
from loopsteer.events.value import now
from tests.harness.llm import MockLlm, Refusal
from tests.harness.processes import ROOT, Nats, Process, Service, free_port, start_together
from tests.harness.waiting import until

PROCESSES = 4
STEPS = 2  # tool calls in a run
RUNS_A_SECOND = 15  # of the whole fleet, however large, which leaves two cores some room
HANG = 5  # seconds after which a hanging request has failed
APIS = ("openai", "anthropic")  # no one API suits every adapter, so each has its own models

# For each outage, how it is recorded.
OUTAGES = {
    "503": "server",
    "refused connections": "connection",
    "hang": "timeout",
    "429": "rate_limit",
    "empty account": "quota",
}
_NO_CREDIT = {
    "completions": Refusal(429, {"code": "insufficient_quota", "message": "Check your plan"}),
    "messages": Refusal(
        400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}
    ),
}


class Provider(MockLlm):
    """It asks for a tool until a run has made `steps` calls, and notes when each request came."""

    def __init__(self, steps=STEPS):
        super().__init__()
        self._steps, self._port, self._outage = steps, free_port(), None
        self.url = f"http://127.0.0.1:{self._port}"
        self.asked_at, self.trouble = [], self._meet

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self._port)
        return self

    def fail(self, outage):
        self._outage = outage
        if outage == "refused connections":
            self.go_down()

    async def recover(self):
        self._outage = None
        if not self._server.is_serving():
            await self.__aenter__()

    def _meet(self, request):
        self.asked_at.append(now())
        self.requests.clear()
        self.script = [["refund"]] * (len(request.results) < self._steps)
        return {
            "503": Refusal(503, {"message": "Unavailable"}),
            "hang": "hangs",
            "429": Refusal(429, {"message": "Slow down"}),
            "empty account": _NO_CREDIT[request.api],
        }.get(self._outage)


class Fleet:
    """NATS, two replicas, and processes that serve one drill after another."""

    def __init__(self, folder, agents):
        self.agents, self._folder = agents, folder
        self._numbers, self._orders = count(), folder / "orders"
        self.nats = Nats(folder / "nats", sync=True)
        self.replicas = [Service(folder, self.nats.url) for _ in range(2)]
        worker = sys.executable, "-m", "tests.harness.fleet_worker", self._orders
        env = {"NATS_URL": self.nats.url, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        self.workers = [
            Process([*worker, n, PROCESSES, agents], folder / f"worker-{n}.log", "ready", env, ROOT)
            for n in range(PROCESSES)
        ]

    def __enter__(self):
        self._order("")
        with ExitStack() as stack:
            for process in (self.nats, *self.replicas, *self.workers):
                stack.callback(process.kill)
            self.nats.start()
            start_together(self.replicas + self.workers)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @asynccontextmanager
    async def drill(self, outage, hold):
        """Puts the agents to work on a new definition, with providers that are still well."""
        start_together([replica for replica in self.replicas if not replica.running])
        async with (
            Provider() as primary,
            Provider() as backup,
            connect(self.nats.url, actor="ana") as steer,
        ):
            timeout = HANG if outage == "hang" else 600
            drill = Drill(self, steer, f"d{next(self._numbers)}", primary, backup, timeout)
            await drill.define(hold)
            self._order(drill.name)
            try:
                await until(lambda: len(drill.lines("started")) == self.agents, 90)
                yield drill
            finally:
                self._order("")

    def _order(self, definition):
        (draft := self._folder / "draft").write_text(definition)
        draft.replace(self._orders)


class Drill:
    def __init__(self, fleet, steer, name, primary, backup, timeout):
        self.steer, self.name, self.primary, self.backup = steer, name, primary, backup
        self._fleet, self._timeout = fleet, timeout

    async def define(self, hold):
        models = {
            f"{name}-{api}": Model(
                provider=api, api_format=api, name=name, base_url=f"{it.url}/{api}"
            )
            for name, it in (("primary", self.primary), ("backup", self.backup))
            for api in APIS
        }
        await self.steer.define(
            Definition(
                name=self.name,
                model="primary-openai",
                models=models,
                tools=["refund"],
                modes=[Mode(name=api, model=f"primary-{api}") for api in APIS],
                initial_mode="openai",
                fallbacks={f"primary-{api}": [f"backup-{api}"] for api in APIS},
                failover=Failover(hold=hold, timeout=self._timeout),
            )
        )

    def lines(self, key="loop"):
        """What the workers have printed of this drill: by default, each run that has ended."""
        start = json.dumps({"definition": self.name})[:-1]
        whole = (line for it in self._fleet.workers for line in it.output.split("\n")[:-1])
        return [
            line for line in (json.loads(x) for x in whole if x.startswith(start)) if key in line
        ]

    async def all_finish_on(self, model):
        """Until each agent has ended another run, and its last was on this model or has failed."""
        before = Counter(run["loop"] for run in self.lines())

        async def have():
            await asyncio.sleep(0.2)
            runs = self.lines()
            last, ran = (
                {run["loop"]: run for run in runs},
                Counter(run["loop"] for run in runs) - before,
            )
            return len(ran) == self._fleet.agents and all(
                run.get("model", model) == model for run in last.values()
            )

        await until(have, 120)

    async def failovers(self):
        """For each automatic override, its records."""
        found = {}
        async for entry in self.steer.journal():
            record = entry.record
            if (record.kind, record.actor) == (
                "override",
                FAILOVER,
            ) and record.data.select.definition == self.name:
                found.setdefault(record.subject, []).append(record)
        return found

    async def each_override(self, condition):
        """Until each primary model has an override whose report meets the condition."""

        async def have():
            await asyncio.sleep(0.2)
            reports = [r async for r in self.steer.overrides() if r.select.definition == self.name]
            return len(reports) == len(APIS) and all(map(condition, reports))

        await until(have, 120)
