"""A turn's spend is counted once, whichever of its reports are lost, repeated or overtaken."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from loopsteer.client.turns.meter import Meter
from loopsteer.domain.spend import increases, totals_of
from loopsteer.events import limits
from loopsteer.events.lease import LeaseSpent
from loopsteer.events.model import Price
from loopsteer.events.spend import RequestUsage, Spend, TurnSpent
from loopsteer.events.subjects import Subjects
from loopsteer.events.turn import TurnEnded
from loopsteer.events.value import recast
from loopsteer.projections.live.turn_book import TurnBook
from loopsteer.services.writing.command_context import CommandContext
from tests.unit.test_turn_records import EPOCH, PRICED, at, end, started

MILLION = {"input_tokens": 1_000_000}  # for $3


def record(event):
    context = CommandContext(actor="bot", reason=None, command_id="c", command_hash="h")
    return context.record(event, Subjects(), "x.a.0", 1, EPOCH, None)


def minute(moment):
    return moment.timestamp() // 60


STEPS = st.tuples(
    st.integers(0, 90), st.integers(1, 9), st.sampled_from(["kept", "stored", "late", "answered"])
)


@given(st.lists(STEPS, min_size=1, max_size=40))
def test_each_request_is_counted_once_in_the_minute_in_which_it_was_made(steps):
    book, meter, late, bill, counted, second = TurnBook(), Meter(), [], Counter(), Counter(), 0
    book.on_spend.append(lambda turn, more: counted.update({minute(more.at): more.cost}))
    book.add(1, started().last)
    for pause, dollars, report in steps:
        second += pause
        meter.add(Spend(at=at(second), requests=1, cost=dollars))
        bill[minute(at(second))] += dollars
        spent = record(LeaseSpent(turns=(TurnSpent(loop="a", turn="t", spend=meter.unsent),)))
        if report in ("stored", "answered"):
            for each in spent, *late:
                book.add_lease(each)
        late += [spent] * (report == "late")
        if report == "answered":
            meter.acknowledged(meter.total)
    totals = meter.last_totals()
    ended = recast(end(book.find("a", "t")), TurnEnded, spend=totals)
    for position in 2, 3:
        book.add(position, record(ended))
    for each in late:
        book.add_lease(each)
    assert counted == bill


def test_a_long_outage_leaves_few_totals_and_all_the_money():
    meter = Meter()
    for step in range(3000):
        meter.add(Spend(at=EPOCH + timedelta(minutes=step), requests=1, cost=1))
    assert len(meter.unsent) <= limits.TOTALS
    days = Counter()
    for more in increases(None, meter.unsent):
        days[more.at.date()] += more.cost
    assert days == Counter((EPOCH + timedelta(minutes=step)).date() for step in range(3000))


def test_a_request_with_a_known_number_is_passed_over_and_a_skipped_one_is_unpriced():
    first, second, fourth = (RequestUsage(number=n, usage=MILLION) for n in (1, 2, 4))
    turn = started()
    turn = turn._replace(spent=turn.new_totals((), [first], PRICED, at(1))[-1])
    ended = end(turn, requests=(fourth, first, second, second))
    assert (ended.cost, ended.spend[-1].unpriced) == (9, 1)
    assert ended.usage == {"input_tokens": 3_000_000, "requests": 4}


@pytest.mark.parametrize(("whole", "cost", "estimated"), [(0, 3, 0), (1e6, 3, 0), (3e6, 9, 1)])
def test_a_whole_turns_usage_adds_only_what_its_reports_left_out(whole, cost, estimated):
    turn = started()._replace(spent=Spend(at=at(1), requests=1, cost=3, **MILLION))
    ended = end(turn, usage={"input_tokens": whole} if whole else None)
    assert (ended.cost, ended.spend[-1].estimated) == (cost, estimated)


def test_a_request_counts_within_its_turn_whatever_the_agents_clock_says():
    totals = tuple(Spend(at=at(off), requests=n) for n, off in enumerate((-3600, 5, 3600), 1))
    assert [total.at for total in end(started(), spend=totals).spend] == [EPOCH, at(5), at(9)]


def test_an_unpriced_request_after_a_priced_one_is_not_lost_to_rounding():
    model = replace(PRICED, price=Price(input=1 / 7, output=1))
    requests = [RequestUsage(number=1, usage={"input_tokens": 1}), RequestUsage(number=2)]
    assert [t.unpriced for t in started().new_totals((), requests, model, at(1))] == [0, 1]


def test_a_total_that_shrinks_or_could_overflow_is_passed_over():
    counts = 10, 9, 2**62, 11
    totals = [Spend(at=at(1), requests=n, input_tokens=c) for n, c in enumerate(counts, 1)]
    assert [total.input_tokens for total in end(started(), spend=totals).spend] == [10, 11]


def test_an_end_from_an_earlier_release_keeps_its_cost():
    def old(**fields):
        return totals_of(recast(end(started()), TurnEnded, **fields))

    [priced], [unknown] = old(usage=MILLION, cost=0.5), old(usage={"inputTokens": 5})
    assert (priced.cost, priced.at, unknown.known_cost, old()) == (0.5, EPOCH, None, ())
