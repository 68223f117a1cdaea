"""What a client's report, or a turn's end, says about a model."""

from datetime import timedelta

import pytest

from loopsteer.domain import turn as rules
from loopsteer.domain.blame import Source
from loopsteer.domain.health import Seen
from loopsteer.domain.reports import of_turn_end, seen_in
from loopsteer.events.commands import TurnEnd, TurnStart
from loopsteer.events.health import Requests
from loopsteer.events.subjects import Subjects
from loopsteer.events.turn import Failure
from loopsteer.events.value import now
from loopsteer.projections.live.turn_book import fold_turn
from loopsteer.services.writing.command_context import CommandContext
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

HANDLE, ENDED_AT = World(ASSISTANT).start(), now().replace(microsecond=0)
NOW = (ENDED_AT + timedelta(seconds=10)).timestamp()


def folded(turn, event):
    context = CommandContext(actor="bot", reason=None, command_id="c", command_hash="h")
    return fold_turn(turn, 1, context.record(event, Subjects(), "x.a.0", 1, ENDED_AT, None))


OPEN = folded(None, rules.start(TurnStart(turn="t", host="pod"), HANDLE, "hash", ENDED_AT))


def ended(outcome="done", **fields):
    return folded(OPEN, OPEN.end(TurnEnd(turn="t", outcome=outcome, **fields), ENDED_AT))


def seen(turn=OPEN, slow=None, **fields):
    return seen_in(turn, HANDLE, Requests(loop="a", turn="t", **fields), NOW, slow)


def test_a_turn_that_tells_how_it_went_counts_as_one_request():
    assert of_turn_end(ended()) == Requests(loop="a", turn="t")
    assert of_turn_end(ended("failed", failure=Failure("quota"))).failure == Failure("quota")


@pytest.mark.parametrize(
    "turn",
    [OPEN, ended("failed"), ended("interrupted"), ended(reported=True), ended(no_request=True)],
    ids=["open", "failed for no named cause", "interrupted", "reported", "no request"],
)
def test_any_other_turn_counts_for_nothing(turn):
    assert of_turn_end(turn) is None


def test_a_report_is_placed_by_its_turn_and_timed_by_the_services_clock():
    alike = {"stage": "first token", "streamed": True, "seconds": 3, "slowest": 2, "waits": (1, 2)}
    times = {"at": NOW - 1, "sent": NOW - 4}
    whose = {"loop": "a", "client": "bot/", "source": Source("pod", "k"), "revision": 1}
    assert seen(count=2, key="k", ago=1, sent_ago=4, **alike) == Seen(
        **times, **whose, number=2, effort="medium", **alike
    )
    waiting = seen(count=0, waiting=12, silent=3)
    assert (waiting.number, waiting.waiting, waiting.silent, waiting.waits) == (0, 12, 3, ())


def test_a_report_with_no_sample_goes_by_the_mean_time():
    report = seen(count=4, seconds=8)
    assert (report.waits, report.sent) == ((2,), NOW - 2)


def test_a_request_cannot_be_newer_than_the_end_of_its_turn():
    late = seen(ended(), sent_ago=1)
    assert (late.at, late.sent, seen(ended(), ago=15).at) == (NOW - 10, NOW - 10, NOW - 15)


@pytest.mark.parametrize(("slow", "kind"), [(None, None), (5, None), (4.9, "timeout")])
def test_a_first_token_later_than_slow_counts_as_a_timeout(slow, kind):
    assert seen(slow=slow, count=2, seconds=10).kind == kind
    assert seen(slow=slow, seconds=10, failure=Failure("quota")).kind == "quota"
