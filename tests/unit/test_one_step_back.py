"""Ending a canary, a guard's first step, and the parts that stay back."""

import pytest
from msgspec.structs import replace

from loopsteer.domain.marks import Mark, resting_marks, rollout_marks
from loopsteer.events.definition import Failover, ToolLimits
from loopsteer.events.guard import Guard
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS
from tests.harness.waiting import refused
from tests.unit.test_rollouts import NAME, Rollouts, repriced, saying

STEPS = Guard(steps=(10, 50))


@pytest.fixture
def world():
    return Rollouts()


@pytest.mark.parametrize("share", [{"percent": 50}, {"selector": "env=dev"}, {"percent": 0}])
def test_back_ends_any_canary_and_it_stays_back(world, share):
    world.apply(bad := saying("bad"), **share)
    assert world.rollout(back=True).taken_back == 2
    assert (world.start("new").definition.revision, world.counts) == (1, {1: 41})
    assert world.rollout(back=True) is None
    for again in ({"percent": 50}, {"percent": 100}, {"revision": 2}, {"redefine": True}):
        with refused("rolled_back"):
            world.rollout(**again)
    with refused("rolled_back"):
        world.apply(repriced(bad), percent=10)
    world.rollout(again=True)
    assert world.counts == {2: 41}


def test_back_moves_only_the_canarys_loops_and_each_to_where_it_came_from(world):
    world.apply(saying("for new loops"))
    world.apply(saying("bad"), percent=50)
    born = [f"n{n}" for n in range(10) if world.start(f"n{n}").definition.revision == 3]
    world.rollout(back=True)
    assert born and world.counts == {1: 40, 2: 10}
    world.rollout(2)
    assert world.counts == {2: 50}


def test_a_loop_that_slept_through_the_end_of_a_canary_leaves_it_in_the_next(world):
    world.apply(saying("bad"), percent=50)
    world.resting = world.on(2)
    world.rollout(back=True)
    world.apply(saying("plain"))  # no canary runs, so it needs no share
    world.apply(saying("4"), percent=10)
    world.resting = set()
    world.follow()
    assert {*world.counts} == {1, 4}


def test_back_is_refused_with_no_canary_and_with_a_share(world):
    with refused("bad_request", field="back"):
        world.rollout(back=True)
    world.apply(saying("2"), percent=100)
    with refused("bad_request", field="back"):
        world.rollout(back=True)
    world.rollout(percent=50)
    for more in ({"percent": 0}, {"revision": 1}, {"redefine": True}, {"again": True}):
        with refused("bad_request", field="back"):
            world.rollout(back=True, **more)
    world.rollout(back=True)
    assert world.counts == {1: 40}


@pytest.mark.parametrize("marks", [rollout_marks, resting_marks])
def test_a_loop_that_was_given_the_bad_revision_stays_and_is_marked(world, marks):
    world.apply(saying("bad"), percent=50)
    world.start("own", revision=2)
    world.start("old", revision=1)
    world.rollout(back=True)
    pinned = f"@{NAME}", Mark.PINNED
    marked = {name for name, loop in world.loops.items() if pinned in marks(world.fleet, loop)}
    assert marked == world.on(2) == {"own"}


@pytest.mark.parametrize("how", [{}, {"redefine": True}])
def test_a_revision_with_steps_starts_at_the_first_even_during_a_canary(world, how):
    world.start("own", revision=1)
    for text in ("2", "3"):
        assert world.apply(saying(text, guard=Guard(steps=(99.9,))), **how).rollout.percent == 99.9
    assert world.on(1) == {"own"}


def test_a_share_that_a_person_names_comes_before_the_steps(world):
    assert world.apply(saying("2", guard=STEPS), percent=30).rollout.percent == 30
    world.apply(saying("3", guard=STEPS), percent=100)
    assert world.counts == {3: 40}


@pytest.mark.parametrize(
    ("part", "good", "bad"),
    [
        ("fallbacks", ASSISTANT, WITH_FALLBACKS),
        ("fallbacks", WITH_FALLBACKS, ASSISTANT),
        ("failover", ASSISTANT, replace(ASSISTANT, failover=Failover(timeout=1))),
        ("tool limits", ASSISTANT, replace(ASSISTANT, tool_limits=ToolLimits(iterations=1))),
    ],
)
def test_whatever_can_make_turns_fail_stays_back(world, part, good, bad):
    world.apply(good, redefine=True)
    world.apply(bad, percent=50)
    world.rollout(back=True)
    with refused("rolled_back") as refusal:
        world.apply(repriced(bad))
    assert part in str(refusal.value)
    assert world.apply(repriced(good))


@pytest.mark.parametrize(
    ("field", "guard"),
    [
        ("steps", Guard(steps=(50, 10))),
        ("steps", Guard(steps=(0, 10))),
        ("steps", Guard(steps=(10, 101))),
        ("steps", Guard(steps=(100,))),
        ("hold", Guard(hold=-1)),
        ("min_loops", Guard(min_loops=0)),
        ("watch", Guard(watch={"helpful": 0.1})),
        ("watch", Guard(watch={"score:": 0.1})),
        ("watch", Guard(watch={"failures": 10})),
        ("watch", Guard(watch={"score:helpful": -0.05})),
    ],
)
def test_a_guard_that_makes_no_sense_is_refused(world, field, guard):
    with refused("invalid_guard", field=f"guard.{field}"):
        world.apply(replace(ASSISTANT, guard=guard))
