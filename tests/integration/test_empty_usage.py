"""A provider may answer with an empty `usage`."""

from tests.harness.spending import CENT, USAGE, shop
from tests.harness.waiting import collect


async def test_an_empty_usage_is_unpriced_unless_the_counts_follow(steer):
    await steer.define(shop())
    loop = await steer.start("a", definition="shop")
    for usages in [{}], [{}, USAGE]:
        async with loop.turn() as turn:
            for usage in usages:
                turn.record(usage=usage)
    turns = await collect(steer.turns("a"))
    assert [(it.cost, it.unpriced) for it in turns] == [(None, 1), (CENT, 0)]
