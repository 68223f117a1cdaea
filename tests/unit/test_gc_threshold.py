import gc

import pytest

from loopsteer.client.turns.gc_threshold import adjust

DEFAULT = gc.get_threshold()[0]


@pytest.fixture(autouse=True)
def restored():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def threshold_after(client, open_turns):
    adjust(client, open_turns)
    return gc.get_threshold()[0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (DEFAULT, [DEFAULT, 300_000, 300_000, 1_200_000, 450_000, DEFAULT]),
        (5000, [5000] * 6),
        (0, [0] * 6),
    ],
)
def test_only_the_default_threshold_follows_the_open_turns_up_and_down(given, expected):
    gc.set_threshold(given)
    assert [threshold_after("a", turns) for turns in (999, 1000, 900, 4000, 1500, 3)] == expected


def test_the_threshold_follows_the_turns_of_all_clients_together():
    steps = ("a", 1000), ("b", 4000), ("a", 0), ("b", 0)
    assert [threshold_after(*step) for step in steps] == [300_000, 1_500_000, 1_200_000, DEFAULT]
