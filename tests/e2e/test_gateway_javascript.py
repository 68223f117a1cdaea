"""An agent on Vercel's AI SDK, through the gateway."""

import asyncio
import os
import shutil
import subprocess

import pytest

from loopsteer.client import Definition, Mode, Model
from tests.harness.gateway import TOKEN, gateway_for
from tests.harness.llm import Refusal
from tests.harness.processes import ROOT
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]
pytestmark = pytest.mark.javascript


@pytest.fixture
def folder(tmp_path):
    installed = shutil.ignore_patterns("node_modules")
    folder = shutil.copytree(ROOT / "examples/ai-sdk", tmp_path / "js", ignore=installed)
    subprocess.run(
        ["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=folder, check=True
    )
    return folder


async def test_a_run_of_20_steps_fails_over_and_then_loses_its_tool(folder, steer, llm):
    models = {
        alias: Model(provider="mock", name=name, base_url=llm.url)
        for alias, name in (("first", "one"), ("second", "two"))
    }
    modes = [Mode(name="work", tools=["refund"]), Mode(name="review", tools=["lookup"])]
    terms = {"modes": modes, "initial_mode": "work", "fallbacks": {"first": ("second",)}}
    await steer.define(Definition(name="d", model="first", models=models, **terms))
    loop = await steer.start("a", definition="d")
    down, llm.script = Refusal(503, {"message": "Oh"}), [["refund"]] * 20
    llm.trouble = lambda sent: down if sent.model == "one" and len(sent.results) >= 10 else None

    async def run_agent():
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LOOPSTEER_GATEWAY_TOKEN": TOKEN}
        return await asyncio.to_thread(
            subprocess.run,
            ["node", "agent.js", "a", "Refund them all."],
            cwd=folder,
            env=env | {"GATEWAY_URL": f"{server.url}/v1"},
            capture_output=True,
            text=True,
        )

    async with gateway_for(steer) as server:
        done, steps = await run_agent(), [f"refund {step}" for step in range(1, 21)]
        assert done.stdout.splitlines() == [*steps, "done"], done.stderr
        moved = [len(request.results) for request in llm.requests if request.model == "two"]
        assert moved == [*range(10, 21)]
        assert llm.requests[-1].results == steps

        await loop.set_mode("review")
        llm.requests, llm.script = [], [["refund"]] * 9  # the model names it all the same
        refused = await run_agent()
        assert (refused.returncode, refused.stdout) == (1, "")
        assert '"refund" is not available in mode "review"' in refused.stderr
        assert [request.tools for request in llm.requests] == [[]]  # and it was not retried
    old, new, last = await collect(steer.turns("a"))
    assert [(turn.outcome, turn.usage["requests"]) for turn in (old, new, last)] == [
        ("failed", 10),
        ("done", 11),
        ("failed", 1),
    ]
    assert (new.continues, new.fallback) == (old.turn, "second")
