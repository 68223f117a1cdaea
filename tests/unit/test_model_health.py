"""When a model is failing, and what its requests add up to, as docs/failover.md has it."""

import pytest

from loopsteer.domain.health import ModelHealth
from loopsteer.events.override import Evidence
from tests.harness.health import answer, fail, hang, seen
from tests.harness.samples import BALANCED


@pytest.fixture
def health():
    return ModelHealth(BALANCED, "balanced")


def failing(health, now=101, after=5):
    health.forget(now)
    health.judge(now, after)
    return health.failing


@pytest.mark.parametrize("kind", ["server", "connection", "timeout", "rate_limit", "quota"])
def test_five_faults_in_a_row_make_a_model_failing(health, kind):
    fail(health, 98.5, "abcd", kind)
    assert not failing(health)
    fail(health, 100, "a", kind, host="other")
    assert failing(health) == Evidence(
        requests=5, faults=5, kinds={kind: 5}, loops=4, clients=2, window=2.5
    )


@pytest.mark.parametrize("kind", ["auth", "not_found", "request", "content_policy", "agent"])
def test_what_is_not_the_providers_fault_is_counted_but_fails_no_model(health, kind):
    fail(health, 100, kind=kind, number=9)
    assert (failing(health), health.is_in_trouble(101)) == (None, False)
    assert health.sums(0).failures == {kind: 45}


@pytest.mark.parametrize(("stage", "fails"), [("whole", 0), ("first token", 0), ("rest", 1)])
def test_a_good_request_breaks_the_row_at_its_first_token(health, stage, fails):
    fail(health, 98, "abcd")
    answer(health, 99, stage=stage)
    fail(health, 100, "abcd")
    assert bool(failing(health)) == fails


def test_streams_that_all_break_fail_a_model_though_each_has_a_first_token(health):
    fail(health, 98, "abcd", stage="rest")
    answer(health, 99, stage="first token")
    fail(health, 100, "e", stage="rest")
    assert failing(health).faults == 5


@pytest.mark.parametrize(
    ("good", "faults", "fails"), [(5, 5, 1), (4, 5, 0), (4, 6, 1), (9, 8, 0), (9, 9, 1)]
)
def test_half_of_at_least_ten_requests_make_a_model_failing(health, good, faults, fails):
    answer(health, 90, good)
    fail(health, 100, "abcdefghi"[:faults])
    counts = {"requests": good + faults, "faults": faults, "kinds": {"server": faults}}
    evidence = Evidence(**counts, loops=faults, clients=1, window=60)
    assert failing(health, after=1000) == (evidence if fails else None)


@pytest.mark.parametrize(("now", "fails"), [(159, True), (160, False)])
def test_only_the_last_minutes_faults_count(health, now, fails):
    fail(health, 100, "abcd")
    fail(health, 150, "e")
    assert bool(health.evidence(now, 0, 5)) == bool(failing(health, now)) == fails


@pytest.mark.parametrize(
    ("loops", "fails"), [("a" * 99, False), ("a" * 99 + "bc", False), ("aaabcb", True)]
)
def test_no_loop_counts_for_more_than_all_the_others_together(health, loops, fails):
    fail(health, 100, loops)
    assert bool(failing(health)) == fails


@pytest.mark.parametrize("part", ["host", "key"])
@pytest.mark.parametrize(("bad", "fails"), [("x", 0), ("xy", 0), ("xyz", 1)])
def test_a_model_is_well_while_half_of_the_hosts_or_keys_are_answered(health, part, bad, fails):
    for name in "uv":
        answer(health, 99, **{part: name})
    for name in bad:
        fail(health, 100, **{part: name})
    assert bool(failing(health)) == fails


@pytest.mark.parametrize(("bad", "fails"), [("xy", False), ("xyz", True)])
def test_a_host_with_many_keys_goes_by_most_of_them(health, bad, fails):
    for key in "uv":
        answer(health, 99, key=key)
    for key in bad:
        fail(health, 100, key=key)
    for key in "mnop":
        fail(health, 100, key=key, host="other")
    assert bool(failing(health)) == fails


def test_a_flood_of_faults_is_compared_only_with_the_answers_of_the_same_time(health):
    answer(health, 50, 10_000)
    fail(health, 99, "ab" * 1100)
    fail(health, 100, "ab" * 900)
    answer(health, 100.5, 1000)
    assert failing(health).faults == 1800


