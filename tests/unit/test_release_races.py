"""A new revision and a rollout's step are on different subjects, so both can win a race."""

from msgspec.structs import replace

from loopsteer.domain.binding import define
from loopsteer.domain.rollout import with_first_share
from loopsteer.events.commands import Define
from loopsteer.events.rollout import RolloutSet
from tests.harness.samples import ASSISTANT
from tests.harness.world import World


def staged(world, system):
    command = Define(definition=replace(ASSISTANT, system=system), selector="env=staging")
    return with_first_share(world.fleet, define(command.definition), command)


def test_a_canary_does_not_undo_a_rollout_that_was_stored_just_before_it():
    world = World(ASSISTANT)
    world.journal("assistant", staged(world, "second"))
    decided_early = staged(world, "third")
    world.journal("assistant", RolloutSet(revision=2, base=1))
    world.journal("assistant", decided_early)
    assert world.start("a", labels={"env": "prod"}).definition.revision == 2
    assert world.start("b", labels={"env": "staging"}).definition.revision == 3
