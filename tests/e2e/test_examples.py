import asyncio
import subprocess
import sys

import pytest

from examples.outage.switch import switch
from loopsteer.cli.commands.running import SAMPLE
from tests.harness.processes import ROOT, Process, free_port
from tests.harness.waiting import until


@pytest.fixture
def example(loopsteer_server, spawn, tmp_path):
    def start(script, ready, *arguments):
        command = [sys.executable, ROOT / "examples" / script, *arguments]
        return spawn(
            Process(command, tmp_path / "example.log", ready, {"NATS_URL": loopsteer_server.url})
        )

    return start


async def test_one_service_publishes_a_change_and_another_hears_it(loopsteer_server, example):
    loopsteer_server.run("apply", SAMPLE)
    loopsteer_server.run("start", "a", "--definition", "assistant")
    subscriber = example("subscribe_events.py", "listening")
    said = subprocess.check_output(
        [sys.executable, ROOT / "examples/publish_change.py", "a", "high"], text=True
    )
    assert said == "a runs at effort high since version 2\n"
    await until(
        lambda: "a v2: autoscaler left it in mode 'work' at effort high" in subscriber.output
    )


def test_a_parent_starts_workers_on_two_harnesses(loopsteer_server, example):
    loopsteer_server.run("apply", ROOT / "examples/workers.toml")
    assert (
        "worker-1 runs on claude balanced@high"
        in example("parent.py", "worker-2 runs on codex").output
    )


async def test_agents_stuck_on_a_provider_are_moved_to_the_backup_and_back(
    loopsteer_server, example
):
    agents = example("outage/run.py", "refunded", port := free_port())

    async def all_say(text):
        seen = len(agents.output)
        await until(lambda: all(f"clerk-{n}{text}" in agents.output[seen:] for n in (1, 2, 3)))

    async def steer(command):
        return await asyncio.to_thread(loopsteer_server.run, *command.split())

    async def all_in_the_same_turns():
        first, second = [
            [await steer(f"turns clerk-{n} --open") for n in (1, 2, 3)] for _ in range(2)
        ]
        return first == second and all(reply["turns"] for reply in first)

    switch("down", port)
    await until(all_in_the_same_turns)
    failover = (
        "override inc -l env=demo --when-model balanced --model backup --interrupt --wait 60s"
    )
    _, _, report = await asyncio.gather(
        all_say(": interrupted"), all_say(" [work, backup, medium] refunded"), steer(failover)
    )
    assert report["override"]["adopted"] == 3
    switch("up", port)
    await steer("revert inc")
    await steer("override careful --all --mode review")
    await all_say(" [review, balanced, low] looked at")
