"""When a request is overdue, and when a model hangs, as docs/failover.md has it."""

import pytest

from loopsteer.domain.pace import Pace, Wait
from loopsteer.events.health import WaitKind

FIRST_TOKEN, GAP = WaitKind(True, "low", False), WaitKind(True, "low", True)
GROWN = 1000  # a time at which a history that began at 0 is old enough


def pace_of(waits, kind=FIRST_TOKEN, at=0):
    pace = Pace()
    pace.note(kind, waits, sent=at, now=at, finished=True)
    return pace


def hung(pace, requests, seconds, kind=FIRST_TOKEN):
    """How many of so many requests, sent at the time GROWN, show a hang after these seconds."""
    return len(pace.hung(dict.fromkeys(range(requests), Wait(kind, GROWN)), GROWN + seconds))


def test_a_first_token_is_overdue_after_five_times_the_90th_percentile():
    assert pace_of(range(99, -1, -1)).limits(GROWN) == {FIRST_TOKEN: 5 * 90}


def test_a_gap_is_overdue_after_five_times_the_longest():
    assert pace_of(range(100), GAP).limits(GROWN) == {GAP: 5 * 99}


@pytest.mark.parametrize(("answers", "age", "limit"), [(50, 120, 5), (49, 120, 20), (50, 119, 20)])
def test_the_multiple_is_twenty_until_a_history_has_50_answers_and_two_minutes(answers, age, limit):
    pace = pace_of([1], at=500)
    pace.note(FIRST_TOKEN, [1] * (answers - 1), sent=600, now=600, finished=True)
    assert pace.limits(500 + age) == {FIRST_TOKEN: limit}


def test_only_the_last_200_answers_count():
    assert pace_of([9] + [1] * 199, GAP).limits(GROWN) == {GAP: 45}
    assert pace_of([9] + [1] * 200, GAP).limits(GROWN) == {GAP: 5}


def test_two_answers_are_no_history():
    assert [hung(pace_of([0.1] * answers), 3, 500) for answers in (0, 2, 3)] == [0, 0, 3]


@pytest.mark.parametrize(
    "kind", [GAP, FIRST_TOKEN._replace(effort="max"), FIRST_TOKEN._replace(streamed=False)]
)
def test_a_wait_is_judged_only_by_answers_of_its_own_kind(kind):
    assert hung(pace_of([0.1] * 50), 3, 500, kind) == 0


@pytest.mark.parametrize(("usual", "limit"), [(0.1, 10), (4, 20)])
def test_a_request_is_overdue_at_its_limit_and_never_before_10_s(usual, limit):
    pace = pace_of([usual] * 50)
    assert (hung(pace, 3, limit), hung(pace, 3, limit + 0.1)) == (0, 3)


def test_a_hang_takes_three_overdue_requests_and_fresh_ones_are_no_part_of_it():
    pace, now = pace_of([0.1] * 50), GROWN + 60
    old, fresh = Wait(FIRST_TOKEN, GROWN), Wait(FIRST_TOKEN, now - 1)
    assert pace.hung({"a": old, "b": old, "c": fresh}, now) == []
    assert pace.hung({"a": old, "b": old, "c": fresh, "d": old}, now) == ["a", "b", "d"]


def test_it_takes_more_than_three_if_some_answers_have_been_that_slow():
    pace = pace_of([0.3] * 95 + [120] * 5)
    assert [hung(pace, requests, 60) for requests in (5, 6)] == [0, 6]
    assert [hung(pace, 3, seconds) for seconds in (600, 601)] == [0, 3]


@pytest.mark.parametrize(("sent", "hanging"), [(GROWN - 1, 3), (GROWN, 3), (GROWN + 1, 0)])
def test_a_model_that_has_answered_a_later_request_does_not_hang(sent, hanging):
    pace = pace_of([0.1] * 50)
    pace.note(FIRST_TOKEN, [0.1], sent, GROWN + 2, finished=False)
    pace.note(FIRST_TOKEN, [0.1], 0, GROWN + 3, finished=True)
    assert hung(pace, 3, 60) == hanging


@pytest.mark.parametrize(("finished", "hanging"), [(False, 3), (True, 0)])
def test_only_a_finished_answer_shows_that_streams_do_not_stall(finished, hanging):
    pace = pace_of([0.1] * 50, GAP)
    pace.note(FIRST_TOKEN, [0.1], GROWN + 1, GROWN + 2, finished=finished)
    assert hung(pace, 3, 60, GAP) == hanging
