"""Which models a client avoids by itself, and in which order a run tries them."""

import pytest
from msgspec.structs import replace

from loopsteer.domain.choices import Choices, place_of
from loopsteer.domain.pace import Wait
from loopsteer.domain.watchdog import Sent, Watchdog
from loopsteer.events.definition import Failover
from loopsteer.events.health import WaitKind, WaitLimit
from tests.harness.samples import BACKUP, BALANCED, FAST, WITH_FALLBACKS
from tests.harness.world import World

HANDLE = World(WITH_FALLBACKS).start()
OWN, SPARE, SMALL = (place_of(HANDLE, model) for model in (BALANCED, BACKUP, FAST))
FIRST_TOKEN, GAP = WaitKind(True, "low", False), WaitKind(True, "low", True)
NOW = 1000


def sent(at=NOW, loop="a", key="", place=OWN, **settings):
    return Sent(place, key, loop, Failover(**settings), at)


def fail(watchdog, loops="abcde", kind="server", **options):
    for loop in loops:
        watchdog.note_fault(sent(loop=loop, **options), kind, NOW)


def learn(watchdog, seconds):
    """A young history, so a first token is overdue after twenty times these seconds."""
    for _ in range(3):
        watchdog.note_wait(sent(NOW - 9), FIRST_TOKEN, seconds, NOW - 1, finished=True)


def overdue(watchdog, seconds, requests=1, kind=FIRST_TOKEN):
    waiting, now = {sent(): Wait(kind, NOW) for _ in range(requests)}, NOW + seconds
    return len(waiting.keys() & watchdog.overdue(watchdog.doubtful(waiting, now), now))


def order(choices, handle=HANDLE):
    return [choice.place for choice in choices.of(handle, NOW)]


@pytest.fixture
def watchdog():
    return Watchdog()


@pytest.fixture
def choices(watchdog):
    return Choices(watchdog)


def test_five_faults_in_a_row_have_that_model_avoided_with_that_key_alone(watchdog):
    fail(watchdog, "abcd", key="k")
    assert not watchdog.avoids(OWN, "k", NOW)
    fail(watchdog, "e", key="k")
    assert watchdog.avoids(OWN, "k", NOW)
    assert not watchdog.avoids(OWN, "other", NOW) and not watchdog.avoids(SPARE, "k", NOW)


@pytest.mark.parametrize(("kind", "avoided"), [("server", 0), ("connection", 1), ("quota", 1)])
def test_one_loop_is_enough_only_for_faults_that_no_prompt_can_cause(watchdog, kind, avoided):
    fail(watchdog, "aaaa", kind)
    assert not watchdog.avoids(OWN, "", NOW)
    fail(watchdog, "a", kind)
    assert watchdog.avoids(OWN, "", NOW) == avoided


@pytest.mark.parametrize(
    ("kind", "is_late", "avoided"), [(FIRST_TOKEN, 0, 0), (FIRST_TOKEN, 1, 1), (GAP, 0, 1)]
)
def test_only_a_first_token_in_time_ends_the_avoiding(watchdog, kind, is_late, avoided):
    fail(watchdog)
    request = sent()
    request.is_late = is_late
    watchdog.note_wait(request, kind, 1, NOW, finished=True)
    assert watchdog.avoids(OWN, "", NOW) == avoided


@pytest.mark.parametrize(("hold", "times"), [(600, [5, 15, 35, 65, 95]), (2, [2, 4, 6, 8, 10])])
def test_one_request_tries_an_avoided_model_every_5_to_30_s_or_after_the_hold(
    watchdog, hold, times
):
    fail(watchdog, hold=hold)
    tried = []
    for second in range(100):
        tried += [second] * (not watchdog.avoids(OWN, "", NOW + second))
        watchdog.note_request(sent(NOW + second))
    assert tried[:5] == times


def test_a_request_after_too_few_faults_begins_no_pause(watchdog):
    fail(watchdog, "ab")
    watchdog.note_request(sent())
    assert not watchdog.avoids(OWN, "", NOW)


def test_without_auto_a_client_avoids_nothing(watchdog):
    fail(watchdog, auto=False)
    assert not watchdog.avoids(OWN, "", NOW)


@pytest.mark.parametrize(("seconds", "avoided"), [(59, True), (60, False)])
def test_faults_are_forgotten_a_minute_after_the_last(watchdog, seconds, avoided):
    fail(watchdog, "abcd")
    watchdog.hear([SPARE], [], NOW + seconds)
    watchdog.note_fault(sent(loop="e"), "server", NOW + seconds)
    assert watchdog.avoids(OWN, "", NOW + seconds) == avoided


def test_the_service_decides_who_tries_a_model_that_fails_the_fleet(watchdog):
    watchdog.hear([OWN], [], NOW)
    fail(watchdog)
    assert not watchdog.avoids(OWN, "", NOW)
    assert [watchdog.is_failing(OWN, NOW + seconds) for seconds in (9, 10)] == [True, False]


