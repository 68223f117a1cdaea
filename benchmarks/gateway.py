"""The gateway beside LiteLLM's proxy with one worker, on the same mock.

Unless a row says otherwise, each request is a run of its own, and so costs a turn's two records.
"""

import asyncio
import json
import resource
import socket
from collections.abc import AsyncIterator
from functools import partial
from time import perf_counter

import aiohttp

from benchmarks.measure import Row, alternating, at_least, at_most, latency, megabytes_of, rate
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Definition, Model
from tests.harness.processes import LOOPSTEER, ROOT, Process, free_port
from tests.harness.waiting import until

STREAMS = 2000
LOOPS, CALLERS, ROUNDS = 32, 32, 3
AT_ONCE, ONE_BY_ONE = 320, 60  # requests in a round
TOKEN = "sk-made-up-token"
_OWN_COPIES = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"


class Caller:
    def __init__(self, session: aiohttp.ClientSession, url: str, run: str = "") -> None:
        self._headers = {"Authorization": f"Bearer {TOKEN}", "Loopsteer-Run": run}
        self._post = partial(session.post, f"{url}/v1/chat/completions")

    async def send(self, loop: int, prompt: str, stream: bool) -> aiohttp.ClientResponse:
        body = {"model": "m", "messages": [{"role": "user", "content": prompt}], "stream": stream}
        headers = self._headers | {"Loopsteer-Loop": f"l{loop}"}
        reply = await self._post(json=body, headers=headers)
        assert reply.status == 200, await reply.text()
        return reply

    async def whole(self, loop: int) -> None:
        assert b"first last" in await (await self.send(loop, "go", False)).read()

    async def open_stream(self, loop: int, prompt: str) -> aiohttp.ClientResponse:
        reply = await self.send(loop, prompt, True)
        await reply.content.readuntil(b"first")
        return reply

    async def first_token(self, loop: int) -> float:
        reply, came = await self.open_stream(loop, "go"), perf_counter()
        assert b"[DONE]" in await reply.content.read()
        return came


async def gateway() -> AsyncIterator[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    connector = aiohttp.TCPConnector(limit=0)
    async with new_rig() as rig, aiohttp.ClientSession(connector=connector) as session:
        mock = rig.peer("held_provider").output.split()[-1]
        theirs, ours = await asyncio.gather(_proxy(rig, mock), _gateway(rig, mock))
        processes = {"ours": ours[0], "theirs": theirs[0]}
        urls = {"ours": ours[1], "theirs": theirs[1], "direct": mock}
        callers = {name: Caller(session, url) for name, url in urls.items()}
        callers["in a run"] = Caller(session, urls["ours"], run="long")
        for caller in callers.values():
            await rate(caller.whole, LOOPS, LOOPS, callers=CALLERS)
            await latency(caller.first_token, 10, LOOPS)

        at_once = partial(rate, callers=CALLERS)
        sides = {
            name: partial(at_once, callers[name].whole, AT_ONCE, LOOPS, process.pid)
            for name, process in processes.items()
        }
        own, other = (await alternating(sides, ROUNDS)).values()
        work = f"Requests through the gateway, {CALLERS} at once, against LiteLLM's proxy"
        yield at_least(work, own, other, own.per_second / other.per_second, 4)

        for what, ask in (
            ("a request", Caller.whole),
            ("the first token of a stream", Caller.first_token),
        ):
            sides = {
                name: partial(latency, partial(ask, caller), ONE_BY_ONE, LOOPS)
                for name, caller in callers.items()
            }
            found = await alternating(sides, ROUNDS)
            added = {name: each.p50 - found["direct"].p50 for name, each in found.items()}
            for name, when in (("ours", "that begins a run"), ("in a run", "within a run")):
                own, other = added[name], added["theirs"]
                work = f"Time that it adds to {what} {when}"
                yield at_most(work, f"{own:.2f} ms", f"{other:.2f} ms", own / other, 0.25)

        held, streams = callers["ours"].open_stream, []
        for first in range(0, STREAMS, 100):
            loops = range(first, min(first + 100, STREAMS))
            streams += await asyncio.gather(*(held(n % LOOPS, "hold") for n in loops))
        size = megabytes_of(processes["ours"].pid)
        assert not any(stream.content.is_eof() for stream in streams)
        work = f"The gateway's memory with {STREAMS:,} open streams"
        yield Row(work, f"{size:.0f} MB", "", "", "< 300 MB", size < 300)


async def _gateway(rig: Rig, mock: str) -> tuple[Process, str]:
    rig.service()
    steer, port = await rig.client(), free_port()
    model = Model(provider="openai", name="gpt-4o", base_url=mock)
    await steer.define(Definition(name="d", system="Be brief.", model=model))
    for loop in range(LOOPS):
        await steer.start(f"l{loop}", definition="d")
    command = [*LOOPSTEER, "gateway", "--server", rig.nats.url, "--port", port]
    env = {"LOOPSTEER_GATEWAY_TOKEN": TOKEN}
    process = rig.start(Process(command, rig.folder / "gateway.log", "ready", env))
    return process, f"http://127.0.0.1:{port}"


async def _proxy(rig: Rig, mock: str) -> tuple[Process, str]:
    """With no database, so that it keeps no record of spend, and with no log of requests."""
    upstream = {"model": "openai/gpt-4o", "api_base": mock, "api_key": "none"}
    config, port = rig.folder / "litellm.yaml", free_port()
    settings = {
        "model_list": [{"model_name": "m", "litellm_params": upstream}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": TOKEN},
    }
    config.write_text(json.dumps(settings))
    command = [ROOT / "build/litellm/bin/litellm", "--config", config, "--num_workers", 1]
    command += ["--host", "127.0.0.1", "--port", port]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _OWN_COPIES.split()}  # no fetching
    env |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    process = rig.start(Process(command, rig.folder / "litellm.log", "", env))

    def listens() -> bool:
        assert process.running, process.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await until(listens, 120)
    return process, f"http://127.0.0.1:{port}"
