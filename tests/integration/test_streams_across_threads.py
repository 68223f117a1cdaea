"""A stream that is read on another thread than its connection's, and so is read ahead."""

import asyncio

import pytest

from loopsteer.client import TurnInterrupted
from loopsteer.client.adapters.openai import steered
from loopsteer.client.blocking.background import wait_for
from loopsteer.client.blocking.items import items_of
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

GO = {"model": "", "messages": [{"role": "user", "content": "go"}], "stream": True}


@pytest.fixture(params=["blocking", "on another event loop"])
async def read(request, blocking_steer, start):
    """Reads a stream of so many words in a turn, and gives the turn. `on_delta` is called with
    each part, and has the stream closed by returning True."""
    loop = await start()

    def blocked(words, on_delta):
        with steered(blocking_steer.controller("a")) as turn:
            stream = turn.client.chat.completions.create(**GO, extra_headers={"x-words": words})
            for chunk in stream:
                if any(on_delta(turn, choice.delta) for choice in chunk.choices):
                    stream.close()
        return turn

    async def elsewhere(turn, words, on_delta):
        stream = await turn.client.chat.completions.create(**GO, extra_headers={"x-words": words})
        async for chunk in stream:
            if any(on_delta(turn, choice.delta) for choice in chunk.choices):
                await stream.response.aclose()

    async def read(words, on_delta):
        if request.param == "blocking":
            return await asyncio.to_thread(blocked, str(words), on_delta)
        async with steered(loop) as turn:
            reading = asyncio.ensure_future(
                asyncio.to_thread(asyncio.run, elsewhere(turn, str(words), on_delta))
            )
            try:
                await asyncio.shield(reading)
            finally:
                await asyncio.gather(reading, return_exceptions=True)
        return turn

    return read


@pytest.fixture
async def meanwhile():
    """Has the reader's thread wait for something that is done on the test's event loop."""
    here = asyncio.get_running_loop()
    return lambda work: asyncio.run_coroutine_threadsafe(work, here).result()


async def test_a_long_one_comes_whole_and_in_order(steer, read):
    said = []
    await read(1000, lambda _, delta: said.append(delta.content or ""))
    assert "".join(said).split() == [*map(str, range(1000)), "done"]
    [turn] = await collect(steer.turns("a"))
    assert (turn.outcome, turn.usage["output_tokens"]) == ("done", 2)


async def test_what_was_read_ahead_is_withheld_after_an_interrupt(steer, read, meanwhile):
    seen = []

    async def interrupt(turn):
        await (await steer.controller("a")).interrupt()
        await until(lambda: turn.interrupted)
        await collect(steer.turns("a"))

    def on_delta(turn, delta):
        seen.append(delta.content)
        if delta.content == "0 ":
            meanwhile(interrupt(turn))

    with pytest.raises(TurnInterrupted):
        await read(3, on_delta)
    assert seen == [None, "0 "]


async def test_a_closed_one_gives_no_more_and_spends_no_tool_call(steer, llm, read, meanwhile):
    llm.script, seen = [["lookup"]], []

    def on_delta(_, delta):
        seen.append(delta.content)
        meanwhile(collect(steer.turns("a")))
        return delta.content == "2 "

    turn = await read(3, on_delta)
    assert (seen, turn.budget.calls, turn.budget.iterations) == ([None, "0 ", "1 ", "2 "], 0, 0)


def test_a_slow_reader_holds_back_what_is_read():
    count = 0

    async def numbers():
        nonlocal count
        while True:
            yield (count := count + 1)

    items = items_of(numbers())
    assert next(items) == 1
    wait_for(asyncio.sleep(0.01))
    assert count == 256
    items.close()
