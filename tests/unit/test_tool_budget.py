import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from contextvars import Context

import pytest

from loopsteer.client import ToolBudget, ToolLimitExceeded, ToolLimits, ToolNotAllowed


def budget(**limits):
    return ToolBudget(
        "review", ["lookup"], ToolLimits(**{"iterations": 9, "calls": 99, "parallel": 9} | limits)
    )


async def answer():
    return "é" * 200


async def test_a_tool_outside_the_mode_is_not_run():
    with pytest.raises(ToolNotAllowed, match="its tools are lookup"):
        await budget().run("refund", pytest.fail)


async def test_rounds_and_calls_stop_at_their_limits():
    limited = budget(iterations=1, calls=1)
    limited.begin_round()
    await limited.run("lookup", answer)
    with pytest.raises(ToolLimitExceeded, match="1 tool iterations"):
        limited.begin_round()
    with pytest.raises(ToolLimitExceeded, match="1 tool calls"):
        await limited.run("lookup", pytest.fail)


async def test_a_result_is_clipped_between_characters_with_its_mark_included():
    clipped = await budget(result_bytes=257).run("lookup", answer)
    assert clipped == "é" * 123 + "\n[clipped]"
    assert await budget(result_bytes=400).run("lookup", answer) == "é" * 200


async def test_sub_agents_keep_to_parallel_and_do_not_deadlock():
    limited, running, seen = budget(parallel=2), set(), []

    async def leaf():
        running.add(asyncio.current_task())
        await asyncio.sleep(0)
        seen.append(len(running))
        running.remove(asyncio.current_task())
        return ""

    async def sub_agent():
        await asyncio.gather(*(limited.run("lookup", leaf) for _ in range(3)))
        return ""

    await asyncio.gather(*(limited.run("lookup", sub_agent) for _ in range(3)))
    assert (len(seen), max(seen)) == (9, 2)


def test_the_limits_hold_across_threads_and_event_loops():
    limited, running, seen = budget(parallel=2, calls=60), set(), []

    async def tool():
        running.add(asyncio.current_task())
        await asyncio.sleep(0.001)
        seen.append(len(running))
        running.remove(asyncio.current_task())
        return ""

    async def calls():
        await asyncio.gather(
            *(limited.run("lookup", tool) for _ in range(20)), return_exceptions=True
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: asyncio.run(calls()), range(4)))
    assert (len(seen), max(seen), limited.calls) == (60, 2, 60)


@pytest.mark.parametrize("handed_over", [False, True])
async def test_a_call_cancelled_while_it_waits_loses_no_slot(handed_over):
    limited = budget(parallel=1)
    async with AsyncExitStack() as slot:
        await slot.enter_async_context(limited.admit("lookup"))
        waiting = asyncio.create_task(limited.run("lookup", pytest.fail), context=Context())
        await asyncio.sleep(0)
        if handed_over:
            await slot.aclose()
        waiting.cancel()
        await asyncio.wait([waiting])
    assert await asyncio.wait_for(limited.run("lookup", answer), 30)


async def test_a_closed_budget_starts_no_call_not_even_a_waiting_one():
    limited = budget(parallel=1)
    async with limited.admit("lookup"):
        waiting = asyncio.create_task(limited.run("lookup", pytest.fail), context=Context())
        await asyncio.sleep(0)
        limited.close()
    for call in (waiting, limited.run("lookup", pytest.fail)):
        with pytest.raises(ToolNotAllowed, match="the turn is over"):
            await call
