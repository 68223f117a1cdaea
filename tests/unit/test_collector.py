import gc

import pytest

from loopsteer.client.turns.collector import Collector


@pytest.mark.parametrize(
    ("given", "expected"),
    [(700, [700, 300_000, 300_000, 1_200_000, 450_000, 700]), (5000, [5000] * 6), (0, [0] * 6)],
)
def test_only_the_default_threshold_follows_the_open_turns_up_and_down(given, expected):
    before, collector, thresholds = gc.get_threshold(), Collector(), []
    gc.set_threshold(given, *before[1:])
    try:
        for open_turns in (999, 1000, 900, 4000, 1500, 3):
            collector.adjust(open_turns)
            thresholds.append(gc.get_threshold()[0])
    finally:
        gc.set_threshold(*before)
    assert thresholds == expected
