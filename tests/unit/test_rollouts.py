"""The rules of rollouts: who gets a revision, where loops go back to, and what stays back."""

from collections import Counter

import pytest
from msgspec.structs import replace

from loopsteer.domain import Mode
from loopsteer.domain.binding import define
from loopsteer.domain.revisions import Revised
from loopsteer.domain.rollout import Rollout
from loopsteer.events.commands import Define, Label, SetRollout
from loopsteer.events.model import Price, Sampling
from loopsteer.events.override import OverrideSet, Parts, Select
from tests.harness.samples import ASSISTANT, BALANCED
from tests.harness.waiting import refused
from tests.harness.world import World, replayed

NAME = "assistant"
WORK, REVIEW, TRIAGE = ASSISTANT.modes


class Rollouts(World):
    """Forty loops on revision 1. Each decision is swept at once, but for the loops that rest."""

    def __init__(self):
        super().__init__(ASSISTANT)
        self.resting = set()
        for number in range(40):
            self.start(f"l{number}", labels={"env": "dev" if number < 10 else "prod"})

    def apply(self, definition, **options):
        revised = replayed(Revised, self.records[f"definition.{NAME}"])
        revised.define(self.fleet, define(definition), Define(definition=definition, **options))
        return self._carry_out(revised)

    def rollout(self, revision=None, **options):
        command = SetRollout(revision=revision, **options)
        if rollout := replayed(Rollout, self.records[f"rollout.{NAME}"]):
            rollout.step(self.fleet, command)
        return self._carry_out(rollout or Rollout.begin(self.fleet, NAME, command))

    def _carry_out(self, aggregate):
        if event := aggregate and aggregate.decided():
            self.journal(NAME, event)
        self.follow()
        return event

    def follow(self):
        for name in self.loops.keys() - self.resting:
            self.loops[name].follow_rollout(self.fleet)
            self.commit(name)
            assert self.loops[name].next_revision(self.fleet) is None, "one step must settle it"

    def on(self, revision):
        return {name for name, it in self.handles.items() if it.definition.revision == revision}

    @property
    def counts(self):
        return Counter(handle.definition.revision for handle in self.handles.values())


def saying(text, **changes):
    return replace(ASSISTANT, system=text, **changes)


def with_model(definition, alias="balanced", **changes):
    model = replace(definition.models[alias], **changes)
    return replace(definition, models={**definition.models, alias: model})


def repriced(definition):
    return with_model(definition, price=Price(input=3, output=15))


@pytest.fixture
def world():
    return Rollouts()


def test_a_wider_share_only_adds_loops_and_a_narrower_one_gives_them_back(world):
    world.apply(saying("2"), percent=25)
    quarter = world.on(2)
    world.rollout(percent=75)
    assert set() < quarter < world.on(2) < {*world.loops}
    world.rollout(percent=25)
    assert world.on(2) == quarter
    assert world.rollout(percent=25) is None


def test_a_plain_revision_is_for_new_loops_and_is_refused_during_a_canary(world):
    world.apply(saying("2"))
    assert (world.start("new").definition.revision, world.counts) == (2, {1: 40, 2: 1})
    world.apply(saying("3"), selector="env=dev")
    assert world.counts == {1: 30, 2: 1, 3: 10}
    with refused("rollout_running"):
        world.apply(saying("4"))


def test_a_loop_that_was_given_its_revision_moves_only_with_redefine(world):
    world.start("own", revision=1)
    world.apply(saying("2"), percent=100)
    assert world.on(1) == {"own"}
    world.rollout(redefine=True)
    assert world.counts == {2: 41}


@pytest.mark.parametrize("shares", [[50], [50, 100], [100]])
def test_a_share_of_nothing_gives_each_loop_what_it_ran(world, shares):
    world.apply(saying("2"))
    world.start("on-2")
    world.apply(saying("3"), percent=shares[0])
    for percent in shares[1:]:
        world.rollout(percent=percent)
    for name in world.on(3):
        world.loops[name].label(world.fleet, Label(labels={"seen": "yes"}))
        world.commit(name)
    world.start("meanwhile")
    world.rollout(percent=0)
    assert (world.on(2), len(world.on(1))) == ({"on-2", "meanwhile"}, 40)


