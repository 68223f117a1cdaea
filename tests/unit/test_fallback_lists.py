"""Where a loop's runs may go: only where a person declared, and has not ruled out."""

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeModel
from loopsteer.domain import bind
from loopsteer.events.definition import Failover
from loopsteer.events.override import OverrideSet, Parts, Select
from tests.harness.samples import ASSISTANT, BACKUP, WITH_FALLBACKS, numbered
from tests.harness.waiting import refused
from tests.harness.world import World


@pytest.fixture
def world():
    world = World(WITH_FALLBACKS)
    world.start()
    return world


def override(world, name="o", mode=None, model=None, **terms):
    parts = Parts(mode=mode, model=model)
    world.journal(name, OverrideSet(select=Select(all=True), set=parts, **terms))
    world.sweep()


def aliases(world):
    """The loop's model, and then its fallbacks."""
    handle = world.handles["a"]
    return [each.model_alias for each in (handle, *handle.fallbacks)]


def test_fallbacks_come_in_order_each_at_its_nearest_effort(world):
    fallbacks = world.handles["a"].fallbacks
    assert [(f.model_alias, f.model.name, f.effort, f.mode) for f in fallbacks] == [
        ("backup", "spare", "low", "work"),
        ("fast", "small", "medium", "work"),
    ]
    assert fallbacks[0].model == BACKUP.at_effort("low")


def test_a_model_that_declares_no_fallbacks_has_none(world):
    world.change(ChangeModel("fast"))
    assert aliases(world) == ["fast"]


@pytest.mark.parametrize("condition", [{}, {"when_model": "balanced"}])
def test_a_run_never_goes_to_a_model_that_a_person_has_moved_its_loop_off(condition):
    world = World(replace(ASSISTANT, fallbacks={"fast": ("balanced", "backup")}))
    world.start()
    override(world, model="fast", **condition)
    assert aliases(world) == ["fast", "backup"]


@pytest.mark.parametrize("condition", [{"when_model": "backup"}, {"when_providers": ("beta",)}])
def test_a_run_never_goes_to_a_fallback_that_a_persons_override_names(world, condition):
    override(world, model="fast", **condition)
    assert aliases(world) == ["balanced", "fast"]


def test_the_model_of_an_overrides_mode_can_be_moved_off_too(world):
    override(world, "lockdown", mode="triage")
    override(world, model="balanced")
    assert aliases(world) == ["balanced", "backup"]


@pytest.mark.parametrize(("url", "alias"), [("", "fast"), ("https://eu.example", "balanced")])
def test_an_override_for_one_endpoint_moves_no_loop_on_another(world, url, alias):
    override(world, model="fast", when_model="balanced", when_base_url=url)
    assert aliases(world)[0] == alias


MANY = replace(ASSISTANT, models={**ASSISTANT.models, **{f"m{n}": numbered(n) for n in range(9)}})
NINE = tuple(f"m{n}" for n in range(9))


@pytest.mark.parametrize("chain", [(), ("nope",), ("balanced",), ("fast", "fast"), NINE])
def test_fallbacks_are_one_to_eight_other_models(chain):
    for fine in NINE[:1], NINE[:8]:
        assert bind(replace(MANY, fallbacks={"balanced": fine})).fallbacks == {"balanced": fine}
    with refused("invalid_fallback", field="fallbacks"):
        bind(replace(MANY, fallbacks={"balanced": chain}))


@pytest.mark.parametrize("wrong", [{"after": 0}, {"hold": 0}, {"timeout": 86401}, {"slow": -1}])
def test_a_failovers_times_are_more_than_nothing_and_at_most_a_day(wrong):
    bind(replace(ASSISTANT, failover=Failover(after=1, hold=0.1, timeout=86400)))
    with refused("invalid_failover", field="failover"):
        bind(replace(ASSISTANT, failover=Failover(**wrong)))
