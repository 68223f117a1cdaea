"""The example web app, through an outage. OUTAGE_SECONDS=120 makes that last two minutes."""

import asyncio
import os
import sys
from time import monotonic

import aiohttp
import pytest

from examples.outage import mock_provider
from loopsteer.client import connect
from loopsteer.events.subjects import loop_for
from tests.harness.processes import ROOT, Nats, Process, Service, free_port, loopsteer
from tests.harness.waiting import collect, until

OUTAGE = float(os.environ.get("OUTAGE_SECONDS", 0))
KNOWN = ["slack:C01:1712.3345", "ana@example.com/\N{SNOWMAN}", "3"]


@pytest.fixture
def provider_port():
    with mock_provider.start(port := free_port()) as server:
        yield port
        server.shutdown()


async def test_known_conversations_are_answered_through_an_outage_and_a_restart(
    spawn, tmp_path, provider_port
):
    server, port = spawn(Nats(tmp_path / "nats")), free_port()
    service, fleet = spawn(Service(tmp_path, server.url)), tmp_path / "fleet.toml"
    fleet.write_text(
        (ROOT / "examples/chat/fleet.toml").read_text().replace("8400", str(provider_port))
    )
    loopsteer("apply", fleet, url=server.url, check=True)
    command = [sys.executable, ROOT / "examples/chat/app.py", "--port", port]
    app = spawn(
        Process(command, tmp_path / "app.log", "listening", {"NATS_URL": server.url}, tmp_path)
    )
    answered = []

    async def post(conversation, message="hello"):
        url = f"http://127.0.0.1:{port}/{conversation}"
        async with aiohttp.request("POST", url, data=message) as response:
            return response.status, await response.json()

    async def ask_all():
        replies = await asyncio.gather(*map(post, KNOWN))
        assert [(status, body.get("answer")) for status, body in replies] == [(200, "hello")] * 3
        answered.append(bodies := [body for _, body in replies])
        return bodies

    async def keep_asking(seconds):
        end = monotonic() + seconds
        while await ask_all() and monotonic() < end:
            pass
        assert all(body["stale"] for body in await ask_all())
        assert answered[-1][0]["effort"] == "high"

    async def all_are_fresh_and_steered():
        bodies = await ask_all()
        return bodies[0]["effort"] == "high" and not any(body["stale"] for body in bodies)

    await ask_all()
    assert (await post("", ""))[0] == 400
    loopsteer("set", loop_for(KNOWN[0]), "--effort", "high", url=server.url, check=True)
    await until(all_are_fresh_and_steered)

    service.kill()
    server.kill()
    await keep_asking(OUTAGE / 2)
    app.kill()
    app.start()
    await keep_asking(OUTAGE / 2)
    assert (await post("a stranger"))[0] == 503

    server.start()
    service.start()
    await until(all_are_fresh_and_steered, 60)
    async with connect(server.url, actor="ana") as steer:

        async def every_answer_is_on_record():
            turns = [await collect(steer.turns(loop_for(key))) for key in KNOWN]
            return all(sum(t.outcome == "done" for t in each) == len(answered) for each in turns)

        await until(every_answer_is_on_record, 60)
