"""A few milliseconds are loopsteer's own work, such as fetching the new revision."""

from loopsteer.events.guard import Guard
from tests.harness.canaries import Trial


def slowed_to(seconds):
    trial = Trial(Guard(steps=(10,), hold=0, min_loops=10, watch={"seconds": 0.25}))
    trial.turns(1, 90, 20, seconds=0.005)
    trial.turns(2, 10, 20, seconds=seconds)
    return trial.measure("seconds").verdict, trial.decision().widen_to


def test_a_few_milliseconds_neither_take_a_canary_back_nor_hold_it_up():
    assert slowed_to(0.015) == ("no clear difference", 100)
    assert slowed_to(0.05) == ("worse", None)
