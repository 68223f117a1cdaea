import json

from tests.harness.teams import company

WITHOUT_BACKUP = """
[models.balanced]
provider = "anthropic"
name = "claude-sonnet-4-6"

[definitions.support-chat]
model = "balanced"
initial_mode = "work"
modes = [{ name = "work" }]
"""


async def test_a_dry_run_finds_the_loops_that_would_lose_a_members_override(site, tmp_path):
    await site.serve()
    await company(site)
    member = await site.client(actor="ana")
    await member.override("inc-1", selector="env=prod", model="backup", wait=60)
    (file := tmp_path / "fleet.toml").write_text(WITHOUT_BACKUP)
    for how in ["--dry-run"], []:
        done = await site.cli("apply", file, "--redefine", "--json", "--actor", "bo", *how)
        left = [(it["loop"], it["kind"]) for it in json.loads(done.stdout)["not_moved"]]
        assert left == [("support-chat-prod", "override_lost")], how
