"""What each record changed, and who decided each part of what a loop runs on."""

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeMode, ChangeModel
from loopsteer.domain import Sampling, bind
from loopsteer.events.override import OverrideReverted, OverrideSet, Parts, Select
from loopsteer.projections import Explanation, History
from loopsteer.projections.history import leaf_differences
from loopsteer.projections.numbers import as_number
from loopsteer.projections.revisions import definition_changes, is_prompt, prompt_diff
from tests.harness.samples import ASSISTANT, numbered
from tests.harness.world import World

TERMS = {"select": Select(all=True), "set": Parts(model="fast")}


@pytest.fixture
def world():
    world = World(ASSISTANT)
    world.start()
    return world


def sweep(world, event):
    world.journal("o", event(**TERMS))
    world.sweep()


def last_change(world):
    *_, step = map(History().add, world.records["loop.a"])
    return {each.field: (each.before, each.after) for each in step.differences}


def causes(world):
    explanation = Explanation()
    for record in world.records["loop.a"]:
        explanation.add(record, bind(ASSISTANT))
    return explanation.causes


def test_a_record_shows_only_what_it_changed_from_and_to(world):
    assert last_change(world)["model"] == (None, "balanced (large)")
    world.change(ChangeMode("review"))
    assert last_change(world) == {"mode": ("work", "review"), "effort": ("medium", "low")}


def test_a_change_that_keeps_the_models_name_shows_the_field_that_differs(world):
    world.change(ChangeModel(numbered(1)))
    world.change(ChangeModel(replace(numbered(1), sampling=Sampling(temperature=0.5))))
    assert [*last_change(world)] == ["model.sampling.temperature"]


def test_a_change_that_an_override_hides_shows_as_the_loops_own(world):
    sweep(world, OverrideSet)
    models = "balanced (large)", "fast (small)"
    assert last_change(world) == {"model": models, "overrides": (None, "o")}
    world.change(ChangeModel(numbered(1)))
    assert last_change(world) == {"own model": ("balanced (large)", "acme/m1")}


def test_each_part_is_explained_by_the_record_that_last_changed_it(world):
    world.change(ChangeMode("review"))
    world.change(ChangeEffort("high"))
    versions = {part: cause.set_by.version for part, cause in causes(world).items()}
    assert versions == {"mode": 2, "model": 1, "effort": 3, "tools": 2, "instructions": 2}
    effort = causes(world)["effort"]
    assert (effort.value, effort.set_by.actor, effort.set_by.reason) == ("high", "ana", "because")
    assert (effort.override, effort.chosen_by) == (None, None)


def test_an_override_explains_its_part_and_then_gives_it_back_to_whoever_chose_it(world):
    sweep(world, OverrideSet)
    world.change(ChangeModel(numbered(1)))
    model, mode = causes(world)["model"], causes(world)["mode"]
    assert (model.override.name, model.set_by.version, mode.override) == ("o", 2, None)
    sweep(world, OverrideReverted)
    model = causes(world)["model"]
    assert (model.value.name, model.set_by.version, model.chosen_by.version) == ("m1", 4, 3)


def test_a_revisions_prompts_are_shown_as_a_diff_apart_from_its_other_changes():
    work, review, triage = ASSISTANT.modes
    modes = [work, replace(review, instructions="Be bold.", effort="high"), triage]
    before, after = bind(ASSISTANT), bind(replace(ASSISTANT, modes=modes))
    changed = {each.field: is_prompt(each) for each in definition_changes(before, after)}
    assert (changed["modes.review.instructions"], changed["modes.review.effort"]) == (True, False)
    assert prompt_diff(before, after, ("old", "new")).splitlines() == [
        "--- old modes.review.instructions",
        "+++ new modes.review.instructions",
        "@@ -1 +1 @@",
        "-Name the risks.",
        "+Be bold.",
    ]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *((None, ""), (7, "7"), (2.0, "2.0"), (0.1 + 0.2, "0.3"), (1e-12, "0.000000000001")),
        *((1e-13, "0.0"), (123456.7 + 0.1, "123456.8"), (1e16, "10000000000000000.0")),
    ],
)
def test_a_number_has_no_exponent_and_none_of_a_floats_noise(number, text):
    assert as_number(number) == text


def test_a_table_that_is_added_or_removed_is_told_by_its_fields():
    without, guarded = {"guard": None, "idle": None}, {"guard": {"hold": 2}, "idle": 5}
    for sides in (without, guarded), (guarded, without):
        assert {each.field for each in leaf_differences(*sides)} == {"guard.hold", "idle"}
