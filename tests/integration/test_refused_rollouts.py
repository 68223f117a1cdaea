"""A rollout that some loops refuse, as the command line tells of it."""

import pytest

from loopsteer.cli.commands.running import SAMPLE


@pytest.mark.parametrize("command", ["rollout", "apply"])
async def test_a_loop_that_refuses_its_revision_is_named(site, tmp_path, command):
    await site.serve()
    await site.cli("apply", SAMPLE)
    await site.cli("start", "b", "--definition", "assistant", "--mode", "review")
    file = tmp_path / "fleet.toml"
    file.write_text(SAMPLE.read_text().replace('name = "review"', 'name = "audit"'))
    if command == "rollout":
        await site.cli("apply", file)

    done = await site.cli(command, file if command == "apply" else "assistant", "--percent", "100")

    assert "Could not move 1 loop:\nb  invalid_mode" in done.stdout, done.stderr
    assert done.returncode == 1