def test_three_overdue_requests_are_dropped_and_their_model_avoided_but_two_are_not(watchdog):
    learn(watchdog, 0.1)
    assert (overdue(watchdog, 11, 2), watchdog.avoids(OWN, "", NOW + 11)) == (0, False)
    assert (overdue(watchdog, 11, 3), watchdog.avoids(OWN, "", NOW + 11)) == (3, True)


def test_on_a_model_that_has_failed_this_client_one_overdue_request_is_enough(watchdog):
    learn(watchdog, 0.5)
    fail(watchdog, "abcd")
    assert overdue(watchdog, 11) == 0
    fail(watchdog, "e")
    assert (overdue(watchdog, 10), overdue(watchdog, 11)) == (0, 1)


def test_a_trial_may_be_dropped_after_5_s_unless_a_later_request_was_answered(watchdog):
    learn(watchdog, 0.01)
    watchdog.hear([OWN], [], NOW)
    assert (overdue(watchdog, 5), overdue(watchdog, 6)) == (0, 1)
    watchdog.note_wait(sent(NOW + 1), FIRST_TOKEN, 0.01, NOW + 2, finished=False)
    assert overdue(watchdog, 6) == 0


def test_a_trial_goes_by_the_fleets_history_then_the_clients_and_then_the_limit_for_none(watchdog):
    def limit(kind=FIRST_TOKEN):
        return next((seconds for seconds in range(9) if overdue(watchdog, seconds + 1, 1, kind)), 0)

    watchdog.hear([OWN], [WaitLimit(OWN, None, 6)], NOW)
    assert (limit(), limit(GAP)) == (6, 0)
    learn(watchdog, 0.375)
    assert limit() == 7
    watchdog.hear([OWN], [WaitLimit(OWN, None, 6), WaitLimit(OWN, FIRST_TOKEN, 8)], NOW)
    assert limit() == 8


def test_a_run_tries_the_loops_model_and_then_its_fallbacks_in_order(choices):
    assert choices.of(HANDLE, NOW) == [(OWN, None), (SPARE, "backup"), (SMALL, "fast")]


def test_models_that_have_failed_this_run_come_last_until_they_answer(choices):
    choices.note_failure(SPARE, NOW - 2)
    choices.note_failure(OWN, NOW - 1)
    assert (order(choices), choices.has_failed(SPARE)) == ([SMALL, SPARE, OWN], True)
    choices.note_success(SPARE)
    assert (order(choices), choices.has_failed(SPARE)) == ([SPARE, SMALL, OWN], False)


def test_a_fallback_that_fails_the_fleet_comes_last_but_a_trial_keeps_its_model(watchdog, choices):
    watchdog.hear([OWN, SPARE], [], NOW)
    assert order(choices) == [OWN, SMALL, SPARE]


def test_a_run_starts_on_a_fallback_while_its_key_is_avoided(watchdog):
    fail(watchdog, key="k")
    affected, other = Choices(watchdog, lambda _: "k"), Choices(watchdog, lambda _: "other")
    assert (order(affected), order(other)) == ([SPARE, SMALL, OWN], [OWN, SPARE, SMALL])
    assert affected.is_unfit("t", HANDLE, False, NOW)
    assert not other.is_unfit("t", HANDLE, False, NOW)
    assert not affected.is_unfit("t", replace(HANDLE, fallbacks=()), False, NOW)


def test_a_model_with_no_key_is_passed_over_unless_a_person_chose_it(watchdog):
    choices = Choices(watchdog, lambda setting: "k" if setting.model_alias == "fast" else None)
    failed_over = replace(HANDLE, failover="f")
    assert (order(choices), order(choices, failed_over)) == ([OWN, SMALL], [SMALL])
    assert choices.of(replace(failed_over, fallbacks=()), NOW) == [(OWN, None)]
    assert choices.is_unfit("t", HANDLE, True, NOW)
    assert not choices.is_unfit("t", HANDLE, False, NOW)


@pytest.mark.parametrize("stuck", [{"fallbacks": ()}, {"status": "stopping"}])
def test_a_run_drops_an_overdue_request_only_if_it_has_another_model_to_go_to(choices, stuck):
    assert not choices.gives_up("t", OWN, replace(HANDLE, **stuck), NOW, 10)
    assert choices.gives_up("t", OWN, replace(HANDLE, fallbacks=HANDLE.fallbacks[:1]), NOW, 10)
    assert (choices.is_unfit("t", HANDLE, False, NOW), order(choices)[-1]) == (True, OWN)


def test_a_run_that_comes_back_to_a_model_that_hung_waits_for_it(choices):
    assert choices.gives_up("first", OWN, HANDLE, NOW, 10)
    assert not choices.gives_up("again", OWN, HANDLE, NOW, 19)
    assert choices.gives_up("later", OWN, HANDLE, NOW, 20)
    assert not choices.is_unfit("again", HANDLE, False, NOW)
    choices.note_success(OWN)
    assert choices.gives_up("again", OWN, HANDLE, NOW, 10)
