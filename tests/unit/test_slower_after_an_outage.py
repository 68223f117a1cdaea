"""A model may come out of an outage slower than it went in."""

import pytest

from tests.harness.outages import HANGS, Fleet


def primary(outcome):
    return lambda alias, loop, host: outcome if alias == "balanced" else 0.5


def after_an_outage():
    fleet = Fleet(agents=6).run(150).run(60, primary("server"))
    assert fleet.is_away
    return fleet


@pytest.mark.parametrize("seconds", [7, 9])
def test_a_fleet_comes_back_to_a_slower_model_that_it_would_not_have_left(seconds):
    assert not Fleet(agents=6).run(150).run(300, primary(seconds)).records
    fleet = after_an_outage().run(1200, primary(seconds))
    assert not fleet.is_away
    assert {run.served_by for run in fleet.runs[-30:]} == {"balanced"}


def test_a_trial_still_costs_only_seconds_late_in_a_long_hang():
    fleet = after_an_outage().run(2000, primary(HANGS))
    assert fleet.is_away
    assert max(run.ended - run.began for run in fleet.runs) < 15
