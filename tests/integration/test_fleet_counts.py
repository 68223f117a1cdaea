"""Listings and counts stay true while turns end and loops rest."""

from msgspec.structs import replace

from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until


async def test_a_turn_that_ends_between_two_pages_is_listed_once(site, loop):
    for turn in "xyz":
        await site.ask("cmd.turn_start.a.bot", {"turn": turn})
    first = await site.ask("query.fleet_turns", {"limit": 1})
    for turn in "xz":
        await site.ask("cmd.turn_end.a.bot", {"turn": turn, "outcome": "done"})
    rest = await site.ask("query.fleet_turns", {"after": first["next"]})
    assert [turn["turn"] for turn in first["turns"] + rest["turns"]] == ["z", "y", "x"]


async def test_a_resting_loop_counts_on_the_revision_that_it_will_wake_on(site, steer):
    async def counts():
        (report,) = (await site.ask("query.definitions"))["definitions"]
        return {it["revision"]: it["loops"] for it in report["revisions"]}

    async def all_rest():
        return (await site.ask("query.summary")).get("resting") == 2

    await steer.define(replace(ASSISTANT, idle=0.2))
    for name in "ab":
        await site.ask(f"cmd.start.{name}.bot", {"definition": "assistant"})
    await until(all_rest)
    await steer.define(replace(ASSISTANT, idle=0.2, system="new"), redefine=True)
    assert await counts() == {3: 2}
    await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    assert await counts() == {3: 2}
