"""Rollouts, definitions in git and housekeeping, through the command line."""

import json

import pytest

from loopsteer.client import connect
from tests.harness.processes import Nats, Service, loopsteer
from tests.harness.waiting import collect, in_parallel, refused

MODELS = """
[models.balanced]
provider = "acme"
name = "large"
[models.backup]
provider = "beta"
name = "spare"
"""
ASSISTANT = """
[definitions.assistant]
system_file = "prompts/assistant.md"
model = "balanced"
tools = ["lookup", "github_*"]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "fleet/prompts").mkdir(parents=True)
    (tmp_path / "fleet/models.toml").write_text(MODELS)
    (tmp_path / "fleet/assistant.toml").write_text(ASSISTANT)
    (tmp_path / "fleet/prompts/assistant.md").write_text("Be kind.\nBe brief.\n")
    return tmp_path / "fleet"


@pytest.mark.timeout(300)
async def test_a_canary_from_a_tenth_to_all_and_back(spawn, tmp_path, folder):
    server = spawn(Nats(tmp_path / "nats"))
    replicas = [spawn(Service(tmp_path, server.url)) for _ in range(2)]

    def cli(*arguments, code=0):
        done = loopsteer(*arguments, "--json", url=server.url)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    def on(revision):
        handles = cli("ls")["handles"]
        assert all(h["overrides"] == ["inc"] and h["labels"] == {"n": h["id"]} for h in handles)
        return {h["id"] for h in handles if h["definition"]["revision"] == revision}

    async with connect(server.url, actor="ana") as steer:

        async def start(numbers):
            await in_parallel(
                steer.start(f"l{n}", definition="assistant", labels={"n": f"l{n}"}) for n in numbers
            )

        cli("apply", folder)
        await start(range(1000))
        cli("override", "inc", "--all", "--model", "backup")
        (folder / "prompts/assistant.md").write_text("Be kind.\nBe thorough.\n")
        cli("apply", folder, "--percent", "10")
        assert 70 < len(first := on(2)) < 130
        await start(range(1000, 2000))
        assert (first < (canary := on(2)), 160 < len(canary) < 240) == (True, True)
        (folder / "other.toml").write_text('[definitions.other]\nmodel = "backup"')
        cli("apply", folder, "--redefine")
        assert on(2) == canary
        await steer.rollout("assistant", percent=50)
        replicas[0].kill()
        cli("rollout", "assistant", "--percent", "50")
        assert (canary < (half := on(2)), 900 < len(half) < 1100) == (True, True)
        cli("rollout", "assistant", "--revision", "2", "--percent", "10")
        assert on(2) == canary
        cli("rollout", "assistant", "--percent", "100")
        assert len(on(2)) == 2000
        cli("rollout", "assistant", "--revision", "1")
        cli("apply", folder, "--redefine")
        await start([2000])
        assert len(on(1)) == 2001
        lines = cli("log", "--type", "rollout", "--type", "redefined")["lines"]
        assert [line["loops"] for line in (lines[0], lines[-1])] == [2000, len(first)]
        assert "-Be brief.\n+Be thorough." in lines[-1]["diff"]


async def test_during_a_canary_a_changed_file_must_say_its_share(site, folder):
    await site.serve()
    steer, prompt = await site.client(), folder / "prompts/assistant.md"
    await site.cli("apply", folder, check=True)
    own = await steer.start("own", definition="assistant", revision=1, labels={"env": "dev"})
    dev, prod = [
        await steer.start(e, definition="assistant", labels={"env": e}) for e in ("dev", "prod")
    ]

    async def revisions():
        return [(await steer.handle(loop.id)).definition.revision for loop in (own, dev, prod)]

    prompt.write_text("2")
    await site.cli("apply", folder, "-l", "env=dev", check=True)
    assert not (await prod.redefine()).changed
    assert await revisions() == [1, 2, 1]
    for loop in (dev, prod):
        async with loop.turn():
            pass
    compared = json.loads((await site.cli("definitions", "assistant", "--json")).stdout)[
        "side_by_side"
    ]
    assert [(row["group"]["revision"], row["turns"]) for row in compared] == [
        ("assistant@1", 1),
        ("assistant@2", 1),
    ]
    prompt.write_text("3")
    assert "rollout_running" in (await site.cli("apply", folder)).stderr
    await site.cli("apply", folder, "-l", "env=prod", check=True)
    assert await revisions() == [1, 1, 3]
    await dev.label({"env": "prod"})
    await steer.await_rollout("assistant")
    assert await revisions() == [1, 3, 3]
    await site.cli("rollout", "assistant", "--redefine", check=True)
    assert await revisions() == [3, 3, 3]
    await own.redefine(2)
    await site.cli("rollout", "assistant", "--revision", "1", check=True)
    assert await revisions() == [2, 1, 1]
    assert "-2\n+3" in (await site.cli("diff", "assistant", "2", "3")).stdout
    assert "2 on 1, 1 on 2" in (await site.cli("definitions")).stdout


async def test_drift_is_found_and_a_prompt_is_the_same_however_it_was_saved(site, folder):
    await site.serve()
    assert loopsteer("check", folder, url="nats://127.0.0.1:1").returncode == 0
    drift, prompt = ("apply", folder, "--dry-run", "--exit-code"), folder / "prompts/assistant.md"
    assert (await site.cli(*drift)).returncode == 1
    (folder / "other.toml").write_text('[definitions.other]\nmodel = "backup"')
    await site.cli("apply", *folder.glob("*.toml"), check=True)
    prompt.write_bytes(b"\xef\xbb\xbfBe kind.\r\nBe brief.\r\n")
    assert (await site.cli(*drift)).returncode == 0
    (folder / "other.toml").unlink()
    done = await site.cli(*drift)
    assert (done.returncode, "other is in the journal" in done.stdout) == (1, True)
    prompt.write_text("Be kind.", encoding="utf-16")
    assert "save it as UTF-8" in loopsteer("check", folder).stderr
    (folder / "again.toml").write_text(ASSISTANT.replace("system_file", "system"))
    assert "keep one" in loopsteer("check", folder).stderr


async def test_tool_lists_take_globs(site, folder):
    await site.serve()
    await site.cli("apply", folder, check=True)
    async with (await (await site.client()).start("a", definition="assistant")).turn() as turn:
        names = "lookup", "github_pr", "refund", "GITHUB_pr", "my_github_pr"
        assert [name for name in names if turn.budget.allows(name)] == ["lookup", "github_pr"]
        assert "github_pr" in turn.tools


async def test_label_changes_only_what_it_names(site, steer, loop):
    await loop.label({"team": "pay", "old": "1"})
    await steer.define({"name": "assistant", "model": {"provider": "acme", "name": "new"}})
    await steer.override("lock", labels={"tier": "1"}, mode="review")
    await site.cli("label", "a", "tier=1", "old-", check=True)
    handle = await steer.handle("a")
    assert handle.labels == {"env": "prod", "team": "pay", "tier": "1"}
    assert (handle.definition.revision, handle.mode) == (1, "review")
    with refused("override_lost"):
        await loop.label({"tier": None})
    assert (await loop.label({"tier": None}, force=True)).handle.mode == "work"


async def test_stop_takes_a_selector_and_stopped_loops_leave_the_table(site, steer, loop):
    await steer.start("kept", definition="assistant")
    assert "Would stop 1 loop" in (await site.cli("stop", "-l", "env=prod", "--dry-run")).stdout
    assert await collect(steer.loops(status="stopped")) == []
    await site.cli("stop", "-l", "env=prod", check=True)
    assert [line.split()[0] for line in (await site.cli("ls")).stdout.splitlines()] == [
        "LOOP",
        "kept",
    ]
    assert "\na " in (await site.cli("ls", "--status", "stopped")).stdout
