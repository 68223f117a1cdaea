"""However a block ends, its turn ends, and its runs send no request and start no tool."""

import asyncio
import gc
from contextlib import AsyncExitStack, suppress

import pytest

from loopsteer.client import ToolNotAllowed, TurnInterrupted
from loopsteer.client.adapters import CannotEnforce
from tests.harness.steering import FRAMEWORKS, SDKS, only
from tests.harness.waiting import until

pytest_plugins = ["tests.harness.steering"]


async def outcome(steer):
    return (await anext(steer.turns("a"))).outcome


async def stopped(run, *also):
    """A streamed run of the Agents SDK is cancelled, which it takes in silence."""
    with suppress(CannotEnforce, *also):
        await asyncio.wait_for(run, 30)


@pytest.mark.parametrize(
    ("how", "recorded"),
    [
        ("finished", "done"),
        ("raised", "failed"),
        ("closed", "failed"),
        ("dropped", "failed"),
        ("dropped in a cycle", "failed"),
        ("cancelled", "failed"),
        ("interrupted", "interrupted"),
    ],
)
async def test_a_waiting_tool_never_starts(
    steer, start, llm, kind, framework, tools, caplog, how, recorded
):
    loop, release = await start(parallel=1), asyncio.Event()
    tools.during, llm.script = release.wait, [["lookup", "lookup"]]

    async def items(holder):
        async with framework.steered(loop) as turn:
            yield turn, asyncio.create_task(framework.run(framework.agent(*tools.both)))
            if how != "finished":
                await asyncio.Event().wait()

    holder = []
    stream = items(holder)
    turn, run = await asyncio.ensure_future(anext(stream))
    await until(lambda: turn.budget.calls == 2 and tools.ran)
    if how.startswith("dropped"):
        holder += [stream] if "cycle" in how else []
        del stream, holder
        gc.collect()
    else:
        step = {"raised": lambda: stream.athrow(OSError()), "closed": stream.aclose}
        last = asyncio.ensure_future(step.get(how, stream.__anext__)())
        await asyncio.sleep(0)
        if how == "cancelled":
            last.cancel()
        elif how == "interrupted":
            await loop.interrupt()
        await asyncio.gather(last, return_exceptions=True)
    assert await until(lambda: outcome(steer)) == recorded
    release.set()
    await stopped(run, *[ToolNotAllowed] * (kind in SDKS))  # those call the budget themselves
    assert (tools.ran, len(llm.requests)) == (["lookup"], 1)
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


@only(*FRAMEWORKS)
@pytest.mark.parametrize("on_thread", [False, True])
@pytest.mark.parametrize("trouble", ["busy", "hangs"])
async def test_a_request_is_dropped_and_not_retried(start, llm, kind, trouble, on_thread):
    framework = kind(False)
    setattr(llm, trouble, True)
    async with framework.steered(await start()):
        agent = framework.agent()
        run = asyncio.create_task(
            asyncio.to_thread(framework.run_sync, agent) if on_thread else framework.run(agent)
        )
        await until(lambda: llm.requests)
    with pytest.raises(CannotEnforce, match="is over"):
        await asyncio.wait_for(run, 30)
    assert len(llm.requests) == 1


@pytest.mark.parametrize("trouble", ["hangs", "stalls"])
@only(*SDKS)
async def test_a_plain_programs_request_is_dropped(start, llm, kind, trouble):
    framework, llm.trouble = kind(True), lambda _: trouble
    async with framework.steered(await start()):
        run = asyncio.create_task(framework.run(framework.agent()))
        await until(lambda: llm.requests)
    with pytest.raises(CannotEnforce, match="is over"):
        await asyncio.wait_for(run, 30)
    await until(lambda: llm.dropped)


async def test_an_interrupt_stops_the_runs_of_a_generator_that_rests(steer, start, llm, framework):
    loop, llm.hangs = await start(), True

    async def items():
        async with framework.steered(loop):
            yield asyncio.create_task(framework.run(framework.agent()))

    run = await anext(stream := items())
    await until(lambda: llm.requests)
    await loop.interrupt()
    await stopped(run)
    with pytest.raises(TurnInterrupted):
        await anext(stream)
    assert (len(llm.requests), await outcome(steer)) == (1, "interrupted")


@only(*FRAMEWORKS)
async def test_a_job_that_starts_after_its_block_is_refused(start, llm, kind):
    framework, later = kind(False), asyncio.Event()
    here = asyncio.get_running_loop()

    def job():
        asyncio.run_coroutine_threadsafe(later.wait(), here).result()
        framework.run_sync(framework.agent(model=framework.own_model(llm)))

    async with framework.steered(await start()):
        running = here.run_in_executor(None, job)
    later.set()
    with pytest.raises(CannotEnforce, match="is over"):
        await running
    assert llm.requests == []


async def test_another_task_may_close_the_block(steer, start, kind):
    stack = AsyncExitStack()
    await asyncio.create_task(stack.enter_async_context(kind(False).steered(await start())))
    await stack.aclose()
    assert await outcome(steer) == "done"
