"""Spend limits as a person meets them: in a file, on the command line, and in notices."""

import json

import pytest
from msgspec.structs import replace

from loopsteer.cli.arguments import dollars_of
from loopsteer.cli.invocation import WrongUsage
from loopsteer.services.notices.choice import DEFAULT_TYPES, Choice
from loopsteer.wording.notices import notice_of
from tests.harness.processes import free_port
from tests.harness.spending import report_of, shop, spend
from tests.harness.teams import company
from tests.harness.waiting import collect, refused, until
from tests.integration.test_observability import get

FLEET = """
[models.dear]
provider = "mock"
name = "dear"
price = { input = 0, output = 5000 }

[models.local]
provider = "mock"
name = "local"

[definitions.shop]
model = "dear"

[spend_limits.team]
selector = "team=a"
dollars = 0.05
per = "month"
zone = "Europe/Berlin"
"""


async def test_a_limit_from_its_file_to_its_removal(site, tmp_path):
    async def cli(*words, code=0):
        done = await site.cli(*words, "--json")
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    async def notices():
        records = [entry.record async for entry in steer.journal()]
        titles = [notice_of(it, None).title for it in records if it in Choice(DEFAULT_TYPES)]
        return len(titles) == 3 and titles

    await site.serve(http=("127.0.0.1", port := free_port()))
    steer = await site.client()
    (file := tmp_path / "fleet.toml").write_text(FLEET)
    said = await site.cli("apply", file, "--reason", "the budget", check=True)
    assert "spend limit team is now $0.05 a month (Europe/Berlin)" in said.stdout
    assert "to local of shop" in said.stdout + said.stderr
    await spend(await steer.start("a", definition="shop", labels={"team": "a"}))
    assert await until(notices) == [
        "Spend limit team set",
        "The spend limit team is nearly reached",
        "The spend limit team is reached, so requests are refused",
    ]
    [listed] = (await cli("spend-limits"))["limits"]
    expected = {"name": "team", "dollars": 0.05, "spent": 0.05, "state": "reached"}
    assert listed.items() >= expected.items() and listed["reason"] == "the budget"
    assert listed["resets_at"][10:] in ("T22:00:00Z", "T23:00:00Z")
    for command in ("doctor",), ("explain", "a"):
        said = await site.cli(*command)
        assert "The spend limit team is reached" in said.stdout + said.stderr
    _, metrics = await get(port, "/metrics")
    assert (
        'loopsteer_spend_limit_state{each_loop="false",limit="team",state="reached"} 1.0' in metrics
    )

    await cli("spend-limit", "team", "--dollars", "80", "--for", "4h")
    await cli("apply", file, "--dry-run", "--exit-code")  # a raise for a time is no drift
    raised = await report_of(steer)
    assert (raised.dollars, raised.usual, raised.state) == (80, 0.05, "ok")
    await cli("spend-limit", "team", "--remove")
    await cli("apply", file, "--dry-run", "--exit-code", code=1)
    assert await collect(steer.spend_limits()) == []
    with refused("unknown_spend_limit"):
        await steer.spend_limit("team", dollars=1)
    actions = [line.type for line in await collect(steer.log(types=["spend_limit", "spend"]))]
    assert actions == ["removed", "set", "reached", "warned", "set"]


async def test_a_teams_limit_reaches_none_of_another_teams_loops(site):
    await site.serve()
    admin, member = await company(site), await site.client(actor="ana")
    for name in "support-shop", "billing":
        await admin.define(replace(shop(), name=name))
    await member.spend_limit("halt", selector="env=test", dollars=0)
    ours, theirs = [
        await admin.start(name, definition=name, labels={"env": "test"})
        for name in ("support-shop", "billing")
    ]
    assert (await spend(ours, 2), await spend(theirs, 2)) == ([], ["dear"] * 2)
    assert (await report_of(admin, "halt")).spent == 0
    with refused("forbidden"):
        await member.spend_limit("everything", all=True, dollars=0)


def test_dollars_are_read_as_people_type_them():
    assert [*map(dollars_of, ["80", " $0.50", "1,000", ".5"])] == [80, 0.5, 1000, 0.5]
    for ambiguous in "0,500", "1.000,00", "-1", "nan", "80€":
        with pytest.raises(WrongUsage):
            dollars_of(ambiguous)
