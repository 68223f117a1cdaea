"""A spend limit that cannot do its work says so."""

import json

from tests.harness.spending import shop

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
