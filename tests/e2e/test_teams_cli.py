"""Two teams share a folder of files, and use the command line."""

import csv
import json

from loopsteer.services.notices.choice import DEFAULT_TYPES, Choice
from loopsteer.wording.notices import notice_of
from tests.harness.waiting import collect

FILE = """
[models.small]
provider = "openai"
name = "gpt-5-mini"

[definitions.support-chat]
model = "small"
system = "{support}"

[definitions.billing]
model = "small"
system = "{billing}"

[spend_limits.refunds]
definition = "billing"
dollars = 5

[teams.support]
members = ["ana", " al "]
definitions = ["support-*"]
approval = "env=prod"

[teams.billing]
members = ["cy"]
definitions = ["billing"]

[teams.platform]
members = ["bo"]
admin = true
"""


async def test_a_shared_file_is_applied_proposed_approved_and_exported(site, tmp_path):
    await site.serve()
    steer = await site.client(actor="bo")

    async def apply(actor, support, billing, *options):
        (file := tmp_path / "fleet.toml").write_text(FILE.format(support=support, billing=billing))
        return json.loads(
            (await site.cli("apply", file, "--actor", actor, "--json", *options)).stdout
        )

    assert (await apply("bo", "One.", "One."))["ok"]
    assert (await apply("cy", "One.", "Two."))["ok"]
    before = await site.journal_length()
    assert (await apply("bo", "Two.", "Three."))["error"]["kind"] == "needs_approval"
    assert (await apply("ana", "Two.", "Three.", "--propose"))["error"]["kind"] == "forbidden"
    assert await site.journal_length() == before

    id = (await apply("ana", "Two.", "Two.", "--propose"))["proposal"]["id"]
    approved = await site.cli("approve", id, "--actor", "al")
    assert "+Two." in approved.stdout and "applied, with the approval of al" in approved.stdout
    await steer.start("a", definition="support-chat", labels={"env": "prod"})
    stop = await site.cli("stop", "a", "--actor", "ana", "--emergency", "--reason", "INC-1")
    assert stop.returncode == 0, stop.stderr

    exported = (await site.cli("export", "--format", "csv")).stdout.lstrip("\ufeff").splitlines()
    names = "type", "actor", "team", "approved_by", "emergency"
    rows = [tuple(row[name] for name in names) for row in csv.DictReader(exported)]
    assert ("defined", "ana", "support", "al", "no") in rows
    assert ("stopped", "ana", "support", "", "yes") in rows
    records = [entry.record for entry in await collect(steer.journal())]
    [notice] = [
        notice_of(it, None) for it in records if it.emergency and it in Choice(DEFAULT_TYPES)
    ]
    assert notice.title == "Emergency, with no approval: stop a"
    assert "INC-1\nBy ana for support" in notice.body


async def test_moving_loops_to_a_revision_that_is_already_there_can_be_proposed(site, tmp_path):
    await site.serve()
    steer, file = await site.client(actor="al"), tmp_path / "fleet.toml"
    file.write_text(FILE.format(support="One.", billing="One."))
    await site.cli("apply", file, "--actor", "bo")
    await steer.start("a", definition="support-chat", labels={"env": "prod"})
    file.write_text(FILE.format(support="Two.", billing="One."))
    await site.cli("apply", file, "--actor", "ana", "--emergency", "--reason", "INC-1")

    said = await site.cli("apply", file, "--actor", "ana", "--redefine", "--propose", "--json")

    [proposal] = json.loads(said.stdout)["proposals"]
    await steer.approve(proposal["id"])
    await steer.await_rollout("support-chat")
    assert [it.definition.revision async for it in steer.loops()] == [2]