def test_a_host_that_is_still_waiting_counts_as_answered_until_it_fails():
    health = ModelHealth(BALANCED, "balanced", lambda: {"h", "quiet"})
    fail(health, 100)
    assert not failing(health)
    fail(health, 100, "f", host="quiet")
    assert failing(health)


def test_one_stray_fault_does_not_turn_a_host_against_a_model_but_two_in_a_row_do(health):
    answer(health, 99, 50, host="busy")
    fail(health, 100)
    fail(health, 100, "f", host="busy")
    assert not failing(health)
    fail(health, 100, "f", host="busy")
    assert failing(health)
    answer(health, 100.5, host="busy")
    fail(health, 100.75, "f", host="busy")
    assert not health.is_widespread(0)


def test_a_hosts_older_answers_count_for_less_than_its_new_faults(health):
    answer(health, 60, 5)
    fail(health, 100, "a")
    assert (health.is_widespread(99), health.is_widespread(100)) == (True, False)


@pytest.mark.parametrize(("answered_at", "fails"), [(41, True), (42, False)])
def test_a_host_that_has_been_silent_for_a_minute_has_no_say(health, answered_at, fails):
    answer(health, answered_at, host="gone")
    fail(health, 100)
    assert bool(failing(health)) == fails


def test_a_model_stays_failing_until_it_answers_again(health):
    answer(health, 99)
    fail(health, 100)
    assert failing(health) == failing(health, 1000) is not None
    assert health.is_in_trouble(1000)
    answer(health, 1001)
    assert (failing(health, 1002), health.is_in_trouble(1002)) == (None, False)


def test_three_answers_and_a_second_with_no_fault_outweigh_the_last_minute(health):
    fail(health, 100, number=20)
    assert failing(health, 100)
    answer(health, 100.5, 3)
    assert failing(health, 100.9) and not failing(health, 101)
    fail(health, 102, number=20)
    assert failing(health, 102).faults == 100
    answer(health, 102.5, 2)
    assert failing(health, 110)


def test_a_hang_makes_a_model_failing_with_a_timeout_for_each_request(health):
    answer(health, 50, 3, waits=(0.1,) * 3)
    hang(health, 100, 10)
    assert (failing(health), health.is_in_trouble(101)) == (None, True)
    hang(health, 101, 11)
    assert failing(health) == Evidence(
        requests=3, faults=3, kinds={"timeout": 3}, loops=3, clients=1, window=11
    )


def test_waiting_shows_no_hang_once_it_is_no_longer_told_of_or_a_later_request_is_answered(health):
    answer(health, 50, 3, waits=(0.1,) * 3)
    hang(health, 100, 20)
    assert [len(health.hung(now, 0)) for now in (102, 103)] == [3, 0]
    assert [len(health.hung(100, since)) for since in (79, 80)] == [3, 0]
    answer(health, 81, stage="first token")
    assert health.hung(100, 0) == []


def test_stalled_streams_show_a_hang_until_a_later_request_is_finished(health):
    answer(health, 50, 3, stage="rest", waits=(0.1,) * 3)
    hang(health, 100, 20, stage="rest")
    answer(health, 81, stage="first token")
    assert len(health.hung(100, 0)) == 3
    answer(health, 82)
    assert health.hung(100, 0) == []


def test_a_stream_is_one_request_which_is_good_until_it_fails(health):
    answer(health, 100, 4, stage="first token", seconds=6, slowest=3)
    answer(health, 100, 2, seconds=1, slowest=0.75)
    answer(health, 101, 3, stage="rest")
    fail(health, 102, "a", stage="rest")
    fail(health, 102, "bc", "quota")
    for sums in health.sums(100), health.total:
        assert (sums.requests, sums.good, sums.finished) == (8, 5, 5)
        assert (sums.timed, sums.seconds, sums.slowest) == (6, 7, 3)
        assert sums.failures == {"server": 1, "quota": 2}
    assert [health.finished(since) for since in (99, 100.5, 101)] == [5, 3, 0]
    health.forget(161)
    assert (health.sums(0).requests, health.sums(0).finished, health.total.requests) == (2, 3, 8)


def test_each_clients_silent_requests_count_for_12_s_after_its_last_word(health):
    for at, host, silent in ((90, "x", 9), (100, "x", 2), (105, "y", 3)):
        health.add(seen(at, host=host, number=0, silent=silent))
    health.forget(111)
    assert [health.silent(now) for now in (111, 112, 117)] == [5, 3, 0]
