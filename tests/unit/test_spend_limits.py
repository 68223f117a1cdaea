from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from loopsteer.cli.fleet_file import load
from loopsteer.domain.binding import define
from loopsteer.domain.cover import Cover
from loopsteer.domain.grants import more_for, state_of
from loopsteer.domain.offline import offline_handle
from loopsteer.domain.windows import window_of
from loopsteer.events.lease import LeaseEnded
from loopsteer.events.loop import Revision
from loopsteer.events.override import Select
from loopsteer.events.spend import Spend
from loopsteer.events.spend_limit import Grant, LeaseGranted, SpendLimit, Standing
from loopsteer.projections.live.grant_book import GrantBook
from loopsteer.projections.live.spend_count import SpendCount
from tests.harness.spending import shop
from tests.harness.waiting import refused

SHOP = define(shop()).definition
NOON = datetime(2026, 3, 29, 12, 30, tzinfo=UTC)  # a Sunday, on which Berlin's clocks go forward


def limit(name="team", dollars=1, **terms):
    everyone = Select(all=True)
    return SpendLimit(
        name=name, version=1, record_hash="", select=everyone, dollars=dollars, **terms
    )


def outcome(model, *limits, reached=None):
    """The model that a request goes to, or the limit that refuses it."""
    definition = define(shop(model=model, start_offline=True)).definition
    handle = offline_handle("a", Revision(name="shop", revision=1), definition, None, NOON)
    names = [it.name for it in limits] if reached is None else reached
    cover = Cover.of(limits, names, handle, SHOP)
    barring = cover.barring((handle := cover.over(handle)).model)
    return f"refused by {barring.name}" if barring else handle.model_alias


@pytest.mark.parametrize(
    ("model", "limits", "reached", "expected"),
    [
        ("dear", [limit()], [], "dear"),
        ("dear", [limit()], None, "refused by team"),
        ("dear", [limit(then_model="cheap")], None, "cheap"),
        ("cheap", [limit(then_model="cheap")], None, "cheap"),
        ("dear", [limit(then_model="missing")], None, "refused by team"),
        ("dear", [limit(then_model="unpriced")], None, "refused by team"),
        ("unpriced", [limit()], [], "refused by team"),
        ("free", [limit()], None, "free"),
        ("free", [limit(dollars=0)], [], "refused by team"),
        ("free", [limit(dollars=0, then_model="cheap")], [], "free"),
        ("dear", [limit(dollars=0, then_model="cheap")], [], "cheap"),
        ("dear", [limit(then_model="cheap"), limit("hard")], None, "refused by hard"),
        ("dear", [limit(then_model="cheap"), limit("hard")], ["team"], "cheap"),
        ("dear", [limit(then_model="free"), limit("hard")], None, "free"),
        ("dear", [limit(then_model="free"), limit("halt", dollars=0)], None, "refused by halt"),
        ("dear", [limit(then_model="cheap"), limit("b", then_model="cheaper")], None, "cheaper"),
        ("cheap", [limit(then_model="cheap"), limit("b", then_model="cheaper")], None, "cheaper"),
    ],
)
def test_the_strictest_limit_decides(model, limits, reached, expected):
    assert outcome(model, *limits, reached=reached) == expected


@pytest.mark.parametrize(
    ("per", "zone", "start", "end"),
    [
        ("hour", None, "2026-03-29T12:00", "2026-03-29T13:00"),
        ("hour", "Asia/Kathmandu", "2026-03-29T12:15", "2026-03-29T13:15"),
        ("day", "Europe/Berlin", "2026-03-28T23:00", "2026-03-29T22:00"),
        ("week", None, "2026-03-23T00:00", "2026-03-30T00:00"),
        ("month", "Europe/Berlin", "2026-02-28T23:00", "2026-03-31T22:00"),
    ],
)
def test_a_window_follows_its_zones_calendar(per, zone, start, end):
    expected = tuple(datetime.fromisoformat(f"{each}Z") for each in (start, end))
    assert window_of(limit(per=per, zone=zone), NOON) == expected


