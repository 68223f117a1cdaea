"""A provider dies under a fleet of real processes. AGENTS=200 runs it at full size."""

import os

import pytest

from tests.harness.fleet import OUTAGES, STEPS, Fleet
from tests.harness.waiting import until

pytestmark = pytest.mark.timeout(400)

UNTIL_TOLD = 3600  # a hold that outlasts any test, so that none races its end


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), int(os.environ.get("AGENTS", 20))) as fleet:
        yield fleet


def assert_every_run_was_whole(drill):
    runs = drill.lines()
    assert [run for run in runs if "error" in run or run["tools"] != STEPS] == []
    assert len({run["adapter"] for run in runs}) == 5


@pytest.mark.parametrize(
    ("outage", "kills_a_replica"), [*((outage, False) for outage in OUTAGES), ("503", True)]
)
async def test_the_fleet_leaves_a_dead_provider_once_and_returns(fleet, outage, kills_a_replica):
    async with fleet.drill(outage, UNTIL_TOLD) as drill:
        primary = drill.primary
        await until(lambda: len(primary.asked_at) >= fleet.agents)
        primary.fail(outage)
        if kills_a_replica:
            await until(lambda: drill.backup.asked_at)
            fleet.replicas[0].kill()
        await drill.each_override(lambda it: it.settled and it.adopted == it.matched)

        await primary.recover()  # so that a connection would be seen, and not refused
        asked = len(primary.asked_at)
        await drill.all_finish_on("backup")
        assert len(primary.asked_at) == asked
        for [record] in (await drill.failovers()).values():
            assert record.data.evidence.kinds.keys() == {OUTAGES[outage]}

        await drill.define(hold=1)  # a plan takes its newest revision's settings
        await drill.each_override(lambda it: it.status == "reverted")
        await drill.all_finish_on("primary")
        for *steps, _ in (await drill.failovers()).values():
            assert [*dict.fromkeys(r.data.evidence.step for r in steps)] == [
                "held",
                "one loop",
                "10%",
                "50%",
            ]
            assert not any(record.data.evidence.relapses for record in steps)
        assert_every_run_was_whole(drill)


async def test_runs_fall_back_while_loopsteer_is_down(fleet):
    async with fleet.drill("503", UNTIL_TOLD) as drill:
        for replica in fleet.replicas:
            replica.kill()
        drill.primary.fail("503")
        await drill.all_finish_on("backup")
        await drill.primary.recover()
        await drill.all_finish_on("primary")
        assert_every_run_was_whole(drill)