def test_a_loop_does_not_go_back_to_a_canary_that_was_replaced(world):
    world.apply(saying("2"))
    world.apply(saying("3"), selector="env=dev")
    world.apply(saying("4"), selector="env=dev")
    world.rollout(percent=0)
    assert world.counts == {1: 40}


@pytest.mark.parametrize("wakes_in_the_canary", [True, False])
@pytest.mark.parametrize("percent", [99.9, 100])
def test_a_loop_that_slept_through_a_rollback_keeps_nothing_of_it(
    world, percent, wakes_in_the_canary
):
    world.apply(saying("bad"), percent=100)
    world.resting = {*world.loops}
    world.rollout(1)
    world.apply(saying("3"), percent=percent)
    world.resting = set()
    if wakes_in_the_canary:
        world.follow()
    world.rollout(percent=0)
    assert world.counts == {1: 40}


BAD = {
    "system text": saying("Be rude."),
    "instructions": replace(ASSISTANT, modes=[WORK, replace(REVIEW, instructions="Hide."), TRIAGE]),
    "model": with_model(ASSISTANT, name="worse"),
    "model of an alias": with_model(ASSISTANT, "backup", name="worse"),
    "model sampling": with_model(ASSISTANT, sampling=Sampling(temperature=2, stop=["x"])),
    "effort": replace(ASSISTANT, effort="max", modes=[WORK, REVIEW]),
    "tools": replace(ASSISTANT, tools=["lookup", "refund", "delete"]),
    "tools removed": replace(ASSISTANT, tools=["refund"]),
}


@pytest.mark.parametrize("back", [{"revision": 1}, {"percent": 0}])
@pytest.mark.parametrize("part", BAD)
def test_what_was_taken_back_is_refused_in_a_later_change(world, part, back):
    world.apply(BAD[part], percent=50)
    world.rollout(**back)
    for share in ({}, {"percent": 10}, {"redefine": True, "force": True}):
        with refused("rolled_back") as refusal:
            world.apply(repriced(BAD[part]), **share)
        assert f"the {part.split()[0]}" in str(refusal.value)
    assert world.apply(BAD[part], redefine=True) is None
    assert world.counts == {1: 40}
    world.apply(repriced(ASSISTANT), redefine=True)
    assert world.counts == {3: 40}
    with refused("rolled_back"):  # as from an old branch
        world.apply(BAD[part])


@pytest.mark.parametrize(
    "disguised",
    [
        saying("Be  rude.\n"),
        replace(ASSISTANT, tools=["delete", "search"]),
        replace(
            ASSISTANT, models={"best": replace(BALANCED, name="worse")}, model="best", modes=[WORK]
        ),
    ],
)
def test_one_part_is_enough_however_it_is_written(world, disguised):
    world.apply(with_model(saying("Be rude.", tools=["lookup", "delete"]), name="worse"))
    world.rollout(1)
    with refused("rolled_back"):
        world.apply(disguised)


def test_a_first_mode_that_was_taken_back_is_refused_in_a_later_change(world):
    world.apply(bad := replace(ASSISTANT, initial_mode="review"), percent=50)
    world.rollout(1)
    with refused("rolled_back"):
        world.apply(repriced(bad))
    assert world.apply(repriced(ASSISTANT), percent=50)


def test_a_mended_revision_may_keep_what_does_not_steer_and_a_new_mode_what_it_inherits(world):
    def drafting(instructions):
        modes = [*ASSISTANT.modes, Mode(name="draft", instructions=instructions)]
        return repriced(replace(ASSISTANT, modes=modes))

    world.apply(drafting("Guess."), percent=50)
    world.rollout(1)
    assert world.apply(drafting("Ask."), percent=50)


