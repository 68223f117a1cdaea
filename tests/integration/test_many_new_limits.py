"""New limits share their reading of the earlier turns, since a file may hold a hundred."""

import asyncio

import pytest

from loopsteer.services.state.spend_view import SpendView
from tests.harness.spending import CENT, report_of, shop, spend
from tests.harness.waiting import until


async def test_limits_that_come_during_a_reading_share_the_next_and_miss_nothing(
    steer, monkeypatch
):
    readings, may_read, read_back = [], asyncio.Event(), SpendView._read_back

    async def held(view, counts, *rest):
        readings.append([*counts])
        await (asyncio.Future() if "gone" in counts else may_read.wait())
        return await read_back(view, counts, *rest)

    async def is_counted():
        return not (await report_of(steer, "c")).counting

    await steer.define(shop())
    await steer.start("a", definition="shop")
    await spend(await steer.controller("a"), 2)
    monkeypatch.setattr(SpendView, "_read_back", held)
    await steer.spend_limit("gone", dollars=1, all=True)
    await steer.remove_spend_limit("gone")
    for name in "abc":
        await steer.spend_limit(name, dollars=1, all=True)
    may_read.set()
    await until(is_counted)
    await spend(await steer.controller("a"), 1)
    assert readings == [["gone"], ["a"], ["b", "c"]]
    assert [(await report_of(steer, name)).spent for name in "abc"] == [pytest.approx(3 * CENT)] * 3


async def test_a_reading_that_waits_to_begin_keeps_its_place(steer, monkeypatch):
    waiting = set()

    async def wait(_):
        waiting.add(asyncio.current_task())
        await asyncio.Future()

    monkeypatch.setattr(SpendView, "_begin_again", wait)
    for name in "ab":
        await steer.spend_limit(name, dollars=1, all=True)
    await until(lambda: waiting)
    assert [task.cancelling() for task in waiting] == [0]
