"""The rules of failover, by seeded simulation of a fleet on providers that fail."""

import random
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from loopsteer.domain import bind
from loopsteer.domain.failover import Standing
from loopsteer.domain.failover_plans import plans
from loopsteer.events.definition import Failover
from tests.harness.outages import HANGS, Fleet
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS

SEEDS = pytest.mark.parametrize("seed", range(5))
ALL_STEPS = ["held", "one loop", "10%", "50%", "all"]


def down(*aliases, how="server"):
    return lambda alias, loop, host: how if alias in aliases else 0.5


def failed(fleet):
    return [run for run in fleet.runs if run.served_by is None]


def served_by(fleet, since):
    return {run.served_by for run in fleet.runs if run.began > since}


def instant(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@SEEDS
@pytest.mark.parametrize("kind", ["server", "connection", "timeout", "rate_limit", "quota"])
def test_a_fleet_leaves_a_dead_model_holds_and_returns_in_steps(seed, kind):
    fleet = Fleet(seed, agents=40, pause=4).run(20).run(25, down("balanced", how=kind)).run(90)
    assert (fleet.steps, failed(fleet)) == (ALL_STEPS, [])
    held = fleet.records[0]
    assert (held.at < 1023, [*held.terms.evidence.kinds]) == (True, [kind])
    assert not [at for at in fleet.sent["balanced"] if held.at + 0.1 < at < held.at + 30]
    assert len(fleet.records[1].terms.select.but) == 1


@SEEDS
def test_half_of_the_requests_are_enough(seed):
    dice = random.Random(seed)
    fleet = Fleet(seed, after=1000).run(
        20, lambda alias, *_: "timeout" if alias == "balanced" and dice.random() < 0.8 else 0.5
    )
    assert fleet.steps == ["held"]


@SEEDS
@pytest.mark.parametrize(
    "provider",
    [
        lambda dice, loop, host: "server" if dice.random() < 0.02 else 0.5,
        lambda dice, loop, host: "server" if loop == "l0" else 0.5,
        lambda dice, loop, host: "connection" if host == "h0" else 0.5,
        lambda dice, loop, host: "connection" if host in ("h0", "h1") else 0.5,
        lambda dice, loop, host: HANGS if host == "h0" else 0.5,
        lambda dice, *_: dice.choice(["auth", "not_found", "request", "content_policy", "agent"]),
    ],
    ids=["sporadic", "one loop", "one host", "half", "a host hangs", "not the provider's"],
)
def test_no_false_alarm(seed, provider):
    dice = random.Random(seed)
    assert Fleet(seed).run(10).run(300, lambda _, *who: provider(dice, *who)).steps == []


@pytest.mark.parametrize("how", ["connection", HANGS])
def test_a_bad_host_avoids_the_model_by_itself(how):
    fleet = Fleet().run(10)
    fleet.run(300, lambda alias, loop, host: how if (alias, host) == ("balanced", "h0") else 0.5)
    its_runs = [run for run in fleet.runs if run.host == "h0" and run.began > 1040]
    delayed = [run for run in its_runs if run.ended - run.began > 0.501]
    assert (len(its_runs) > 200, len(delayed) < 15, failed(fleet)) == (True, True, [])
    assert served_by(fleet.run(60), fleet.now - 20) == {"balanced"}


def test_one_host_is_enough_if_no_other_uses_the_model_and_one_loop_never_is():
    assert Fleet(hosts=1).run(10, down("balanced")).steps == ["held"]
    assert Fleet(agents=1, pause=0.5).run(60, down("balanced")).steps == []


@SEEDS
@pytest.mark.parametrize("hosts", [1, 4, 12])
def test_a_hang_moves_the_fleet_within_half_a_minute(seed, hosts):
    fleet = Fleet(seed, hosts=hosts, pause=0.5).run(3, lambda *_: 0.99)
    hung_at = fleet.now
    fleet.run(30, down("balanced", how=HANGS))
    assert (fleet.steps, [*fleet.records[0].terms.evidence.kinds]) == (["held"], ["timeout"])
    assert served_by(fleet, hung_at + 25) == {"backup"}
    assert (len({run.host for run in fleet.runs[-24:]}), failed(fleet)) == (hosts, [])


def test_with_no_history_a_hang_goes_by_the_timeout():
    fleet = Fleet().run(599, down("balanced", how=HANGS))
    assert (fleet.steps, fleet.dropped) == ([], 0)
    assert fleet.run(10, down("balanced", how=HANGS)).steps == ["held"]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("hosts", [1, 12])
@pytest.mark.parametrize(
    "takes",
    [
        lambda dice: dice.uniform(5, 90),
        lambda dice: dice.choice([5, 90]),
        lambda dice: 120 if dice.random() < 0.05 else 0.3,
    ],
    ids=["5 to 90 s", "5 or 90 s", "one in twenty takes 120 s"],
)
def test_a_model_that_thinks_never_trips(seed, hosts, takes):
    dice = random.Random(seed)
    fleet = Fleet(seed, hosts=hosts, pause=0.1).run(900, lambda *_: takes(dice))
    assert (fleet.steps, fleet.dropped, served_by(fleet, 0)) == ([], 0, {"balanced"})


@SEEDS
@pytest.mark.parametrize("one_turn", [False, True])
def test_a_trial_that_hangs_costs_one_run_seconds_and_widens_nothing(seed, one_turn):
    fleet = Fleet(seed, one_turn=one_turn).run(20).run(10, down("balanced"))
    since = fleet.now
    fleet.run(600, down("balanced", how=HANGS))
    delays = [run.ended - run.began for run in fleet.runs if run.began > since]
    assert ({*fleet.steps}, max(delays) < 15) == ({"held", "one loop"}, True)
    assert sum(delay > 1 for delay in delays) == fleet.steps.count("one loop") > 2


@SEEDS
def test_the_hold_doubles_up_to_ten_times(seed):
    records = Fleet(seed).run(1400, down("balanced")).records
    holds = [b.at - a.at for a, b in pairwise(records) if a.terms.evidence.step == "held"]
    assert [int(hold / 30) for hold in holds[:6]] == [1, 2, 4, 8, 10, 10]


@SEEDS
def test_a_flapping_provider_makes_few_records(seed):
    fleet = Fleet(seed)
    for _ in range(30):
        fleet.run(20, down("balanced")).run(20)
    assert 3 < len(fleet.records) < 45


def test_it_never_moves_to_what_is_failing_and_leaves_something_to_call():
    assert Fleet().run(20, down("balanced", "backup", "fast")).steps == []
    fleet = Fleet().run(10, down("balanced")).run(10, down("balanced", "backup"))
    assert [record.terms.set.model for record in fleet.records] == ["backup", "fast"]


@SEEDS
@pytest.mark.parametrize("how", ["server", HANGS])
def test_a_fleet_leaves_a_failing_backup_for_its_own_model_at_once(seed, how):
    fleet = Fleet(seed, chain=("backup",), hold=600).run(10, down("balanced"))
    fleet.run(5 if how == "server" else 20, down("backup", how=how))
    assert (fleet.steps, failed(fleet)) == (["held", "all"], [])


@SEEDS
def test_silence_proves_nothing(seed):
    fleet = Fleet(seed).run(10, down("balanced"))
    fleet.is_busy = lambda loop: False
    assert fleet.run(600).steps == ["held"]
    fleet.is_busy = lambda loop: True
    fleet.run(600, lambda alias, *_: "request" if alias == "balanced" else 0.5)
    assert {*fleet.steps} == {"held", "one loop"}
    assert fleet.run(60).steps[-3:] == ALL_STEPS[-3:]


def test_an_override_with_a_persons_terms_is_left_alone():
    fleet = Fleet().run(10, down("balanced"))
    fleet.standing = fleet.standing._replace(terms=replace(fleet.standing.terms, evidence=None))
    assert len(fleet.run(100).records) == 1


def test_a_kept_failover_tries_no_return_and_its_runs_take_their_own_model_last():
    fleet = Fleet().run(10, down("balanced"))
    kept = replace(fleet.standing.terms, kept_until=instant(2000), kept_by="ana")
    fleet.standing, asked = fleet.standing._replace(terms=kept), len(fleet.sent["balanced"])
    fleet.run(200).run(30, down("backup"))
    assert (fleet.standing.terms.set.model, fleet.standing.terms.kept_by) == ("fast", "ana")
    assert len(fleet.sent["balanced"]) == asked
    fleet.run(30, down("backup", "fast"))
    assert (served_by(fleet, fleet.now - 20), fleet.is_away) == ({"balanced"}, True)
    assert ({*fleet.run(1999 - fleet.now).steps}, failed(fleet)) == ({"held"}, [])
    assert fleet.run(60).steps[-4:] == ALL_STEPS[-4:]


def test_a_failover_that_a_person_ended_is_not_set_again_in_their_time():
    fleet = Fleet().run(10, down("balanced"))
    ended = replace(fleet.standing.terms, barred_until=instant(fleet.now + 900))
    fleet.standing = Standing(ended, fleet.now, False)
    assert (fleet.run(899, down("balanced")).steps, failed(fleet)) == (["held"], [])
    assert fleet.health(fleet.plan.model).failing
    assert fleet.run(5, down("balanced")).steps == ["held", "held"]


class Outage(NamedTuple):
    alias: str
    how: str
    begins: float
    ends: float

    def outcome(self, at, dice):
        if not self.begins <= at < self.ends:
            return None
        flapping, partial = (at - self.begins) % 14 < 7, dice.random() < 0.6
        fails = {"dead": True, "flapping": flapping, "partial": partial}
        return HANGS if self.how == "hung" else "server" if fails[self.how] else None


def live_through_a_random_outage(seed):
    dice = random.Random(seed)
    chain, bad_host = dice.choice([("backup",), ("backup", "fast")]), dice.choice([None, "h0"])
    aliases, one_turn = ("balanced", *chain), dice.random() < 0.5
    fleet = Fleet(seed, agents=6, hosts=3, pause=4, one_turn=one_turn, chain=chain, timeout=120)
    outages = [
        Outage(alias, how, begins := 1020 + dice.uniform(0, 25), begins + dice.uniform(5, 60))
        for alias in dice.sample(aliases, dice.randint(1, len(aliases)))
        for how in [dice.choice(["dead", "hung", "flapping", "partial"])]
    ]

    def provider(alias, loop, host):
        if (alias, host) == ("balanced", bad_host):
            return "connection"
        met = (it.outcome(fleet.now, dice) for it in outages if it.alias == alias)
        return next(filter(None, met), None) or dice.uniform(0.1, 0.9)

    def was_well(alias, run):
        overlaps = (
            it.begins <= run.ended and run.began < it.ends for it in outages if it.alias == alias
        )
        return not any(overlaps) and (alias, run.host) != ("balanced", bad_host)

    over = max(it.ends for it in outages)
    fleet.run(over + 5 - fleet.now, provider).run(1500, provider, until=lambda: not fleet.is_away)
    fleet.run(15, provider)
    assert not [run for run in failed(fleet) if any(was_well(a, run) for a in aliases)], seed
    if not any(it.alias == "balanced" for it in outages):
        assert fleet.steps == [], seed
    assert not fleet.run(1500, provider, until=lambda: not fleet.is_away).is_away, seed
    return bool(fleet.records)


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_a_thousand_outages_fail_no_run_that_a_model_could_serve_and_the_fleet_comes_back(first):
    assert sum(map(live_through_a_random_outage, range(first, first + 250))) > 75


def test_only_revisions_that_declare_the_fallback_are_in_its_plan():
    manual = replace(WITH_FALLBACKS, failover=Failover(auto=False))
    other = replace(WITH_FALLBACKS, fallbacks={"balanced": ("fast",)})
    found = plans([*map(bind, (ASSISTANT, WITH_FALLBACKS, manual, other, WITH_FALLBACKS))])
    assert [(plan.revisions, [*plan.fallbacks]) for plan in found] == [
        ((2, 5), ["backup", "fast"]),
        ((4,), ["fast"]),
    ]


@SEEDS
@pytest.mark.parametrize("how", ["server", HANGS])
def test_hosts_that_have_gone_do_not_keep_the_fleet_on_a_dead_model(seed, how):
    fleet = Fleet(seed, agents=40, hosts=40).run(10)
    fleet.is_busy = lambda loop: int(loop[1:]) < 4
    assert fleet.run(20, down("balanced", how=how)).steps == ["held"]


@SEEDS
def test_one_bad_host_moves_nothing_while_the_others_are_idle(seed):
    fleet = Fleet(seed).run(10)
    fleet.is_busy = lambda loop: int(loop[1:]) % 4 == 0
    assert fleet.run(40, down("balanced")).steps == []