def test_a_revision_that_was_taken_back_is_rolled_out_only_again(world):
    world.apply(repriced(ASSISTANT), percent=50)
    world.rollout(1)
    for share in ({}, {"percent": 0}, {"selector": "env=dev"}):
        with refused("rolled_back"):
            world.rollout(2, **share)
    world.rollout(2, percent=50, again=True)
    world.rollout(percent=100)
    assert world.counts == {2: 40}


@pytest.mark.parametrize("change", [repriced, lambda same: same])
def test_what_is_shipped_again_is_free_until_it_is_taken_back_again(world, change):
    world.apply(bad := saying("Be rude."), percent=50)
    world.rollout(1)
    world.apply(change(bad), percent=50, again=True)
    assert world.on(3)
    assert world.apply(replace(bad, idle=60), percent=50)
    world.rollout(1)
    with refused("rolled_back"):
        world.apply(replace(bad, idle=90))


def test_a_canary_at_nothing_can_be_raised(world):
    world.apply(saying("2"), percent=50)
    share = world.on(2)
    world.rollout(percent=0)
    world.rollout(percent=50)
    assert (world.on(2), world.fleet.taken_back(NAME)) == (share, {})


def test_going_further_back_is_never_held_up(world):
    world.apply(replace(ASSISTANT, effort="low"), percent=100)
    world.apply(saying("Be rude."), percent=100)  # at the effort of revision 1
    world.rollout(2)
    world.rollout(1)
    assert world.counts == {1: 40}


def test_a_share_picks_a_loop_by_its_name_and_labels_whenever_it_starts_or_is_redefined(world):
    world.apply(saying("2"), percent=50, selector="env=prod")
    later = World()
    later.fleet = world.fleet
    for name, handle in world.handles.items():
        assert later.start(name, labels=handle.labels).definition == handle.definition
        assert world.redefine(name) is None


def test_a_loop_keeps_its_given_revision_through_new_labels_and_an_earlier_redefine(world):
    world.apply(saying("2"), redefine=True)
    world.start("own", revision=1)
    world.loops["own"].label(world.fleet, Label(labels={"team": "x"}))
    world.commit("own")
    world.apply(saying("3"), percent=100)
    assert world.on(1) == {"own"}


def test_a_rollout_passes_over_a_loop_that_would_lose_an_override_unless_it_is_forced(world):
    world.journal("o", OverrideSet(select=Select(labels={"env": "dev"}), set=Parts(mode="review")))
    world.sweep()
    world.resting = {f"l{number}" for number in range(10)}
    world.apply(replace(ASSISTANT, modes=[WORK, TRIAGE]), percent=100)
    loop = world.loops["l0"]
    loop.follow_rollout(world.fleet)
    assert (world.commit("l0"), loop.rollout_refusal(world.fleet).kind) == (None, "override_lost")
    assert (loop.is_behind(world.fleet), world.counts) == (False, {1: 10, 2: 30})
    world.rollout(force=True)
    world.fleet.fold(replace(world.records[f"rollout.{NAME}"][-1], force=True))
    assert loop.is_behind(world.fleet)
    world.resting = set()
    world.follow()
    assert world.counts == {2: 40}


def test_a_share_of_a_plain_revision_leaves_the_others_on_what_all_had_before_it(world):
    world.apply(saying("2"), percent=100)
    world.rollout(1)
    world.apply(saying("3"))
    world.rollout(3, percent=50)
    assert {*world.counts} == {1, 3}


def test_a_revision_that_has_a_part_which_was_taken_back_is_not_rolled_out(world):
    world.apply(saying("bad"), percent=100)
    world.apply(saying("bad", effort="low"), percent=0)
    world.apply(saying("fine"), percent=0)
    world.rollout(1)
    with refused("rolled_back"):
        world.rollout(3)


def test_a_canary_is_as_old_as_its_first_step(world):
    def began_at():
        return world.fleet.rollout(NAME).began_at

    world.apply(saying("2"), percent=10)
    first = began_at()
    world.rollout(percent=50)
    assert began_at() == first
    world.apply(saying("3"), percent=10)
    assert began_at() > first
