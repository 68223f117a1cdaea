"""A rollback, as the command line, the clients and the log tell of it."""

import json

import pytest
from msgspec.structs import replace

from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused

FILE = """
[definitions.bot]
system = "{}"
model = {{ provider = "acme", name = "large", price = {{ input = {}, output = 15 }} }}
"""
RUDE = replace(ASSISTANT, system="Be rude.")


@pytest.fixture
def apply(site, tmp_path):
    async def apply(system, price, *options):
        (tmp_path / "fleet.toml").write_text(FILE.format(system, price))
        return await site.cli("apply", tmp_path / "fleet.toml", *options)

    return apply


async def test_a_change_of_price_does_not_ship_the_prompt_that_was_taken_back(site, apply):
    await site.serve()
    steer, drift = await site.client(), ("--dry-run", "--exit-code")
    await apply("Be kind.", 3)
    await steer.start("b", definition="bot")
    await apply("Be rude.", 3, "--percent", "10")
    assert (await apply("Be rude.", 3, *drift)).returncode == 0
    await steer.rollout("bot", 1, reason="it swears")
    drifted = await apply("Be rude.", 3, *drift)
    assert (drifted.returncode, '"Be kind." → "Be rude."' in drifted.stdout) == (1, True)
    assert (await apply("Be kind.", 3, *drift)).returncode == 0

    length = await site.journal_length()
    unchanged = await apply("Be rude.", 3, "--redefine")
    assert (unchanged.returncode, "revision 2 was taken back" in unchanged.stdout) == (0, True)
    refusal = await apply("Be rude.", 4, "--redefine")
    assert refusal.returncode == 1
    assert all(words in refusal.stderr for words in ("[rolled_back]", "system text", "it swears"))
    assert await site.journal_length() == length

    shipped = json.loads((await apply("Be rude.", 4, "--redefine", "--again", "--json")).stdout)
    assert "system" in [change["field"] for change in shipped["applied"][0]["changes"]]
    assert (await steer.handle("b")).definition.revision == 3
    assert "-Be kind.\n+Be rude." in (await collect(steer.log(types="defined")))[0].diff


async def test_every_interface_is_refused_and_a_dry_run_takes_nothing_back(site, steer, loop):
    await steer.define(RUDE, percent=100)
    await steer.rollout("assistant", 1, dry_run=True)
    assert (await steer.define(replace(RUDE, idle=9), dry_run=True)).changed
    await steer.rollout("assistant", 1)
    await site.serve()  # a second replica, which has only the records to go by
    for dry_run in (True, False) * 3:
        with refused("rolled_back"):
            await steer.define(replace(RUDE, idle=9), dry_run=dry_run)
        answer = await site.ask("cmd.rollout.assistant.bo", {"revision": 2, "dry_run": dry_run})
        assert answer["error"]["kind"] == "rolled_back"
    report = (await steer.rollout_status("assistant")).definition
    assert [revision.taken_back for revision in report.revisions] == [False, True]
    await site.cli("rollout", "assistant", "--revision", "2", "--again", check=True)
    assert (await steer.handle("a")).definition.revision == 2


async def test_the_log_tells_each_step_from_where_the_rollout_stood(steer):
    async def last_step():
        [line, *_] = await collect(steer.log(types="rollout"))
        return {change.field: (change.before, change.after) for change in line.changes}

    await steer.define(RUDE, percent=10)
    await steer.rollout("assistant", percent=20)
    assert await last_step() == {"percent": ("10.0", "20.0")}
    await steer.rollout("assistant", 1)
    assert (await last_step())["revision"] == ("2", "1")
    await steer.define(replace(ASSISTANT, system="Be brief."), percent=10)
    await steer.rollout("assistant", percent=50)
    assert await last_step() == {"percent": ("10.0", "50.0")}


async def test_the_log_of_a_selection_shows_who_took_a_loop_out_of_it(site, steer, loop):
    await site.ask("cmd.label.a.bo", {"labels": {"env": "dev"}})
    await site.ask("cmd.set_mode.a.cy", {"mode": "review"})
    assert [line.actor async for line in steer.log(selector="env=prod")] == ["bo", "ana"]
    assert [line.actor async for line in steer.log(selector="env=dev")] == ["cy", "bo"]
