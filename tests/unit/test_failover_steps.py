"""When the fleet leaves a model and how it comes back, one decision at a time."""

from datetime import UTC, datetime
from math import inf

import pytest
from msgspec.structs import replace

from loopsteer.domain import bind
from loopsteer.domain.failover import Standing, begin_trial, decide, trial_due_at, wait_limits
from loopsteer.domain.failover_plans import plans
from loopsteer.domain.health import ModelHealth
from loopsteer.events.definition import Failover
from loopsteer.events.override import Parts, Select
from loopsteer.events.subjects import NAME
from tests.harness.health import answer, fail, hang
from tests.harness.samples import BACKUP, WITH_FALLBACKS


def instant(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class Service:
    """Keeps each verdict as the override's last record."""

    def __init__(self, definition=WITH_FALLBACKS, **settings):
        self.plan = plans([bind(replace(definition, failover=Failover(**settings)))])[0]
        models = {self.plan.alias: self.plan.model, **self.plan.fallbacks}
        self._healths = {model.name: ModelHealth(model, alias) for alias, model in models.items()}
        self.own, *self.backups = self._healths.values()
        self.standing, self.reason, self.busy = None, None, set()

    def health(self, model):
        return self._healths[model.name]

    def is_failing(self, model):
        return bool(self.health(model).failing)

    def has_turns_on(self, model, loops):
        return model == self.plan.model and bool(self.busy & {*loops})

    @property
    def terms(self):
        return self.standing.terms

    def tick(self, now):
        for health in self._healths.values():
            health.judge(now, self.plan.settings.after)
        return self._record(decide(self.plan, self.standing, self, now), now)

    def start_run(self, now, loop="a", host="h"):
        return self._record(begin_trial(self.plan, self.standing, self, now, loop, host), now)

    def next_trial(self, now):
        return trial_due_at(self.plan, self.standing, self, now)

    def amend(self, active=True, **terms):
        self.standing = Standing(replace(self.terms, **terms), self.standing.at, active)

    def _record(self, verdict, now):
        """The step that the new record names, "back" if it ends the override, or None."""
        if verdict is None:
            return None
        self.standing = Standing(verdict.terms or self.terms, now, verdict.terms is not None)
        self.reason = verdict.reason
        return verdict.terms.evidence.step if verdict.terms else "back"


def failed_over(**settings):
    """At the time 100."""
    service = Service(**settings)
    fail(service.own, 99)
    assert service.tick(100) == "held"
    return service


@pytest.fixture
def held():
    return failed_over()


@pytest.fixture
def trying(held):
    assert held.start_run(130) == "one loop"
    return held


@pytest.fixture
def widened(trying):
    answer(trying.own, 131, 5)
    assert trying.tick(132) == "10%"
    return trying


def test_a_failover_covers_only_its_revisions_and_endpoint_and_hands_runs_over():
    service = Service(replace(WITH_FALLBACKS, fallbacks={"backup": ("fast",)}))
    fail(service.own, 99)
    assert service.tick(100) == "held"
    terms = service.terms
    assert terms.select == Select(definition="assistant", revisions=(1,))
    assert (terms.when_model, terms.when_base_url) == ("backup", BACKUP.base_url)
    assert (terms.set, terms.handover, terms.keeps_place) == (Parts(model="fast"), True, True)
    for fact in ("backup (spare)", "5 of 5 requests", "5 server", "fast", "30 s"):
        assert fact in service.reason


@pytest.mark.parametrize("faults", [{"loops": "abcd"}, {"revision": 2}])
def test_too_few_faults_or_only_another_revisions_move_nothing(faults):
    service = Service()
    fail(service.own, 99, **faults)
    assert (service.tick(100), service.start_run(1000)) == (None, None)


@pytest.mark.parametrize(("faulted_at", "target"), [(41, "fast"), (40, "backup")])
def test_a_fallback_whose_last_request_failed_within_a_minute_is_passed_over(faulted_at, target):
    service = Service()
    fail(service.backups[0], faulted_at, "a")
    fail(service.own, 99)
    assert (service.tick(100), service.terms.set.model) == ("held", target)


def test_if_every_fallback_is_failing_too_nothing_moves():
    service = Service()
    for health in (service.own, *service.backups):
        fail(health, 99)
    assert service.tick(100) is None


def test_if_the_backup_fails_the_fleet_goes_to_the_next_and_then_home_once_that_answers(held):
    fail(held.backups[0], 101)
    assert (held.tick(102), held.terms.set.model) == ("held", "fast")
    fail(held.backups[1], 103)
    assert held.tick(104) is None
    answer(held.own, 105)
    assert held.tick(106) == "back"


def test_the_fleet_does_not_go_home_to_a_model_that_has_merely_been_quiet(held):
    answer(held.own, 101, 5)
    assert held.tick(102) is None
    for backup in held.backups:
        fail(backup, 170)
    assert held.tick(171) is None


def test_a_hang_moves_the_fleet():
    service = Service()
    answer(service.own, 50, 3, waits=(0.1,) * 3)
    hang(service.own, 100, 11)
    assert (service.tick(100), service.terms.evidence.kinds) == ("held", {"timeout": 3})


def test_each_chain_of_fallbacks_has_a_failover_with_a_valid_name_of_its_own():
    models = {**WITH_FALLBACKS.models, "big.v2": WITH_FALLBACKS.models["balanced"]}
    revisions = [
        bind(replace(WITH_FALLBACKS, models=models, fallbacks={"big.v2": (alias,)}))
        for alias in ("backup", "fast")
    ]
    one, other = (plan.name for plan in plans(revisions))
    assert one != other and NAME.fullmatch(one) and one.startswith("failover-assistant-big-v2-")


def test_a_new_revision_with_the_same_fallbacks_joins_the_present_step(trying):
    trying.plan = trying.plan._replace(revisions=(1, 2))
    assert trying.tick(131) == "one loop"
    assert (trying.terms.select.revisions, trying.terms.select.but) == ((1, 2), ("a",))


def test_after_the_hold_the_next_run_to_start_is_a_trial(held):
    answer(held.own, 110, 50)
    assert (held.start_run(129), held.tick(129), held.tick(150)) == (None, None, None)
    assert held.start_run(150, "x") == "one loop"
    assert (held.terms.select.but, held.terms.select.percent) == (("x",), None)


def test_a_tenth_follows_the_trial_then_half_and_then_all(widened):
    assert (widened.terms.select.percent, widened.terms.select.but) == (90, ("a",))
    answer(widened.own, 133, 5)
    assert (widened.tick(134), widened.terms.select.percent) == ("50%", 50)
    assert widened.terms.set.model == "backup"
    answer(widened.own, 135, 5)
    assert (widened.tick(136), widened.tick(137), widened.start_run(999)) == ("back", None, None)


@pytest.mark.parametrize(("answers", "lasts"), [(5, 1), (4, 10), (1, 10)])
def test_a_step_with_few_answers_lasts_longer(trying, answers, lasts):
    answer(trying.own, 130.5, answers)
    assert trying.next_trial(130.5) == inf
    assert (trying.tick(129.9 + lasts), trying.tick(130 + lasts)) == (None, "10%")


def test_only_good_answers_widen_a_step(trying):
    answer(trying.own, 131, 5, stage="first token")
    fail(trying.own, 131, kind="request")
    assert trying.tick(1000) is None


def test_if_no_run_comes_to_a_step_the_next_one_to_start_joins_it(widened):
    assert (widened.start_run(141, "b"), widened.start_run(142, "b")) == (None, "10%")
    assert widened.terms.select.but == ("a", "b")
    for number in range(1, 21):
        widened.start_run(142 + 10 * number, f"l{number}")
    assert widened.terms.select.but == tuple(f"l{number}" for number in range(5, 21))


def test_a_trial_that_is_under_way_is_given_the_timeout_before_another_joins(trying):
    trying.busy = {"a"}
    assert trying.next_trial(131) == 130 + 600


def test_the_host_that_last_failed_lets_the_others_make_the_trial_first():
    services = first, other, later, alone = [failed_over() for _ in range(4)]
    for service in services:
        answer(service.backups[0], 125, host="h" if service is alone else "other")
    assert first.start_run(139) is None
    assert other.start_run(130, host="other") == later.start_run(140) == "one loop"
    assert alone.start_run(130) == "one loop"


@pytest.mark.parametrize(
    ("loops", "kind", "after"), [("aa", "server", 0), ("a", "timeout", 0), ("a", "server", 10)]
)
def test_a_trial_fails_at_a_second_fault_a_timeout_or_a_fault_with_no_answer_since(
    trying, loops, kind, after
):
    fail(trying.own, 131, loops, kind)
    if after:
        assert trying.tick(130.9 + after) is None
    assert trying.next_trial(131 + after) == inf
    assert (trying.tick(131 + after), trying.terms.select.but) == ("held", ())
    evidence = trying.terms.evidence
    assert (evidence.kinds, evidence.requests) == ({kind: len(loops)}, len(loops))


def test_each_relapse_doubles_the_hold_up_to_ten_times(held):
    holds = []
    for _ in range(6):
        due = held.next_trial(held.standing.at)
        holds.append(due - held.standing.at)
        held.start_run(due)
        fail(held.own, due + 1, "aa")
        held.tick(due + 2)
    assert holds == [30, 60, 120, 240, 300, 300]


def test_a_wider_step_fails_at_two_faults_in_a_row(widened):
    fail(widened.own, 133, "a", "timeout")
    assert widened.tick(134) is None
    fail(widened.own, 135, "b")
    assert (widened.tick(136), widened.terms.select.percent) == ("held", None)


def test_one_bad_host_does_not_keep_the_fleet_from_coming_back(widened):
    answer(widened.own, 133, 5)
    fail(widened.own, 134, host="bad", number=9)
    assert widened.tick(135) == "50%"


@pytest.mark.parametrize(("back_for", "hold"), [(299, 60), (300, 30)])
def test_a_model_that_fails_again_soon_after_its_return_is_held_longer(held, back_for, hold):
    held.amend(active=False)
    assert held.tick(101) is None  # the faults that it was held for do not count again
    fail(held.own, now := 100 + back_for)
    assert (held.tick(now), held.next_trial(now)) == ("held", now + hold)


@pytest.mark.parametrize(("relapses", "seconds"), [(0, 10), (1, 20), (3, 80)])
def test_with_no_history_a_trial_gets_10_s_and_twice_as_long_after_each_relapse(
    held, relapses, seconds
):
    held.amend(evidence=replace(held.terms.evidence, relapses=relapses))
    assert wait_limits(held.own, held.terms, 100) == {None: seconds}
    assert wait_limits(held.own, None, 100) == {}


def test_a_kept_failover_tries_no_return_until_its_time_even_if_every_fallback_fails(held):
    held.amend(kept_until=instant(5000), kept_by="ana")
    fail(held.backups[0], 200)
    assert (held.tick(201), held.terms.set.model, held.terms.kept_by) == ("held", "fast", "ana")
    assert "ana keeps" in held.reason
    fail(held.backups[1], 202)
    answer(held.own, 203, 5)
    assert (held.tick(204), held.start_run(4999), held.start_run(5000)) == (None, None, "one loop")
    assert held.terms.kept_until is None


def test_a_new_revision_does_not_undo_a_keep(held):
    held.amend(kept_until=instant(5000), kept_by="ana")
    held.plan = held.plan._replace(revisions=(1, 2))
    assert (held.tick(200), held.next_trial(200)) == ("held", 5000)


def test_an_ended_failover_is_not_set_again_until_its_time_and_then_as_a_first_one(held):
    held.amend(active=False, barred_until=instant(200))
    fail(held.own, 198)
    assert (held.tick(199), held.tick(200), held.next_trial(200)) == (None, "held", 230)


def test_the_service_leaves_a_failover_alone_that_a_person_has_made_their_own(held):
    held.amend(evidence=None)
    fail(held.backups[0], 200)
    assert (held.tick(201), held.start_run(1000)) == (None, None)
