"""Where and when a failed request is sent next, as docs/failover.md has it."""

import pytest

from loopsteer.domain.retries import Try, next_try
from loopsteer.events.turn import Failure


def tried(retry_after=0, **failures):
    """Each try and its time, while every model fails at once in its own way.

    The first model is the loop's own, and the others are its fallbacks.
    """
    models, tries = [*failures], []
    model, now = models[0], 100
    while len(tries) < 20:
        tries.append(Try(model, Failure(failures[model]), now, retry_after, model != models[0]))
        if (following := next_try(tries, models)) is None:
            break
        model, now = following.model, max(now, following.not_before)
    return [(it.model, round(it.ended - 100, 3)) for it in tries]


@pytest.mark.parametrize("kind", ["server", "connection"])
def test_a_blip_gets_one_more_try_50_ms_later_before_any_fallback(kind):
    assert tried(own=kind, backup=kind)[:3] == [("own", 0), ("own", 0.05), ("backup", 0.05)]


@pytest.mark.parametrize("kind", ["timeout", "rate_limit", "quota"])
def test_any_other_fault_of_the_provider_goes_to_the_fallbacks_at_once_and_in_order(kind):
    assert tried(own=kind, b=kind, a=kind)[:3] == [("own", 0), ("b", 0), ("a", 0)]


def test_a_server_that_names_a_time_gets_no_quick_try():
    assert tried(7, own="server", backup="server")[:3] == [("own", 0), ("backup", 0), ("own", 7)]


def test_with_no_other_model_left_the_first_gets_three_tries_over_1_5_s():
    assert tried(own="rate_limit") == [("own", 0), ("own", 0.5), ("own", 1.5)]
    assert tried(own="server") == [("own", 0), ("own", 0.05), ("own", 1.5)]


def test_retry_after_sets_the_pauses():
    assert tried(7, own="rate_limit") == [("own", 0), ("own", 7), ("own", 14)]


def test_a_fallback_is_tried_again_only_if_it_answered_429():
    models = [model for model, _ in tried(own="timeout", dead="server", busy="rate_limit")]
    assert models == ["own", "dead", "busy", "own", "busy", "own", "busy"]


def test_a_model_that_should_not_be_asked_again_is_not():
    assert tried(None, own="quota", backup="rate_limit") == [("own", 0), ("backup", 0)]


@pytest.mark.parametrize(
    "kind", ["request", "content_policy", "agent", "auth", "not_found", "context_length"]
)
def test_a_refused_prompt_is_sent_nowhere_else(kind):
    assert tried(None, own=kind, backup="server") == [("own", 0)]


def test_a_refusal_that_may_be_retried_stays_with_its_model():
    assert tried(own="request", backup="server") == [("own", 0), ("own", 0.5), ("own", 1.5)]


@pytest.mark.parametrize(
    ("kind", "goes_on"),
    [
        *(("context_length", True), ("auth", True), ("not_found", True)),
        *(("request", False), ("content_policy", False)),
    ],
)
def test_a_run_goes_on_past_what_a_fallback_lacks_but_not_past_its_refusal(kind, goes_on):
    assert (("last", 0) in tried(None, own="quota", backup=kind, last="quota")) == goes_on


@pytest.mark.parametrize(("kind", "then"), [("server", "other"), ("request", None)])
def test_a_model_that_the_run_may_no_longer_use_is_not_tried_again(kind, then):
    following = next_try([Try("own", Failure(kind), 0, 0)], ["other"])
    assert (following and following.model) == then


def test_a_model_that_asked_for_a_wait_is_tried_again_when_its_fallback_refuses_the_request():
    models, limited = ["own", "backup", "last"], Try("own", Failure("rate_limit"), 100, 3)
    tries = [limited, Try("backup", Failure("request"), 100, None, True)]
    assert next_try(tries, models) == ("own", 103)
    assert next_try([*tries, limited._replace(ended=103)], models) == ("own", 106)
    assert next_try([limited, tries[1]._replace(failure=Failure("content_policy"))], models) is None