@given(
    st.sampled_from(["hour", "day", "week", "month"]),
    st.sampled_from([None, "Europe/Berlin", "America/Santiago", "America/Havana"]),
    st.datetimes(datetime(2026, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC)),
)
def test_windows_leave_no_gap(per, zone, moment):
    start, end = window_of(terms := limit(per=per, zone=zone), moment)
    assert start <= moment < end == window_of(terms, end).start


def test_spend_that_is_reported_late_stays_in_its_own_window():
    count = SpendCount.of(limit(per="hour"), NOON)
    for minutes, cost in (0, 1), (31, 2), (29, 4):
        count.add("a", Spend(at=NOON + timedelta(minutes=minutes), cost=cost))
    assert count.spent("") == 2


def test_a_count_for_each_loop_takes_in_what_was_spent_before_and_fits_a_snapshot():
    count = SpendCount.of(limit(each_loop=True), NOON)
    earlier = SpendCount(count.limit, count.window, is_whole=True)
    for number in range(10_000):
        earlier.add(f"l{number}", Spend(at=NOON, cost=number))
    for loop in "l7000", "new", "l7000":
        count.add(loop, Spend(at=NOON, cost=2000))
    count.complete(earlier, NOON)
    count = msgpack.decode(saved := msgpack.encode(count), type=SpendCount)
    count.add("l7", Spend(at=NOON, cost=0.5))
    assert [*map(count.spent, ("l7", "l7000", "new", "idle"))] == [7.5, 11_000, 2000, 0]
    assert (count.dearest, len(saved) < 20 * 10_000) == ("l7000", True)


def test_a_lapsed_grant_counts_until_its_window_ends():
    def record(event, minutes):
        return SimpleNamespace(actor="bot", subject="l", data=event, time=after(minutes))

    def after(minutes):
        return NOON + timedelta(minutes=minutes)

    book = GrantBook(is_held=lambda client: False)
    book.add(record(LeaseGranted(serial=1, grants=(Grant(limit="team", dollars=2),)), 29))
    book.add(record(LeaseEnded(), 31))  # it may have spent that in the window that has just begun
    book.forget(lambda limit: after(30), after(89))
    assert book.granted(("team", ""), since=after(30), now=after(89)).lapsed == 2
    assert book.granted(("team", ""), since=after(90), now=after(90)).lapsed == 0


def test_ten_dimes_reach_a_dollar():
    def after(dimes):
        return state_of(limit(), Standing(limit="team", dollars=1, spent=sum([0.1] * dimes)))

    assert [after(7), after(8), after(10)] == ["ok", "warning", "reached"]


@given(st.floats(0, 1.2), st.floats(0, 1), st.floats(0, 10), st.integers(1, 1000))
def test_a_grant_is_small_and_never_more_than_is_free(spent, held, want, clients):
    standing = Standing(limit="team", dollars=1, spent=spent, held=held, clients=clients)
    more = more_for(limit(), standing, 0, want)
    assert 0 <= more <= min(max(standing.free, 0), 0.05, max(want, 0.001))
    assert bool(more) == (standing.free > 0 and want > 0)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("dollars = 5", "say which loops"),
        ("all = true", "dollars"),
        ("all = true\ndollars = -1", "dollars"),
        ("all = true\ndollars = nan", "dollars"),
        ('all = true\ndollars = "$5"', "dollars"),
        ('all = true\ndollars = 5\nper = "daily"', "use one of day, hour, month and week"),
        ('all = true\ndollars = 5\nper = "day"\nzone = "Berlin"', "no time zone"),
        ('all = true\ndollars = 5\nper = "day"\nzone = "../etc"', "no time zone"),
        ('all = true\ndollars = 5\nzone = "UTC"', "give `per` too"),
        ("all = true\ndollars = 5\nwarn_at = 80", "warn_at"),
        ("all = true\ndollars = 5\neach = true", 'unknown field "each"'),
        ('selector = "team:support"\ndollars = 5', "no selector"),
        ('all = true\nselector = "team=a"\ndollars = 5', "not both"),
    ],
)
def test_a_slip_in_a_limit_is_named(tmp_path, table, said):
    (file := tmp_path / "fleet.toml").write_text(f"[spend_limits.team]\n{table}")
    with refused("bad_request") as raised:
        load(file)
    assert "spend_limits.team" in raised.value.message and said in raised.value.message
