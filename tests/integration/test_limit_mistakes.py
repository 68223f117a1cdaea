"""A spend limit that cannot do its work says so."""

import json
from asyncio import wrap_future

import pytest

from loopsteer.client import SpendLimitExceeded
from tests.harness.spending import shop, spend
from tests.harness.waiting import collect, until

TYPOS = """
[spend_limits.named]
definition = "shoop"
dollars = 1

[spend_limits.labelled]
selector = "team=suport"
dollars = 1

[spend_limits.right]
definition = "shop"
selector = "team=support"
dollars = 1
"""


async def test_a_limit_that_covers_no_loop_is_warned_of(site, steer, tmp_path):
    await steer.define(shop())
    await steer.start("a", definition="shop", labels={"team": "support"})
    (file := tmp_path / "limits.toml").write_text(TYPOS)
    said = await site.cli("apply", file, "--json", check=True)
    named, labelled = (it for it in json.loads(said.stdout)["warnings"] if "covers no loop" in it)
    assert "limit named" in named and 'did you mean "shop"?' in named
    assert "limit labelled" in labelled and "team=suport" in labelled
    assert (await steer.spend_limit("named", definition="shoop", dollars=2)).warnings == (named,)


async def test_no_label_is_doubted_while_every_loop_rests(site, steer, tmp_path):
    await steer.define(shop(idle=0.01))
    await steer.start("a", definition="shop", labels={"team": "support"})
    await until(lambda: collect(steer.loops(status="resting")))
    (file := tmp_path / "limits.toml").write_text(TYPOS)
    said = await site.cli("apply", file, "--json", check=True)
    assert not any("has the labels" in it for it in json.loads(said.stdout)["warnings"])


async def test_a_failover_to_a_model_with_no_price_goes_on_to_one_that_has_one(site, steer):
    await steer.define(shop(fallbacks={"dear": ["unpriced", "backup"]}))
    await steer.spend_limit("team", selector="team=a", dollars=1)
    await steer.start("covered", definition="shop", labels={"team": "a"})
    other = await steer.start("other", definition="shop")

    for number in range(5):
        async with (await steer.start(f"down-{number}", definition="shop")).turn() as turn:
            turn.record(failure={"kind": "server", "status": 503})
    await until(lambda: other.current.failover)
    assert await spend(other, 1) == ["unpriced"]
    for client in steer, await site.client():  # the second has yet to hear of the limit
        assert await spend(await client.controller("covered"), 4, 2) == ["backup"] * 4


async def test_a_runaway_whose_usage_cannot_be_read_is_stopped_only_under_a_limit(steer):
    async def run_away(name):
        loop = await steer.start(name, definition="shop", labels={"team": name})
        async with loop.run() as run:
            for _ in range(3):
                request = await wrap_future(run.request())
                request.turn.record(usage={"inputTokens": 5, "outputTokens": 2})
                request.succeeded()

    await steer.define(shop())
    await steer.spend_limit("team", selector="team=a", dollars=1)
    await run_away("b")
    with pytest.raises(SpendLimitExceeded, match="input_tokens") as refusal:
        await run_away("a")
    assert (refusal.value.limit, refusal.value.cause) == ("team", "unpriced")
