"""A loop's decisions from its start to its stop, and which overrides it carries."""

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeMode, ChangeModel
from loopsteer.domain.active_override import ActiveOverride, require_loops_kept
from loopsteer.events.commands import Label, Start
from loopsteer.events.override import OverrideSet, Parts, Select
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import refused
from tests.harness.world import World


@pytest.fixture
def world():
    world = World(ASSISTANT)
    world.start(labels={"env": "prod"})
    return world


@pytest.fixture
def loop(world):
    return world.loops["a"]


def terms(model="fast", **select):
    return OverrideSet(select=Select(**select), set=Parts(model=model))


DECISIONS = {
    "change": lambda loop, fleet, v: loop.change(fleet, [ChangeMode("review")], if_version=v),
    "redefine": lambda loop, fleet, v: loop.redefine(fleet, labels={}, if_version=v),
    "label": lambda loop, fleet, v: loop.label(fleet, Label(labels={"x": "y"}, if_version=v)),
    "interrupt": lambda loop, fleet, v: loop.interrupt(["t"], if_version=v),
    "stop": lambda loop, fleet, v: loop.stop(fleet, if_version=v),
}


@pytest.mark.parametrize("decide", DECISIONS.values(), ids=DECISIONS)
def test_every_decision_is_refused_at_another_version_than_it_expects(world, loop, decide):
    with refused("version_conflict", field="if_version", version=1):
        decide(loop, world.fleet, 2)
    decide(loop, world.fleet, 1)
    assert world.commit("a") and world.handles["a"].version == 2


def test_a_loop_that_does_not_exist_is_at_version_0(world):
    with refused("version_conflict", version=0):
        world.start("b", if_version=1)
    assert world.start("b", if_version=0).version == 1


def test_a_loop_starts_on_the_revision_that_it_names_if_there_is_one(world):
    world.define(replace(ASSISTANT, system="Be brief."))
    assert [world.start(f"r{n}", revision=n).definition.revision for n in (1, None)] == [1, 2]
    with refused("unknown_definition", field="definition"):
        world.start("b", "nope")
    with refused("unknown_definition", field="revision"):
        world.start("b", revision=3)


@pytest.mark.parametrize(
    ("idle", "keyed", "rests_after"), [(None, False, None), (None, True, 3600), (90, True, 90)]
)
def test_a_loop_rests_when_its_definition_says_and_a_keyed_one_after_an_hour(
    idle, keyed, rests_after
):
    assert World(replace(ASSISTANT, idle=idle)).start(keyed=keyed).idle == rests_after


@pytest.mark.parametrize("item", [ChangeMode("review"), ChangeModel("fast")])
def test_runs_are_handed_over_only_by_a_change_that_asks_for_it(world, loop, item):
    loop.change(world.fleet, [item], handover=True)
    assert world.commit("a").handover
    assert not world.change(ChangeMode("triage")).handover
    assert loop.handover_version == 2
    loop.hand_over()
    assert (world.commit("a").mode, loop.handover_version) == ("triage", 4)


def test_a_stopping_loop_can_be_interrupted_and_is_restarted_only_once_it_has_stopped(world, loop):
    again = Start(definition="assistant")
    loop.stop(world.fleet), world.commit("a")
    loop.finish_stopping(open_turns=1)
    loop.interrupt([])
    assert world.commit("a") is None
    loop.interrupt(["t"], outdated=True)
    event = world.commit("a")
    assert (event.turns, event.outdated, world.handles["a"].status) == (("t",), True, "stopping")
    with refused("loop_shutting_down"):
        loop.restart(world.fleet, again)
    loop.finish_stopping(open_turns=0), world.commit("a")
    with refused("loop_exited"):
        loop.interrupt(["t"])
    loop.restart(world.fleet, again), world.commit("a")
    assert world.handles["a"].status == "running"


@pytest.mark.parametrize(
    ("select", "selected"),
    [
        ({"selector": "env!=dev"}, True),
        ({"selector": "env!=prod"}, False),
        ({"definition": "assistant", "revisions": (1,)}, True),
        ({"definition": "assistant", "revisions": (2,)}, False),
        ({"definition": "other"}, False),
        ({"all": True, "but": ("b",)}, True),
        ({"all": True, "but": ("a",)}, False),
        ({"all": True, "percent": 100}, True),
        ({"all": True, "percent": 0}, False),
    ],
)
def test_a_loop_takes_only_an_override_that_selects_it(world, loop, select, selected):
    world.journal("o", terms(**select))
    assert loop.is_behind(world.fleet) == selected
    world.sweep()
    assert (world.handles["a"].overrides, loop.is_behind(world.fleet)) == (("o",) * selected, False)


def test_new_labels_or_a_new_revision_take_an_override_off_a_loop_only_by_force(world, loop):
    world.journal("o", terms("backup", labels={"env": "prod"}))
    world.sweep()
    world.define(replace(ASSISTANT, models={n: ASSISTANT.models[n] for n in ("balanced", "fast")}))
    with refused("override_lost"):
        loop.label(world.fleet, Label(labels={"env": None}))
    with refused("override_lost", cause="invalid_model"):
        world.redefine()
    assert world.redefine(force=True).overrides == ()


def test_new_terms_may_select_fewer_loops_but_not_slip_them_back_onto_their_model(world, loop):
    def replace_terms(new):
        running = [("a", loop.basis.definition, loop.basis.labels, loop.menu(world.fleet))]
        old = terms(labels={"env": "prod"})
        require_loops_kept(*(ActiveOverride.named("o", each) for each in (old, new)), running)

    replace_terms(terms("backup", all=True))
    replace_terms(terms("backup", labels={"env": "prod"}, percent=0))
    with refused("override_lost", cause="invalid_model"):
        replace_terms(terms("bakcup", labels={"env": "prod"}))
    with refused("override_lost", cause=None):
        replace_terms(terms(labels={"env": "porduction"}))


def test_a_dry_run_leaves_the_fleet_as_it_was(world, loop):
    (elsewhere := World()).journal("o", terms(all=True))
    assert loop.is_behind(world.fleet.supposing(elsewhere.records["override.o"][0]))
    assert not loop.is_behind(world.fleet)
