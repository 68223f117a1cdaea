"""A task that is given a context runs in that very context, and still belongs to its block."""

import asyncio
import threading
from contextvars import Context, ContextVar

import pytest

from loopsteer.client.adapters.belonging import current_block
from loopsteer.client.adapters.openai import steered

pytest_plugins = ["tests.harness.steering"]

variable = ContextVar("variable")


async def block_of_a_child():
    async def child():
        return current_block()

    await asyncio.sleep(0)
    variable.set("set")
    return await asyncio.create_task(child())


@pytest.fixture(params=["function", "generator"])
def in_block(request, start):
    async def function(work):
        async with steered(await start()):
            return await work()

    async def items(work):
        async with steered(await start()):
            yield await work()

    async def generator(work):
        return [item async for item in items(work)].pop()

    return generator if request.param == "generator" else function


async def test_the_context_gets_the_tasks_changes_and_not_the_block(in_block):
    context = Context()

    async def work():
        task = asyncio.create_task(block_of_a_child(), context=context)
        return await task is current_block()

    assert await in_block(work)
    assert dict(context) == {variable: "set"}


async def test_such_a_task_may_be_cancelled_before_it_starts(in_block):
    async def work():
        task = asyncio.create_task(block_of_a_child(), context=Context())
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert await in_block(work)


async def test_such_a_task_may_open_a_block_of_its_own(steer, in_block):
    async def inner():
        outer = current_block()
        async with steered(await steer.start("b", definition="d")):
            inside = await block_of_a_child()
        await asyncio.sleep(0)
        return inside.run.handle.id, current_block() is outer

    assert await in_block(lambda: asyncio.create_task(inner(), context=Context())) == ("b", True)


async def test_the_programs_own_task_factory_goes_on_working(in_block):
    made, here = [], asyncio.get_running_loop()

    def factory(loop, coro, **options):
        async def traced():
            return await coro

        made.append(task := asyncio.Task(traced(), loop=loop, **options))
        return task

    async def work():
        task = asyncio.create_task(block_of_a_child(), context=Context())
        return await task is current_block() and task in made

    here.set_task_factory(factory)
    assert await in_block(work)
    assert here.get_task_factory() is factory


async def test_a_runner_from_before_a_blocking_block_obeys_it(start, blocking_steer):
    def work():
        with asyncio.Runner() as runner:
            before = runner.run(block_of_a_child())
            with steered(blocking_steer.controller("a")):
                obeys = runner.run(block_of_a_child()) is current_block()
            return before, obeys, runner.run(block_of_a_child())

    await start()
    assert await asyncio.to_thread(work) == (None, True, None)


async def test_a_job_that_outlives_a_generators_block_still_belongs_to_it(start):
    ended, late = threading.Event(), []

    def job():
        ended.wait(30)
        event_loop = asyncio.new_event_loop()
        try:
            return event_loop.run_until_complete(block_of_a_child())
        finally:
            event_loop.close()

    async def items():
        async with steered(await start()):
            # As `to_thread` does, with a copy of a context that lacks the block.
            late.append(asyncio.get_running_loop().run_in_executor(None, Context().run, job))
            yield current_block()

    [block] = [item async for item in items()]
    ended.set()
    assert await late[0] is block
