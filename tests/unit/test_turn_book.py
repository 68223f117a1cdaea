"""Turns and leases, with no server."""

from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest

from loopsteer.domain import turn as rules
from loopsteer.domain.lease import renew
from loopsteer.events.commands import Stale, TurnEnd, TurnRenew, TurnStart
from loopsteer.events.lease import LeaseEnded
from loopsteer.events.loop import Interrupted
from loopsteer.events.subjects import Subjects
from loopsteer.events.value import now
from loopsteer.projections.live import turn_index
from loopsteer.projections.live.interrupts import Interrupts
from loopsteer.projections.live.turn_book import TurnBook
from loopsteer.services.writing.command_context import CommandContext
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

HANDLE, EPOCH = World(ASSISTANT).start(), now()


def at(seconds):
    return EPOCH + timedelta(seconds=seconds)


class Book(TurnBook):
    positions = count(1)

    def take(self, name, event, second, actor="bot"):
        context = CommandContext(actor=actor, reason=None, command_id="c", command_hash="h")
        record = context.record(event, Subjects(), f"x.{name}.0", 1, at(second), None)
        self.add_lease(record) if name == "L" else self.add(next(self.positions), record)
        return event

    def start(self, turn, second, lease_id="L", **options):
        command = TurnStart(turn=turn, lease_id=lease_id, **options)
        return self.take("a", rules.start(command, HANDLE, "hash", at(second)), second)

    def renew(self, second, actor="bot", **options):
        self.take("L", renew(TurnRenew(lease_id="L", **options), at(second)), second, actor)

    def end(self, turn, second):
        ended = self.find("a", turn).end(TurnEnd(turn=turn, outcome="done"), at(second))
        return self.take("a", ended, second)

    @property
    def lease(self):
        return self.clients["bot", "L"]


@pytest.fixture
def book():
    return Book()


def test_one_renewal_holds_all_turns_and_only_its_own_actors(book):
    book.start("t", 0), book.start("u", 0), book.renew(10), book.renew(25, actor="mallory")
    assert {book.expiry(turn) for turn in book.open("a")} == {at(40)}


def test_the_services_downtime_does_not_count_against_a_lease(book):
    book.start("t", 0)
    assert [book.lease.is_over(at(s), at(-60)) for s in (29, 30)] == [False, True]
    assert [book.lease.is_over(at(s), at(100)) for s in (129, 130)] == [False, True]


def test_a_client_is_awaited_until_it_checks_in_and_for_a_lease_at_most(book):
    book.renew(0, complete_at=at(0))
    assert [book.awaited(at(s), at(100)) for s in (100, 129, 130)] == [1, 1, 0]
    book.renew(101, complete_at=at(99))  # written in the outage, and delivered late
    assert book.awaited(at(101), at(100)) == 1
    book.renew(102, complete_at=at(101))
    assert book.awaited(at(102), at(100)) == 0


def test_a_client_that_turns_up_with_a_stale_turn_is_awaited(book):
    book.start("t", 101, stale=Stale(version=1, started_at=at(50)))
    assert book.awaited(at(101), at(100)) == 1


def test_a_lapse_that_a_renewal_overtook_is_void(book):
    book.start("t", 0), book.renew(31), book.take("L", LeaseEnded(lapsed_at=at(30)), 31)
    assert len(book) == 1


def test_a_lapsed_turn_is_named_for_an_hour_and_is_stale_if_it_comes_back(book):
    book.start("t", 0), book.start("u", 0), book.take("L", LeaseEnded(lapsed_at=at(30)), 30)
    book.renew(40)
    assert (len(book), book.lease.lapsed) == (0, {("a", "t"), ("a", "u")})
    book.take("a", book.find("a", "t").renewed(at(41)), 41)
    book.forget(at(3700))
    assert [turn.latest.turn for turn in book.unended("a")] == ["t"]
    assert book.end("t", 3700).stale


@pytest.mark.parametrize("lease_id", ["L", None])
def test_a_record_that_lands_after_the_end_opens_nothing(book, lease_id):
    started = book.start("t", 0, lease_id)
    renewed = book.find("a", "t").renewed(at(1))
    book.end("t", 2), book.take("a", started, 3), book.take("a", renewed, 3)
    assert (len(book), book.unended("a")) == (0, [])


def test_the_index_has_a_bound_and_says_from_where_it_is_complete(monkeypatch):
    monkeypatch.setattr(turn_index, "GENERATION", 10)
    index = turn_index.TurnIndex()
    for position in range(1, 36):
        index.add("a", str(position), position, False, position)
        known = [n for n in range(1, 36) if index.positions("a", str(n)) == [n]]
        assert known == [*range(index.complete_after + 1, position + 1)]
    assert len(known) == 15


def interrupted_at(second, *turns):
    interrupts = Interrupts()
    event = Interrupted(mode="", model=None, effort="", turns=turns, status="running")
    interrupts.add(SimpleNamespace(subject="a", time=at(second), data=event))
    return interrupts


def test_an_interrupted_turn_is_overdue_after_its_own_lease_until_it_ends():
    book, interrupts = Book(), interrupted_at(10, "short", "long", "ended")
    for turn, lease in ("short", 5), ("long", 60), ("ended", 5):
        book.start(turn, 0, lease=lease)
    book.end("ended", 12)

    def overdue(second):
        return sorted(turn for _, turn in interrupts.overdue(book, at(second), EPOCH))

    assert [*map(overdue, (14.9, 15.1, 69, 71))] == [[], ["short"], ["short"], ["long", "short"]]
    book.end("short", 72)
    assert (overdue(80), [*interrupts.times]) == (["long"], [("a", "long")])


def test_an_outage_does_not_count_against_an_interrupted_turn():
    book, interrupts = Book(), interrupted_at(10, "t")
    book.start("t", 0, lease=30)
    found = [interrupts.overdue(book, at(second), up_since=at(100)) for second in (101, 129, 131)]
    assert found == [[], [], [("a", "t")]]


def test_an_interrupted_turn_gains_little_from_a_replica_that_is_new():
    book, interrupts = Book(), interrupted_at(10, "t")
    book.start("t", 0, lease=30)
    assert interrupts.overdue(book, at(38), up_since=at(38)) == []
    assert not interrupts.is_check_due(at(41))
    assert interrupts.overdue(book, at(42), up_since=EPOCH) == [("a", "t")]


def test_an_interrupted_turn_that_is_revived_gets_no_second_lease():
    book, interrupts = Book(), interrupted_at(10, "t")
    book.start("t", 0, lease=30)
    book.take("a", book.find("a", "t").lapse(), 40)
    assert interrupts.overdue(book, at(41), EPOCH) == []
    book.take("a", book.find("a", "t").renewed(at(42)), 42)
    assert interrupts.overdue(book, at(45), EPOCH) == [("a", "t")]
