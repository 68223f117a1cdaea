"""How often the guard is wrong. ROLLOUTS=1000 runs the full size."""

import os

from tests.harness.canaries import WATCH, simulate

ROLLOUTS = int(os.environ.get("ROLLOUTS", 20))
# Loops, turns of each, and the canary's percent. The last are conversations of one turn.
FLEETS = (30, 30, 10), (100, 10, 10), (100, 10, 50), (200, 5, 10), (1000, 1, 10)


def test_an_identical_revision_is_hardly_ever_taken_back_even_with_no_allowance():
    strict, taken_back = dict.fromkeys(WATCH, 0), 0
    for seed in range(ROLLOUTS):
        loops, turns, percent = FLEETS[seed % len(FLEETS)]
        taken_back += simulate(seed, loops, turns, strict, percent)[0] is not None
    print(f"{taken_back} of {ROLLOUTS} were taken back")
    assert taken_back <= 0.05 * ROLLOUTS


def test_a_rise_in_failures_from_5_to_25_percent_is_caught_within_10_turns():
    decisions = [simulate(seed, 500, 10, failures=0.25)[0] for seed in range(ROLLOUTS)]
    caught = sum(bool(it and it.broken[0].name == "failures") for it in decisions)
    print(f"{caught} of {ROLLOUTS} were caught")
    assert caught >= 0.95 * ROLLOUTS
