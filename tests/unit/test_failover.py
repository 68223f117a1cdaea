"""The rules of failover, by seeded simulation of a fleet on providers that fail."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest
from msgspec.structs import replace

from loopsteer.domain import bind
from loopsteer.domain.active_override import ActiveOverride
from loopsteer.domain.failover import Standing, decide, plans
from loopsteer.domain.health import ModelHealth, Seen
from loopsteer.events.definition import Failover
from loopsteer.events.loop import Revision
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS

SEEDS = pytest.mark.parametrize("seed", range(5))
REVISION, TICK = Revision(name="assistant", revision=1), 0.5


class Simulation:
    """Each loop makes a request every few seconds, retries it once, and then falls back."""

    def __init__(self, seed, loops=40, clients=4, every=4):
        [self.plan] = plans([bind(WITH_FALLBACKS)])
        self.dice, self.every = random.Random(seed), every
        self.loops = {f"l{n}": f"c{n % clients}" for n in range(loops)}
        self.models = {a: ModelHealth(m, a) for a, m in WITH_FALLBACKS.models.items()}
        self.now, self.standing, self.records = 1000.0, None, []
        self.sent = defaultdict(list)

    def health(self, model):
        return next(health for health in self.models.values() if health.model == model)

    def evidence(self, model, since, after):
        return self.health(model).evidence(self.now, since, after, lambda client: False)

    def is_failing(self, model):
        return self.evidence(model, 0, 5) is not None

    def is_moved(self, loop, name=None):
        standing = self.standing
        active = (
            standing and standing.active and ActiveOverride.named(self.plan.name, standing.terms)
        )
        return bool(active) and active.selects(loop, REVISION, {})

    def has_turns_on(self, model, loops):
        return False

    def run(self, seconds, fails=lambda alias, loop: None, busy=lambda loop: True):
        for _ in range(int(seconds / TICK)):
            for loop in self.loops:
                self.now += TICK / len(self.loops)
                if self.dice.random() < TICK / self.every and busy(loop):
                    self._request(loop, fails)
            for health in self.models.values():
                health.forget(self.now)
            if verdict := decide(self.plan, self.standing, self, self.now):
                terms = verdict.terms or self.standing.terms
                self.standing = Standing(terms, self.now, verdict.terms is not None, True)
                self.records.append(self.standing)
        return self

    def _request(self, loop, fails):
        first = self.standing.terms.set.model if self.is_moved(loop) else "balanced"
        for alias in dict.fromkeys([first, "backup", "fast"]):
            for _ in range(2):
                kind = fails(alias, loop)
                self.sent[alias].append(self.now)
                self.models[alias].add(Seen(self.now, loop, self.loops[loop], 1, kind))
                if kind not in ("server", "connection"):
                    return

    @property
    def steps(self):
        return [r.terms.evidence.step if r.active else "all" for r in self.records]


def down(*aliases, kind="server"):
    return lambda alias, loop: kind if alias in aliases else None


@SEEDS
@pytest.mark.parametrize("kind", ["server", "connection", "timeout", "rate_limit", "quota"])
def test_a_fleet_leaves_a_dead_model_holds_and_returns_in_steps(seed, kind):
    fleet = Simulation(seed).run(20).run(25, down("balanced", kind=kind)).run(90)
    assert fleet.steps == ["held", "one loop", "10%", "50%", "all"]
    held = fleet.records[0]
    assert (held.at < 1023, [*held.terms.evidence.kinds]) == (True, [kind])
    assert not [at for at in fleet.sent["balanced"] if held.at < at < held.at + 30]
    assert len(fleet.records[1].terms.select.but) == 1


@SEEDS
def test_half_of_the_requests_are_enough(seed):
    fleet, dice = Simulation(seed), random.Random(seed)
    fleet.plan = fleet.plan._replace(settings=Failover(after=1000))
    fleet.run(
        20, lambda alias, _: "timeout" if alias == "balanced" and dice.random() < 0.8 else None
    )
    assert fleet.steps == ["held"]


@SEEDS
@pytest.mark.parametrize(
    "fails",
    [
        lambda dice, loop: "server" if dice.random() < 0.02 else None,
        lambda dice, loop: "server" if loop == "l0" else None,
        lambda dice, loop: "connection" if int(loop[1:]) % 4 == 0 else None,
        lambda dice, loop: dice.choice(["auth", "not_found", "request", "content_policy", "agent"]),
    ],
    ids=["sporadic", "one loop", "one client", "not the provider's"],
)
def test_no_false_alarm(seed, fails):
    dice = random.Random(seed)
    assert Simulation(seed).run(10).run(300, lambda alias, loop: fails(dice, loop)).steps == []


def test_one_client_is_enough_if_no_other_uses_the_model_and_one_loop_never_is():
    assert Simulation(0, clients=1).run(10, down("balanced")).steps == ["held"]
    assert Simulation(0, loops=1, every=0.5).run(60, down("balanced")).steps == []


@SEEDS
def test_the_hold_doubles_up_to_ten_times(seed):
    records = Simulation(seed).run(1300, down("balanced")).records
    holds = [b.at - a.at for a, b in pairwise(records) if a.terms.evidence.step == "held"]
    assert [round(hold / 30) for hold in holds[:6]] == [1, 2, 4, 8, 10, 10]


@SEEDS
def test_a_flapping_provider_makes_few_records(seed):
    fleet = Simulation(seed)
    for _ in range(30):
        fleet.run(20, down("balanced")).run(20)
    assert 3 < len(fleet.records) < 45


def test_it_never_moves_to_what_is_failing_and_leaves_something_to_call():
    assert Simulation(0).run(20, down("balanced", "backup", "fast")).steps == []
    fleet = Simulation(0).run(10, down("balanced")).run(10, down("balanced", "backup"))
    assert [record.terms.set.model for record in fleet.records] == ["backup", "fast"]


@SEEDS
def test_silence_proves_nothing(seed):
    fleet = Simulation(seed).run(10, down("balanced")).run(600, busy=lambda loop: False)
    assert fleet.steps == ["held"]
    fleet.run(600, busy=fleet.is_moved)  # whichever loops are let back fall idle
    assert (fleet.steps[1:4], "all" in fleet.steps) == (["one loop", "10%", "50%"], False)
    assert fleet.run(60).steps[-1] == "all"


def test_people_win():
    fleet = Simulation(0).run(10, down("balanced"))
    fleet.standing = fleet.standing._replace(automatic=False)
    assert fleet.run(40).steps == ["held"]
    fleet = Simulation(0).run(10, down("balanced"))
    fleet.standing = Standing(fleet.standing.terms, fleet.now, False, False)
    assert fleet.run(5, busy=lambda loop: False).steps == ["held"]
    assert fleet.run(5, down("balanced")).steps == ["held", "held"]


def test_only_revisions_that_declare_the_fallback_are_in_its_plan():
    manual = replace(WITH_FALLBACKS, failover=Failover(auto=False))
    other = replace(WITH_FALLBACKS, fallbacks={"balanced": ("fast",)})
    found = plans([*map(bind, (ASSISTANT, WITH_FALLBACKS, manual, other, WITH_FALLBACKS))])
    assert [(plan.revisions, [*plan.fallbacks]) for plan in found] == [
        ((2, 5), ["backup", "fast"]),
        ((4,), ["fast"]),
    ]
