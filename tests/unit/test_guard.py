"""Which turns a comparison counts, and what the guard makes of it."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.domain.guard import waits_for
from loopsteer.domain.rollout import Rollout
from loopsteer.events.diversion import Diversion
from loopsteer.events.guard import Guard
from loopsteer.events.turn import Failure, SpendStop
from loopsteer.projections.live import canary
from loopsteer.wording import canaries as wording
from loopsteer.wording.layout import Caution, Table
from loopsteer.wording.values import plain
from tests.harness.canaries import WATCH, Trial
from tests.harness.samples import ASSISTANT, BALANCED
from tests.unit.test_rollouts import NAME, Rollouts, saying, with_model

STEPS = Guard(steps=(10, 50), hold=600, min_loops=10, watch=WATCH)
GOOD = {"cost": 0.01, "helpful": 0.9}


def trial_of(guard=None, loops=10, share=None, **canary):
    trial = Trial(guard, **share or {})
    trial.turns(1, 90, 10, **GOOD)
    trial.turns(2, loops, 10, **GOOD | canary)
    return trial


def said(trial):
    it, lines = trial.canary.comparison, []
    for part in wording.comparison(replace(it, waits_for=waits_for(it, it.since))):
        rows = part.rows if isinstance(part, Table) else [part if type(part) is Caution else [part]]
        lines += [" ".join(map(plain, row)) for row in rows]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "guard", [None, True, Guard(watch={"cost": 1}), Guard(watch={"failures": 1})]
)
def test_a_canary_that_fails_clearly_more_often_is_taken_back_whatever_is_watched(guard):
    decision = trial_of(guard, failed=True).decision()
    assert decision.widen_to is None
    assert "100 of 100 turns failed, against 0 of 900" in wording.reason(decision)


@pytest.mark.parametrize(
    ("guard", "share", "acts"),
    [(False, {}, False), (None, {"selector": "a=b"}, False), (Guard(), {"selector": "a=b"}, True)],
)
def test_with_no_guard_a_failing_canary_is_only_warned_of(guard, share, acts):
    trial = trial_of(guard, share=share, failed=True)
    assert bool(trial.decision()) == acts
    [warning] = wording.findings(NAME, trial.canary.comparison, trial.canary.since)
    assert "looks worse" in warning.detail
    assert ("chose the share" in said(trial)) == bool(share)


@pytest.mark.parametrize(
    ("name", "within", "beyond"),
    [
        ("cost", {"cost": 0.012}, {"cost": 0.014}),
        ("seconds", {"seconds": 1.2}, {"seconds": 1.4}),
        ("score:helpful", {"helpful": 0.86}, {"helpful": 0.7}),
    ],
)
def test_another_measure_must_be_watched_and_clearly_beyond_its_allowance(name, within, beyond):
    tolerated = trial_of(STEPS, **within)
    assert (tolerated.measure(name).verdict, tolerated.decision()) == ("worse", None)
    assert trial_of(None, **beyond).decision() is None
    assert [it.name for it in trial_of(STEPS, **beyond).decision().broken] == [name]


def test_each_verdict_has_its_words():
    trial = trial_of(STEPS, cost=0.005, seconds=2)
    trial.score("1-0", trial.turn("1-0", 1, cost=0.01), rare=1)
    for row in (
        "failures 0 (0.0%) 0 (0.0%) +0.0 points -3.7 points to +3.7 points no clear difference",
        "cost a turn $0.0100 $0.0050 -50% -54% to -46% better",
        "time a turn 1.00 s 2.00 s +100% +93% to +107% worse",
        "score:rare 1.000 - - - too early",
    ):
        assert row in said(trial)


def test_one_broken_loop_does_not_condemn_a_revision_but_a_person_hears_of_it():
    among_others, alone = trial_of(), trial_of(loops=0)
    for trial in (among_others, alone):
        trial.turns(2, 1, 500, failed=True)
        assert trial.decision() is None
    assert alone.measure("failures").verdict == "too early"
    assert "500 of 500 turns failed" in said(alone)


def test_it_widens_step_by_step_once_the_hold_is_over():
    assert trial_of(STEPS).decision(after=599) is None
    for percent, step in ((5, 10), (10, 50), (30, 50), (50, 100)):
        assert trial_of(STEPS, share={"percent": percent}).decision(600).widen_to == step
    assert trial_of(None).decision(after=1e6) is None
    assert trial_of(STEPS, share={"percent": 100, "selector": "a=b"}).decision(600) is None


@pytest.mark.parametrize(
    ("lack", "words"),
    [
        ({"loops": 9}, "10 loops with finished turns on each side (it has 90 and 9)"),
        ({"helpful": None}, "score:helpful to be shown within 0.05"),
        ({"cost": None}, "cost to be shown within 25%"),
        ({"seconds": 1.25}, "seconds to be shown within 25%"),
    ],
)
def test_until_all_is_shown_it_waits_and_says_for_what(lack, words):
    trial = trial_of(STEPS, **lack)
    assert trial.decision(after=1e6) is None
    assert words in said(trial)


def test_a_few_turns_that_are_all_alike_show_nothing():
    trial = Trial(Guard(steps=(10,), min_loops=5, watch={"failures": 0.1}))
    trial.turns(1, 90)
    trial.turns(2, 10)
    assert trial.decision(after=600) is None


def test_a_canary_that_has_waited_for_a_day_is_warned_of():
    it = trial_of().canary.comparison
    assert not [*wording.findings(NAME, it, it.since + timedelta(hours=23))]
    [warning] = wording.findings(NAME, it, it.since + timedelta(hours=25))
    assert "at 10% for 1 day" in warning.detail


def test_a_split_that_was_not_asked_for_is_named():
    assert "uneven" not in said(trial_of(loops=16))
    assert "31% of the loops with turns are on the canary, not the 10%" in said(trial_of(loops=40))


def test_earlier_unfinished_and_repeated_turns_do_not_count():
    trial = Trial()
    trial.turn("a", 1, ago=1, helpful=1)
    trial.turn("a", 1, outcome="interrupted")
    trial.turn("a", 1, outcome="withdrawn")
    trial.canary.add_turn("a", trial.turn("a", 1))
    comparison = trial.canary.comparison
    assert (comparison.old.turns, len(comparison.measures)) == (1, 3)


OUTAGE = {"failed": True, "failure": Failure("server", 503), "model": BALANCED.name}
DIVERTED = {"fallback": "backup", "in_place_of": BALANCED.name}


@pytest.mark.parametrize("turn", [OUTAGE, DIVERTED])
@pytest.mark.parametrize(
    ("old", "counts"),
    [
        (ASSISTANT, False),
        (with_model(ASSISTANT, name="older"), True),
        (with_model(ASSISTANT, base_url="https://elsewhere.example"), True),
    ],
)
def test_a_providers_fault_is_left_out_only_where_both_use_the_model(turn, old, counts):
    trial = Trial(old=old)
    trial.turn("a", 2, helpful=0, **turn)
    new = trial.canary.comparison.new
    assert (new.turns, new.failures, new.left_out) == ((1, 1, 0) if counts else (0, 0, 1))
    assert ("score:helpful" in said(trial)) == counts


def test_only_a_limit_for_each_loop_makes_a_turn_count_as_failed():
    trial = Trial(old=with_model(ASSISTANT, name="older"))
    for each_loop in (True, False):
        trial.turn("a", 2, failed=True, stopped_by=SpendStop("cap", each_loop))
    by = Diversion(record="spend_limit.cap.1", record_hash="", model="backup")
    trial.turn("a", 2, diverted_by=by, **DIVERTED)
    new = trial.canary.comparison.new
    assert (new.turns, new.failures, new.left_out) == (1, 1, 2)


def test_a_request_that_the_provider_refuses_is_the_revisions_fault():
    trial = Trial()
    trial.turn("a", 2, **OUTAGE | {"failure": Failure("context_length", 400)})
    assert trial.canary.comparison.new.failures == 1


def test_a_run_has_one_score_of_a_name_in_whatever_order_its_records_are_read():
    trial = Trial()
    first = trial.turn("a", 2, outcome="interrupted")
    second = trial.turn("a", 2, continues=first.turn)
    for position, turn, value in ((10, first, 0.1), (30, second, 0.9), (20, first, 0.5)):
        trial.score("a", turn, position, helpful=value)
    assert trial.measure("score:helpful").new == pytest.approx(0.9)


def test_loops_that_are_forgotten_stay_in_the_sums(monkeypatch):
    monkeypatch.setattr(canary, "_REMEMBERED", 5)
    trial = Trial()
    trial.turns(1, 50, helpful=0.5)
    assert (trial.canary.comparison.old.loops, trial.measure("score:helpful").old) == (50, 0.5)


def guards_step(world, decision):
    return Rollout.begin(world.fleet, NAME, decision).decided()


@pytest.mark.parametrize("redefine", [True, False])
def test_after_redefine_only_the_last_step_moves_loops_that_were_given_their_revision(redefine):
    world = Rollouts()
    world.start("own", revision=1)
    world.apply(saying("2", guard=STEPS), redefine=redefine)
    world.rollout(percent=20)
    for percent in (20, 50):
        assert "own" in world.on(1)
        decision = trial_of(STEPS, share={"percent": percent}).decision(600)
        world.journal(NAME, guards_step(world, decision))
        world.follow()
    assert world.on(1) == (set() if redefine else {"own"})


@pytest.mark.parametrize("failed", [True, False])
def test_a_decision_that_a_new_revision_has_overtaken_changes_nothing(failed):
    world = Rollouts()
    world.apply(saying("2", guard=STEPS))
    late = guards_step(world, trial_of(STEPS, failed=failed).decision(600))
    world.apply(saying("3"), percent=25)
    world.journal(NAME, late)
    rollout = world.fleet.rollout(NAME)
    assert (rollout.revision, rollout.share.percent, world.fleet.taken_back(NAME)) == (3, 25, {})
