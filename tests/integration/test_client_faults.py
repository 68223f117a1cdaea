"""A fault in one part of a client, or in a program's callback, does not spread to the rest."""

import asyncio
import gc

import pytest

from loopsteer.client import ChangeModel, TurnInterrupted
from loopsteer.client.turns import gc_threshold
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import until


@pytest.fixture
async def loop(steer):
    await steer.define(WITH_FALLBACKS)
    return await steer.start("a", definition="assistant")


def broken():
    raise RuntimeError("the socket is closed")


async def test_one_client_closing_keeps_the_gc_threshold_of_another(site, loop, monkeypatch):
    monkeypatch.setattr(gc_threshold, "_MANY_TURNS", 2)
    default = gc.get_threshold()
    async with site.connect() as staying:
        async with site.connect() as leaving:
            for client in leaving, staying:
                held = await client.controller("a")
                async with held.turn(), held.turn():
                    pass
        assert gc.get_threshold() != default
    assert gc.get_threshold() == default


async def test_a_cancel_function_that_raises_keeps_no_request_from_its_handover(loop, caplog):
    cancelled = []

    def cancel():
        cancelled.append(True)
        broken()

    async with loop.run() as one, loop.run() as other:
        for run in one, one, other:
            (await asyncio.wrap_future(run.request())).on_handover(cancel)
        await loop.change(ChangeModel("fast"), handover=True)
        await until(lambda: len(cancelled) == 3)
    assert "the socket is closed" in caplog.text


async def test_an_interrupt_callback_that_raises_skips_no_other(loop, caplog):
    called = []
    with pytest.raises(TurnInterrupted):
        async with loop.run() as run:
            run.on_interrupt(broken)
            run.on_interrupt(lambda: called.append(True))
            await loop.interrupt()
            await asyncio.Future()
    assert called
    assert "the socket is closed" in caplog.text


async def test_a_background_task_that_fails_is_logged_and_goes_on(steer, loop, caplog):
    statuses = []

    def listen(status):
        statuses.append(status)
        if len(statuses) == 1:
            broken()

    steer._feeds.on_status.append(listen)
    await until(lambda: len(statuses) > 1)
    assert "the socket is closed" in caplog.text
