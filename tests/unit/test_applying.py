"""The rules of `apply`: what has drifted, which loops are behind, and which of them could move."""

import pytest
from msgspec.structs import replace

from loopsteer.domain.binding import define
from loopsteer.domain.drift import Applied, drifts, is_held
from loopsteer.domain.rehearsal import rehearse
from loopsteer.events.questions import Difference
from loopsteer.events.rollout import DefinitionReport, RevisionReport, RolloutReport
from loopsteer.events.value import now
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

WORK, REVIEW, TRIAGE = ASSISTANT.modes


def rehearsed(definition):
    world = World(ASSISTANT)
    world.start("a")
    world.start("b", mode="review")
    records = [record for each in world.records.values() for record in each]
    refused = rehearse(records, [("assistant", define(definition))], {"a": 2, "b": 2}, force=False)
    return {loop: error.kind for loop, error in refused.items()}


def test_every_loop_could_take_a_new_prompt():
    assert rehearsed(replace(ASSISTANT, system="Be kind.")) == {}


def test_a_loop_cannot_take_a_revision_without_its_mode():
    assert rehearsed(replace(ASSISTANT, modes=[WORK, TRIAGE])) == {"b": "invalid_mode"}


def report(revision, canary=False, taken_back=False):
    """A definition with two revisions, whose rollout is of this one."""
    who = {"updated_by": "ana", "reason": None, "began_at": now(), "updated_at": now()}
    counts = {"moving": False, "matched": 0, "moved": 0, "refused": 0}
    rollout = RolloutReport(revision=revision, base=1, percent=10, canary=canary, **who, **counts)
    latest = RevisionReport(
        revision=2, defined_at=now(), defined_by="ana", reason=None, loops=0, taken_back=taken_back
    )
    default = 1 if canary else revision
    return DefinitionReport(
        name="assistant", latest=2, default=default, loops=0, revisions=(latest,), rollout=rollout
    )


@pytest.mark.parametrize(
    ("known", "held", "drifted"),
    [
        (None, False, False),
        (report(2), False, False),
        (report(2, canary=True), True, False),
        (report(1, canary=True), True, True),
        (report(1, taken_back=True), True, True),
    ],
    ids=["unknown", "finished", "canary of the file", "canary of another", "rolled back"],
)
def test_an_unchanged_file_drifts_only_if_new_loops_get_something_else(known, held, drifted):
    unchanged = Applied("definition", "assistant", 2, False, [Difference("system", "a", "b")])
    assert (is_held(known), drifts(unchanged, known)) == (held, drifted)
    assert drifts(replace(unchanged, changed=True), known)
