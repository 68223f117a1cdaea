"""An interrupt reaches a turn in an async generator, whichever task is fetching from it."""

import asyncio

import pytest

from loopsteer.client import TurnInterrupted

fetchers = pytest.mark.parametrize(
    "fetch",
    [anext, lambda items: asyncio.ensure_future(anext(items, None))],
    ids=["one task", "a task for each item"],
)


async def items_of(loop, waiting):
    async with loop.run() as turn:
        yield turn
        waiting.set()
        await asyncio.Event().wait()


async def test_an_interrupt_cancels_the_task_that_is_fetching_now(steer, loop):
    items = items_of(loop, waiting := asyncio.Event())
    await anext(items)
    fetching = asyncio.ensure_future(anext(items))
    await waiting.wait()
    await loop.interrupt(wait=30)
    with pytest.raises(TurnInterrupted):
        await fetching
    assert (await anext(steer.turns("a"))).outcome == "interrupted"


@fetchers
async def test_between_items_an_interrupt_spares_the_consumer_and_waits(steer, loop, fetch):
    items, interrupted = items_of(loop, asyncio.Event()), asyncio.Event()
    (await fetch(items)).on_interrupt(interrupted.set)
    await loop.interrupt()
    await interrupted.wait()
    with pytest.raises(TurnInterrupted):
        await fetch(items)
    assert asyncio.current_task().cancelling() == 0
    assert (await anext(steer.turns("a"))).outcome == "interrupted"


async def test_someone_elses_cancellation_is_not_taken_for_the_interrupt(loop):
    items = items_of(loop, waiting := asyncio.Event())
    turn = await anext(items)
    fetching = asyncio.ensure_future(anext(items))
    turn.on_interrupt(fetching.cancel)
    await waiting.wait()
    await loop.interrupt()
    await asyncio.wait([fetching])
    assert fetching.cancelled()
