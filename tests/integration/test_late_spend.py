"""A limit's count stays true when word of spend comes late, or from a wrong clock."""

import asyncio
from datetime import timedelta

import pytest

from loopsteer.events.value import now
from loopsteer.projections.live import turn_book
from loopsteer.services.state.spend_view import SpendView
from tests.harness.spending import CENT, USAGE, report_of, shop, spend
from tests.harness.waiting import collect, until


@pytest.fixture
async def loop(steer):
    await steer.define(shop())
    await steer.spend_limit("team", dollars=1, per="month", all=True)
    return await steer.start("a", definition="shop")


def requests(count):
    return [{"number": number + 1, "usage": USAGE} for number in range(count)]


async def report(site, count):
    turns = [{"loop": "a", "turn": "t", "requests": requests(count)}]
    assert (await site.ask("cmd.report.a.js", {"turns": turns}))["changed"]


@pytest.mark.parametrize("ends", [True, False])
async def test_a_turn_that_was_silent_for_hours_is_counted_once(
    site, steer, loop, monkeypatch, ends
):
    async def is_forgotten():
        return not (await site.ask("query.turns.a", {"open": True})).get("lapsed")

    async def has_lapsed():
        return not await is_forgotten()

    await site.ask("cmd.turn_start.a.js", {"turn": "t", "lease_id": "l"})
    await report(site, 2)
    await site.ask("cmd.turn_renew.a.js", {"lease_id": "l", "lease": 0.1})
    await until(has_lapsed)
    with monkeypatch.context() as hours_pass:
        hours_pass.setattr(turn_book, "UNHEARD_FOR", timedelta(0))
        await until(is_forgotten)
    if ends:
        ending = {"turn": "t", "outcome": "done", "requests": requests(3)}
        await site.ask("cmd.turn_end.a.js", ending)
    else:
        await report(site, 3)
    [used] = await collect(steer.usage(by="loop"))
    assert (await report_of(steer)).spent == pytest.approx(used.cost) == 3 * CENT


@pytest.mark.parametrize("told", [{"usage": USAGE}, {"requests": requests(1)}])
async def test_a_stale_turn_from_the_future_does_not_move_the_window(site, steer, loop, told):
    await spend(loop, 2)
    stale = {"version": 1, "started_at": (now() + timedelta(days=40)).isoformat()}
    await site.ask("cmd.turn_start.a.js", {"turn": "t", "stale": stale})
    await site.ask("cmd.turn_end.a.js", {"turn": "t", "outcome": "done", **told})
    await spend(loop, 1)
    assert (await report_of(steer)).spent == 4 * CENT


async def test_counting_a_new_limit_brings_back_no_grant_that_was_given_up(
    site, steer, loop, monkeypatch
):
    views, may_read, read_back = [], asyncio.Event(), SpendView._read_back

    async def slowly(view, *what):
        views.append(view)
        await may_read.wait()
        return await read_back(view, *what)

    async def grant(serial, **ask):
        body = {"lease_id": "l", "serial": serial, "asks": [{"limit": "team", **ask}]}
        await site.ask("cmd.spend_grant.a.js", body)

    await site.ask("cmd.turn_start.a.js", {"turn": "t", "lease_id": "l"})
    await grant(1, want=1, turn=["a", "t"])
    monkeypatch.setattr(SpendView, "_read_back", slowly)
    await steer.spend_limit("other", dollars=1, selector="team=b")
    await grant(2)
    await site.ask("cmd.turn_renew.a.js", {"lease_id": "l", "release": True})
    await until(lambda: ("js", "l") not in views[0].grants._holders)
    may_read.set()
    await until(lambda: not views[0]._counting)
    team = await report_of(steer)
    assert (team.held, team.lapsed) == (0, 0)


async def test_a_resent_start_tells_of_the_limits_as_the_first_did(site, loop):
    start = {"turn": "t", "command_id": "c"}
    first, second = [await site.ask("cmd.turn_start.a.js", start) for _ in range(2)]
    assert (second["spend_limits"], len(second["standings"])) == (first["spend_limits"], 1)
