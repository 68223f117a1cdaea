import asyncio
import re
import sys
from itertools import pairwise

import pytest

from examples.outage.switch import switch
from loopsteer.cli.commands.running import SAMPLE
from tests.harness.processes import ROOT, Process, free_port, python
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
    said = python(ROOT / "examples/publish_change.py", "a", "high", url=loopsteer_server.url).stdout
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


async def test_the_agents_outlast_an_outage_by_themselves_and_can_then_be_steered(
    loopsteer_server, example
):
    agents = example("outage/run.py", "They go on working", port := free_port())
    story = re.split(r"goes down|comes back|The journal tells it", agents.output)
    for part, model in zip(story[:3], ("balanced", "backup", "balanced"), strict=True):
        assert all(f"clerk-{n} [work, {model}, medium] refunded" in part for n in (1, 2, 3))
    assert "so its loops run on backup" in story[3] and "works again" in story[3]
    assert not re.search(r"clerk-\d: ", agents.output), "a run failed"

    def since_the_story():
        return agents.output.partition("They go on working")[2]

    async def all_say(text):
        await until(lambda: all(f"clerk-{n}{text}" in since_the_story() for n in (1, 2, 3)))

    async def steer(command):
        return await asyncio.to_thread(loopsteer_server.run, *command.split())

    switch("down", port)
    report = await steer("override inc -l env=demo --model backup --handover --wait 60s")
    assert report["override"]["adopted"] == 3
    await all_say(" [work, backup, medium] refunded")
    switch("up", port)
    await steer("revert inc")
    await steer("override careful --all --mode review")
    await all_say(" [review, balanced, low] looked at")
    lines = re.findall(r"clerk-1 \[.*", agents.output)
    assert all(one != next_one for one, next_one in pairwise(lines)), "the story would scroll away"
    [row] = (await steer("usage --by definition"))["rows"]
    assert row["cost"] > 0
