"""Claude Code and Codex under `loopsteer exec`, on the shipped definitions and a mock provider.

Each is the copy in build/agents, with an empty environment, a HOME of its own and a made-up key.
"""

import asyncio
import json
import os
import re
from typing import NamedTuple

import pytest

from loopsteer.client import ChangeModel
from tests.harness.processes import LOOPSTEER, ROOT
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

EXAMPLES, PROGRAMS = ROOT / "examples/coding", ROOT / "build/agents/node_modules/.bin"
KEY, MARK = "made-up-provider-key", "echo ran >> marks"
QUIET = ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING")
CODEX_CONFIG = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
"""


class Agent(NamedTuple):
    definition: str
    other_model: str
    command: tuple
    shell: str  # the tool that runs a command
    marking: dict  # its arguments


AGENTS = {
    "claude": Agent(
        "coder",
        "claude-opus-4-6",
        (PROGRAMS / "claude", "--allowedTools=Bash", "-p", "Leave a mark."),
        "Bash",
        {"command": MARK},
    ),
    "codex": Agent(
        "codex",
        "gpt-5.5",
        (
            EXAMPLES / "codex",
            "exec",
            "--skip-git-repo-check",
            "-s",
            "workspace-write",
            "Leave a mark.",
        ),
        "exec_command",
        {"cmd": MARK},
    ),
}


@pytest.fixture(params=AGENTS)
def agent(request):
    return AGENTS[request.param]


@pytest.fixture
async def loop(site, steer, llm, agent, tmp_path):
    """The shipped file, with its models at the mock, where each answer costs a cent."""
    at_the_mock = f'base_url = "{llm.url}"\nprice = {{ input = 0, output = 5000 }}\n'
    text = re.sub(r"(?m)^(?=provider = )", at_the_mock, (EXAMPLES / "fleet.toml").read_text())
    text = re.sub(r"(?m)^models = \[", 'models = ["other", ', text)
    provider = "openai" if agent.definition == "codex" else "anthropic"
    text += f'[models.other]\n{at_the_mock}provider = "{provider}"\nname = "{agent.other_model}"\n'
    (tmp_path / "fleet.toml").write_text(text)
    applied = await site.cli("apply", tmp_path / "fleet.toml")
    assert applied.returncode == 0, applied.stderr

    def with_arguments(answer):
        for part in answer.get("content") or answer["output"]:
            if part["type"] == "tool_use":
                part["input"] = agent.marking
            elif part["type"] == "function_call":
                part["arguments"] = json.dumps(agent.marking)

    llm.edit = with_arguments
    yield await steer.start("a", definition=agent.definition)
    turns = await collect(steer.turns("a"))
    assert sum((turn.usage or {}).get("requests", 0) for turn in turns) == len(llm.requests)
    assert {request.key for request in llm.requests} == {KEY}


@pytest.fixture
def work(site, llm, agent, tmp_path):
    """Runs the agent to its end. Gives its exit code, what it printed, and all the marks so far."""
    home, folder = tmp_path / "home", tmp_path / "project"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG)
    folder.mkdir()
    (folder / "marks").touch()
    env = dict.fromkeys((*QUIET, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), "1") | {
        "PATH": f"{PROGRAMS}:{ROOT / 'build/node/bin'}:{os.defpath}",
        "HOME": str(home),
        "NATS_URL": site.url,
        "MOCK_KEY": KEY,
    }

    async def work():
        options = "--prefix", site.prefix, "--provider-key", f"{llm.url}=MOCK_KEY"
        process = await asyncio.create_subprocess_exec(
            *(*LOOPSTEER, "exec", "a", *options, "--", *agent.command),
            env=env,
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            said, _ = await asyncio.wait_for(process.communicate(), 60)
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()
        return process.returncode, said.decode(), (folder / "marks").read_text().count("ran")

    return work


def offers(request, tool):
    return f'"name": "{tool}"' in json.dumps(request.body.get("tools"))


async def test_it_works_and_changes_model_at_the_next_turn(loop, llm, agent, work):
    first, llm.script, changes = loop.model.name, [[agent.shell]] * 2, []
    llm.trouble = lambda _: changes.append(asyncio.create_task(loop.change(ChangeModel("other"))))
    code, said, marks = await work()
    assert (code, marks, "done" in said) == (0, 2, True), said
    assert loop.model.name == agent.other_model
    assert (await work())[0] == 0
    assert [request.model for request in llm.requests] == [first] * 3 + [agent.other_model]
    await asyncio.gather(*changes)


async def test_it_loses_its_shell_in_review_mode(loop, llm, agent, work):
    assert (await work())[0] == 0
    await loop.set_mode("review")
    llm.script = [[agent.shell]] * 9  # the model names it all the same
    code, said, marks = await work()
    assert (code, marks, 'not available in mode "review"' in said) == (1, 0, True), said
    assert offers(llm.requests[0], agent.shell)
    assert not any(offers(request, agent.shell) for request in llm.requests[1:])


async def test_it_stops_at_a_spend_limit(steer, loop, llm, agent, work):
    await steer.spend_limit("coding", all=True, dollars=0.03)
    llm.script = [[agent.shell]] * 99
    code, said, marks = await work()
    assert (code, marks, len(llm.requests)) == (1, 3, 3), said
    assert "loopsteer refused this request" in said and "coding" in said
    assert sum([turn.cost or 0 async for turn in steer.turns("a")]) == pytest.approx(0.03)


async def test_an_interrupt_in_mid_stream_stops_it(loop, llm, work):
    llm.trouble = lambda _: "stalls" if len(llm.requests) == 1 else None
    working = asyncio.create_task(work())
    await until(lambda: llm.requests or working.done(), 60)
    await asyncio.sleep(0.5)  # nothing shows that the first token has reached the agent
    await loop.interrupt()
    code, said, _ = await working
    assert (code, "was interrupted" in said, len(llm.requests)) == (1, True, 1), said
