import pytest

from loopsteer.client import SpendLimitExceeded
from loopsteer.events.model import Price
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]

A_CENT = {"price": Price(input=0, output=5000)}


@pytest.mark.parametrize("manner", ["streamed", "blocking"])
async def test_a_runaway_goes_on_with_then_model_until_another_limit_stops_it(
    steer, start, llm, work
):
    def lookup() -> str:
        ran.append("lookup")
        return "nothing"

    ran = []
    await start(first=A_CENT, second=A_CENT)
    await steer.spend_limit("soft", all=True, dollars=0.02, then_model="second")
    await steer.spend_limit("hard", all=True, dollars=0.04, each_loop=True)
    llm.script = [["lookup"]] * 9
    with pytest.raises(SpendLimitExceeded, match="spend limit hard"):
        await work(lookup)
    assert [request.model for request in llm.requests] == ["one", "one", "two", "two"]
    assert ran == ["lookup"] * 4
    first, second = await collect(steer.turns("a"))
    assert (second.continues, second.diverted_by.name) == (first.turn, "soft")
    assert (second.outcome, second.stopped_by.each_loop) == ("failed", True)
