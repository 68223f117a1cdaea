"""What a person's commands do to an override, and to a failover."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.domain.override import Override, is_amendment, terms_of
from loopsteer.events.commands import SetOverride
from loopsteer.events.override import (
    Evidence,
    FailoverSet,
    OverrideExpired,
    OverrideReverted,
    Parts,
    Select,
)
from loopsteer.events.value import now
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import refused
from tests.harness.world import World, replayed

NOW = now()
HOUR = timedelta(hours=1)
ALL, FAST = Select(all=True), Parts(model="fast")
RETURNING = FailoverSet(
    select=Select(definition="assistant", revisions=(1,), but=("trial",), percent=50),
    set=FAST,
    when_model="balanced",
    keeps_place=True,
    evidence=Evidence(requests=5, faults=5, kinds={}, loops=5, clients=1, window=1, step="50%"),
)


def terms(**fields):
    return terms_of(SetOverride(**{"select": ALL, "set": FAST} | fields), NOW)


class Overrides(World):
    def declare(self, terms, name="o"):
        return self.journal(name, Override.declare(name, terms, NOW).decided())

    def decide(self, method, *arguments):
        """The event, if any, of a decision on the override `o`."""
        method(override := replayed(Override, self.records["override.o"]), *arguments)
        event = override.decided()
        return event and self.journal("o", event)

    def redeclare(self, terms):
        return self.decide(Override.redeclare, self.fleet, terms, NOW, ())

    def amend(self, percent=None, **expiry):
        changes = terms(select=Select(percent=percent), set=Parts(), **expiry)
        assert is_amendment(changes)
        return self.decide(Override.amend, self.fleet, changes, "ana", NOW)


@pytest.fixture
def world():
    return Overrides(WITH_FALLBACKS)


def test_keeping_a_failover_puts_all_its_loops_on_the_fallback_in_a_persons_name(world):
    world.declare(RETURNING)
    assert world.decide(Override.keep, NOW + HOUR, "ana") == replace(
        RETURNING,
        select=Select(definition="assistant", revisions=(1,)),
        evidence=replace(RETURNING.evidence, step="held"),
        kept_until=NOW + HOUR,
        kept_by="ana",
    )
    assert world.fleet.overrides["o"].carried.is_automatic


def test_of_keep_and_end_the_later_one_holds(world):
    world.declare(RETURNING)
    world.decide(Override.keep, NOW + HOUR, "ana")
    ended = world.decide(Override.end, NOW + 2 * HOUR)
    assert (ended.barred_until, ended.kept_until, ended.kept_by) == (NOW + 2 * HOUR, None, None)
    assert not world.fleet.overrides
    kept = world.decide(Override.keep, NOW + HOUR, "bob")
    assert (kept.barred_until, kept.kept_by, [*world.fleet.overrides]) == (None, "bob", ["o"])


def test_an_expiry_on_a_failover_keeps_it_and_a_revert_ends_it_for_15_minutes(world):
    world.declare(RETURNING)
    with refused("bad_request", field="expires_at"):
        world.amend(expires_at=NOW)
    kept = world.amend(expires_in=3600)
    assert (kept.kept_until, kept.kept_by, kept.expires_at) == (NOW + HOUR, "ana", None)
    assert world.decide(Override.take_back, NOW).barred_until == NOW + HOUR / 4
    assert world.decide(Override.take_back, NOW) is None


def test_a_percent_makes_a_failover_the_persons_own_override(world):
    world.declare(RETURNING)
    world.decide(Override.keep, NOW + HOUR, "ana")
    own = world.amend(20, expires_in=3600)
    assert (own.select.percent, own.expires_at) == (20, NOW + HOUR)
    assert (own.evidence, own.kept_until, own.kept_by) == (None, None, None)
    assert not world.fleet.overrides["o"].carried.is_automatic


def test_a_persons_override_is_reverted_and_neither_kept_nor_ended(world):
    world.declare(terms())
    for decision in (Override.keep, NOW + HOUR, "ana"), (Override.end, NOW + HOUR):
        with refused("bad_request", field="name"):
            world.decide(*decision)
    assert world.decide(Override.take_back, NOW) == OverrideReverted(select=ALL, set=FAST)
    with refused("unknown_override"):
        world.amend(50)


def test_a_percent_or_an_expiry_changes_alone_and_keeps_the_overrides_place(world):
    world.declare(terms(expires_in=3600))
    world.declare(terms(), "newer")
    assert world.amend(30).expires_at == NOW + HOUR
    longer = world.amend(expires_in=7200)
    assert (longer.select.percent, longer.expires_at, longer.set) == (30, NOW + 2 * HOUR, FAST)
    assert (world.amend(30), [*world.fleet.overrides]) == (None, ["o", "newer"])
    assert not is_amendment(terms(expires_in=1))
    assert not is_amendment(terms(select=Select(), set=Parts()))


def test_the_same_terms_change_nothing_unless_the_override_has_ended_or_is_not_the_newest(world):
    world.declare(terms())
    assert world.redeclare(terms()) is None
    world.declare(terms(), "newer")
    assert (world.redeclare(terms()).set, [*world.fleet.overrides]) == (FAST, ["newer", "o"])
    world.decide(Override.revert)
    assert (world.redeclare(terms()).set, [*world.fleet.overrides]) == (FAST, ["newer", "o"])


def test_an_override_expires_once_and_not_before_its_time(world):
    world.declare(terms(expires_in=3600))
    assert world.decide(Override.expire, NOW + HOUR * 0.999) is None
    assert isinstance(world.decide(Override.expire, NOW + HOUR), OverrideExpired)
    assert world.decide(Override.expire, NOW + HOUR) is None


def test_a_commands_terms_are_stored_with_each_model_once_and_plain_labels_as_labels(world):
    given = terms(
        select=Select(labels={"team": "x"}, selector="env=prod"),
        when_model=("balanced", "backup", "balanced"),
        when_provider="acme",
        handover=True,
    )
    stored = world.declare(given)
    assert stored.select == Select(labels={"team": "x", "env": "prod"})
    assert (stored.when_model, stored.or_models) == ("balanced", ("backup",))
    assert (stored.when_providers, stored.handover, stored.interrupt) == (("acme",), True, False)


@pytest.mark.parametrize(
    ("field", "wrong"),
    [
        ("select", {"select": Select(percent=50)}),
        ("select.revisions", {"select": Select(all=True, revisions=(1,))}),
        ("set", {"set": Parts()}),
        ("set.effort", {"set": Parts(effort="huge")}),
        ("when_model", {"when_model": ()}),
        ("when_model", {"when_model": "balanced", "set": Parts(mode="review")}),
        ("when_provider", {"when_provider": "acme", "set": Parts(effort="low")}),
        ("when_base_url", {"when_base_url": "", "set": Parts(effort="low")}),
        ("when_base_url", {"when_base_url": "https://ana:key@acme.example"}),
        ("handover", {"handover": True, "interrupt": True}),
        ("expires_at", {"expires_at": NOW}),
    ],
)
def test_wrong_terms_are_refused_with_their_field(world, field, wrong):
    kind = "invalid_effort" if field == "set.effort" else "bad_request"
    with refused(kind, field=field):
        world.declare(terms(**wrong))
    world.declare(terms())
    with refused(kind, field=field):
        world.redeclare(terms(**wrong))


def test_a_failover_that_a_person_widens_takes_in_the_loops_of_its_trial(world):
    world.declare(RETURNING)
    assert world.amend(100).select.but == ()
