"""Where a loop stands towards rollouts, when it rests, and which override outdated a turn."""

import pytest
from msgspec.structs import replace

from loopsteer.domain.marks import Mark, awake_marks, resting_marks, rollout_marks
from loopsteer.domain.sweep import outdated_by
from loopsteer.events.commands import ChangeMode
from loopsteer.events.override import OverrideReverted, OverrideSet, Parts, Select
from loopsteer.events.rollout import RolloutSet
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

BACKUP = {"select": Select(all=True), "set": Parts(model="backup")}


@pytest.fixture
def world():
    world = World(replace(ASSISTANT, idle=60))
    world.start(labels={"env": "prod"})
    return world


def roll_out(world, definition, **share):
    world.define(definition)
    world.journal("assistant", RolloutSet(revision=2, base=1, **share))
    return world.loops["a"]


def marks(world):
    return {mark for _, mark in rollout_marks(world.fleet, world.loops["a"])}


def outdated(world, pinned):
    return outdated_by("o", pinned, world.handles["a"], world.records["loop.a"][-1].data)


def test_only_a_running_loop_with_an_idle_time_and_no_turn_rests(world):
    loop, tireless = world.loops["a"], World(ASSISTANT)
    tireless.start()
    assert loop.rests_at(100, in_turn=False) == 160
    assert loop.rests_at(100, in_turn=True) is None
    assert tireless.loops["a"].rests_at(100, in_turn=False) is None
    loop.stop(world.fleet)
    assert loop.rests_at(100, in_turn=False) is None


def test_a_loop_in_a_share_is_moving_until_it_has_the_revision(world):
    loop = roll_out(world, replace(ASSISTANT, system="new"))
    assert marks(world) == {Mark.MATCHED, Mark.MOVING}
    assert resting_marks(world.fleet, loop) == {
        ("assistant@1", Mark.RESTING),
        ("assistant@2", Mark.WAKES_ON),
        ("@assistant", Mark.RESTING),
    }
    loop.follow_rollout(world.fleet)
    assert (marks(world), resting_marks(world.fleet, loop)) == ({Mark.MATCHED, Mark.APPLIED}, set())


def test_a_loop_outside_a_share_has_no_mark(world):
    roll_out(world, replace(ASSISTANT, system="new"), selector="env=dev")
    assert marks(world) == set()


def test_a_loop_whose_mode_is_gone_refuses_and_wakes_on_its_old_revision(world):
    world.change(ChangeMode("triage"))
    loop = roll_out(world, replace(ASSISTANT, modes=ASSISTANT.modes[:2]))
    assert (marks(world), resting_marks(world.fleet, loop)) == ({Mark.MATCHED, Mark.REFUSED}, set())


def test_a_stopping_loops_turn_holds_up_a_revert_but_no_active_override(world):
    world.journal("o", OverrideSet(**BACKUP))
    world.sweep()
    loop = world.loops["a"]
    pinned = (loop.setting.overrides,)
    loop.stop(world.fleet)
    assert awake_marks(world.fleet, loop, pinned, ()) == set()
    world.journal("o", OverrideReverted(**BACKUP))
    assert awake_marks(world.fleet, loop, pinned, ()) == {("o", Mark.IN_TURN)}


@pytest.mark.parametrize(("model", "expected"), [("backup", True), ("balanced", False)])
def test_an_override_outdates_a_turn_only_if_it_changes_the_setting(world, model, expected):
    pinned = world.handles["a"]
    world.journal("o", OverrideSet(select=Select(all=True), set=Parts(model=model)))
    world.sweep()
    assert outdated(world, pinned) is expected


@pytest.mark.parametrize("stops", [True, False])
def test_a_removal_outdates_a_turn_but_a_stop_is_not_the_overrides_doing(world, stops):
    world.journal("o", OverrideSet(**BACKUP))
    world.sweep()
    pinned = world.handles["a"]
    if stops:
        world.loops["a"].stop(world.fleet)
        world.commit("a")
    else:
        world.journal("o", OverrideReverted(**BACKUP))
        world.sweep()
    assert outdated(world, pinned) is not stops
