"""What a turn's records say: its setting, its times, its outcome and its cost."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.domain import bind
from loopsteer.domain import turn as rules
from loopsteer.domain.offline import offline_handle
from loopsteer.events.commands import Stale, TurnEnd, TurnStart
from loopsteer.events.model import Price
from loopsteer.events.subjects import Subjects
from loopsteer.events.turn import Failure
from loopsteer.events.value import now
from loopsteer.projections.live.turn_book import fold_turn
from loopsteer.services.writing.command_context import CommandContext
from tests.harness.samples import BALANCED, WITH_FALLBACKS
from tests.harness.waiting import refused
from tests.harness.world import World

HANDLE, EPOCH = World(WITH_FALLBACKS).start(), now()
PRICED = replace(BALANCED, price=Price(input=3, output=15, cached_input=0.5))


def at(seconds):
    return EPOCH + timedelta(seconds=seconds)


def folded(turn, event):
    context = CommandContext(actor="bot", reason=None, command_id="c", command_hash="h")
    return fold_turn(turn, 1, context.record(event, Subjects(), "x.a.0", 1, EPOCH, None))


def started(handle=HANDLE, **options):
    return folded(None, rules.start(TurnStart(turn="t", **options), handle, "hash", EPOCH))


def end(turn, outcome="done", **fields):
    return turn.end(TurnEnd(turn="t", outcome=outcome, **fields), at(9), PRICED)


def test_a_stale_turn_keeps_its_own_times_and_any_other_takes_the_services():
    fresh, stale = started(), started(stale=Stale(version=1, started_at=at(-60)))
    assert (end(fresh).started_at, end(fresh).ended_at, end(fresh).stale) == (EPOCH, at(9), False)
    late = end(stale, ended_at=at(-50))
    assert (late.started_at, late.ended_at, late.stale) == (at(-60), at(-50), True)
    assert started(lease=20).renewed(at(5)).expires_at == at(25)


def test_an_end_holds_what_was_sent_and_what_it_cost():
    usage = {"input_tokens": 1_000_000, "output_tokens": 100_000}
    turn = started()
    report = folded(turn, end(turn, sent_effort="low", usage=usage)).report(at(30))
    assert (report.model, report.sent_effort, report.cost) == ("large", "low", 4.5)
    assert (report.outcome, report.ended_at, report.actor) == ("done", at(9), "bot")
    assert (end(turn).cost, end(turn, no_request=True).model) == (None, None)


def test_a_turn_is_open_until_it_lapses_and_its_late_end_is_stale():
    turn = started()
    lapsed = folded(turn, turn.lapse())
    assert [each.report(at(30)).outcome for each in (turn, lapsed)] == [None, "abandoned"]
    assert folded(lapsed, end(lapsed)).report(at(30)).stale


def test_a_turn_is_stale_if_a_renewal_that_was_on_its_way_lands_after_its_lapse():
    turn = started()
    revived = folded(folded(turn, turn.lapse()), turn.renewed(at(29)))
    assert (revived.is_open, revived.report(at(59)).stale) == (True, True)


@pytest.mark.parametrize(
    "sign", [{"served_model": "m"}, {"usage": {"requests": 1}}, {"failure": Failure("server")}]
)
def test_a_turn_that_shows_a_sign_of_having_run_cannot_be_withdrawn(sign):
    turn = started()
    assert end(turn, "withdrawn").outcome == "withdrawn"
    assert end(turn, "withdrawn", **sign).outcome == "failed"
    assert end(folded(turn, turn.renewed(at(5))), "withdrawn").outcome == "failed"


def test_the_id_of_a_turn_that_is_over_starts_no_other():
    again, turn = TurnStart(turn="t"), started()
    turn.require_same_start(again, resent=False)
    (ended := folded(turn, end(turn))).require_same_start(again, resent=True)
    withdrawn = folded(turn, rules.withdraw(turn.latest, at(1)))
    forestalled = folded(None, rules.forestall("t", 1, "hash", at(1)))
    assert (withdrawn.latest.ended_at, forestalled.latest.turn) == (at(1), "t")
    for over, resent in (ended, False), (withdrawn, True), (forestalled, True):
        with refused("turn_ended"):
            over.require_same_start(again, resent)


def test_a_turn_runs_only_on_a_fallback_that_its_handle_lists():
    assert started(fallback="fast").latest.fallback == "fast"
    with refused("invalid_model", field="fallback"):
        started(replace(HANDLE, fallbacks=()), fallback="fast")


def test_a_loop_begins_offline_only_if_its_definition_allows_and_its_turn_holds_the_setting():
    with refused("bad_request", field="stale.definition"):
        offline_handle("a", HANDLE.definition, bind(WITH_FALLBACKS), None, EPOCH)
    allowing = bind(replace(WITH_FALLBACKS, start_offline=True))
    offline = offline_handle("a", HANDLE.definition, allowing, None, HANDLE.updated_at)
    assert offline == replace(HANDLE, version=0, updated_by="")
    setting = started(offline, fallback="fast").latest.setting
    assert (setting.definition, setting.model_alias) == (HANDLE.definition, "fast")
    assert offline_handle("a", HANDLE.definition, allowing, "review", EPOCH).effort == "low"
