"""A stream that is read on another thread than its connection's, and so is read ahead."""

import asyncio

import pytest

from loopsteer.client import TurnInterrupted
from loopsteer.client.adapters.openai import steered
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

GO = {"model": "", "messages": [{"role": "user", "content": "go"}], "stream": True}


@pytest.fixture(params=["blocking", "on another event loop"])
async def read(request, blocking_steer, start):
    """Reads a stream of so many words, in a turn, and calls `on_delta` with each of its parts."""
    loop = await start()

    def take(on_delta, turn, chunk):
        for choice in chunk.choices:
            on_delta(turn, choice.delta)

    def blocked(words, on_delta):
        with steered(blocking_steer.controller("a")) as turn:
            create = turn.client.chat.completions.create
            for chunk in create(**GO, extra_headers={"x-words": str(words)}):
                take(on_delta, turn, chunk)

    async def elsewhere(turn, words, on_delta):
        create = turn.client.chat.completions.create
        async for chunk in await create(**GO, extra_headers={"x-words": str(words)}):
            take(on_delta, turn, chunk)

    async def read(words, on_delta):
        if request.param == "blocking":
            return await asyncio.to_thread(blocked, words, on_delta)
        async with steered(loop) as turn:
            reading = asyncio.ensure_future(
                asyncio.to_thread(asyncio.run, elsewhere(turn, words, on_delta))
            )
            try:
                await asyncio.shield(reading)
            finally:
                await asyncio.gather(reading, return_exceptions=True)

    return read


async def test_a_long_one_comes_whole_and_in_order(steer, read):
    said = []
    await read(1000, lambda _, delta: said.append(delta.content or ""))
    assert "".join(said).split() == [*map(str, range(1000)), "done"]
    [turn] = await collect(steer.turns("a"))
    assert (turn.outcome, turn.usage["output_tokens"]) == ("done", 2)


async def test_what_was_read_ahead_is_withheld_after_an_interrupt(steer, llm, read):
    llm.script, seen, here = [["lookup"]], [], asyncio.get_running_loop()

    async def interrupt(turn):
        await until(lambda: turn.budget.calls == 1)  # so the tool call has been read
        await (await steer.controller("a")).interrupt()
        await until(lambda: turn.interrupted)
        await collect(steer.turns("a"))

    def on_delta(turn, delta):
        seen.append(delta.tool_calls or delta.content)
        if delta.content == "0 ":
            asyncio.run_coroutine_threadsafe(interrupt(turn), here).result()

    with pytest.raises(TurnInterrupted):
        await read(3, on_delta)
    assert seen == [None, "0 "]


async def test_a_slow_reader_holds_the_stream_back(steer, llm, read):
    llm.script, calls_read, here = [["lookup"]], [], asyncio.get_running_loop()

    def on_delta(turn, delta):
        if delta.content == "0 ":
            asyncio.run_coroutine_threadsafe(collect(steer.turns("a")), here).result()
        if delta.content == "500 " or delta.tool_calls:
            calls_read.append(turn.budget.calls)

    await read(1000, on_delta)
    assert calls_read == [0, 1]
