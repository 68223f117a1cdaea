"""A run that starts from inside a block obeys it, however it starts. Others are left alone."""

import asyncio
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from multiprocessing.pool import ThreadPool

import anyio
import pytest
import uvloop

from tests.harness.frameworks import OpenAiAgents, PydanticAi
from tests.harness.processes import NO_COLLECTOR
from tests.harness.steering import FRAMEWORKS
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

OBEYED, LEFT_ALONE = ({"one"}, []), ({"own"}, ["refund"])


@pytest.fixture(params=FRAMEWORKS)
def kind(request):
    """A plain SDK's client is its block's wherever it is used, so there is nothing to follow."""
    return request.param


class Probe:
    """An agent with a model of its own, which asks for a tool that the mode forbids."""

    def __init__(self, framework, llm, tools):
        self.framework, self.llm, self.tools = framework, llm, tools

    def _agent(self):
        self.llm.requests, self.llm.script, self.tools.ran = [], [["refund"]], []
        return self.framework.agent(*self.tools.both, model=self.framework.own_model(self.llm))

    def _seen(self):
        return {request.model for request in self.llm.requests}, self.tools.ran

    async def run(self):
        await self.framework.run(self._agent())
        return self._seen()

    def run_sync(self, *_):
        self.framework.run_sync(self._agent())
        return self._seen()


@pytest.fixture
def probe(kind, llm, tools):
    return Probe(kind(False), llm, tools)


async def told(start, job):
    """What `job` returns, once `start` has had it called somewhere."""
    result = Future()
    start(lambda *_: result.set_result(job()))
    return await asyncio.wait_for(asyncio.wrap_future(result), 30)


async def by_callback(schedule, probe):
    return await (await told(schedule, lambda: asyncio.ensure_future(probe.run())))


def start_subclass(job):
    class Worker(threading.Thread):
        def run(self):
            job()

    Worker().start()


async def in_task_group(probe):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(probe.run())
    return task.result()


async def after_a_failure(probe):
    async def fail():
        raise OSError

    async def items():
        with suppress(OSError):
            await asyncio.create_task(fail())
        yield await probe.run()

    return [item async for item in items()].pop()


class Places:
    """Pools and an event loop that live longer than any block."""

    def __init__(self):
        self.executor, self.pool = ThreadPoolExecutor(1), ThreadPool(1)
        self.executor.submit(int)
        self.event_loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self.event_loop.run_forever)
        self._thread.start()

    def close(self):
        self.executor.shutdown()
        self.pool.terminate()
        self.event_loop.call_soon_threadsafe(self.event_loop.stop)
        self._thread.join()
        self.event_loop.close()


@pytest.fixture
def places():
    yield (places := Places())
    places.close()


def ways(probe, places):
    here, job = asyncio.get_running_loop(), probe.run_sync
    return {
        "await": probe.run,
        "after a failure": lambda: after_a_failure(probe),
        "task": lambda: asyncio.create_task(probe.run()),
        "task, empty context": lambda: asyncio.create_task(probe.run(), context=Context()),
        "task group": lambda: in_task_group(probe),
        "call_soon": lambda: by_callback(here.call_soon, probe),
        "call_later": lambda: by_callback(lambda call: here.call_later(0, call), probe),
        "run_in_executor": lambda: here.run_in_executor(None, job),
        "copied context": lambda: here.run_in_executor(None, copy_context().run, job),
        "to_thread": lambda: asyncio.to_thread(job),
        "asyncio.run": lambda: asyncio.to_thread(asyncio.run, probe.run()),
        "anyio": lambda: anyio.to_thread.run_sync(job),
        "submit": lambda: told(places.executor.submit, job),
        "map": lambda: told(lambda call: places.executor.map(call, [1]), job),
        "apply_async": lambda: told(lambda call: places.pool.apply_async(func=call), job),
        "imap": lambda: told(lambda call: places.pool.imap(call, [1]), job),
        "callback": lambda: told(lambda call: places.pool.apply_async(int, callback=call), job),
        "thread": lambda: told(lambda call: threading.Thread(target=call).start(), job),
        "subclass": lambda: told(start_subclass, job),
        "timer": lambda: told(lambda call: threading.Timer(0, call).start(), job),
        "run_coroutine_threadsafe": lambda: asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(probe.run(), places.event_loop)
        ),
    }


async def astray(expected, probe, places):
    """The ways to start a run that give something else."""
    return [name for name, way in ways(probe, places).items() if await way() != expected]


def in_own_task(items):
    return asyncio.ensure_future(anext(items, None))


async def test_a_run_obeys_however_it_is_started(steer, start, probe, places):
    async with probe.framework.steered(await start(iterations=99)):
        assert await astray(OBEYED, probe, places) == []
    assert (await anext(steer.turns("a"))).usage["requests"] == 2 * len(ways(probe, places))


@pytest.mark.parametrize("fetch", [anext, in_own_task])
async def test_a_generators_runs_obey_and_its_consumers_do_not(steer, start, probe, places, fetch):
    async def items():
        async with probe.framework.steered(await start(iterations=99)):
            yield
            yield await astray(OBEYED, probe, places)

    stream = items()
    await fetch(stream)
    assert await fetch(stream) == []
    assert await astray(LEFT_ALONE, probe, places) == []
    await in_own_task(stream)
    assert (await anext(steer.turns("a"))).outcome == "done"
    assert await probe.run() == LEFT_ALONE


async def test_a_consumer_is_left_alone_in_the_midst_of_a_streamed_run(start, llm, probe):
    async def items():
        async with probe.framework.steered(await start()):
            async for event in probe.framework.events(probe.framework.agent()):
                yield event

    await anext(stream := items())
    await until(lambda: llm.requests)
    assert await probe.run() == LEFT_ALONE
    await collect(stream)


async def test_threads_born_in_a_block_leave_later_jobs_alone(start, probe):
    async with probe.framework.steered(await start()):
        places = Places()
        await asyncio.to_thread(int)
        await anyio.to_thread.run_sync(int)
    try:
        assert await astray(LEFT_ALONE, probe, places) == []
    finally:
        places.close()


async def test_a_job_gets_the_block_and_no_other_context(start):
    variable = ContextVar("variable", default="unset")
    async with PydanticAi.steered(await start()):
        variable.set("set")
        assert await asyncio.get_running_loop().run_in_executor(None, variable.get) == "unset"


@pytest.mark.parametrize("in_generator", [False, True])
async def test_a_block_may_be_wrapped_in_context_managers(start, probe, in_generator):
    @asynccontextmanager
    async def wrapped():
        async with AsyncExitStack() as stack:
            yield await stack.enter_async_context(probe.framework.steered(await start()))

    async def enter(stack):
        await stack.enter_async_context(wrapped())

    async def items():
        async with AsyncExitStack() as stack:
            await enter(stack)
            yield
            yield await probe.run()

    if in_generator:
        await anext(stream := items())
        assert (await probe.run(), await in_own_task(stream)) == (LEFT_ALONE, OBEYED)
        await in_own_task(stream)
    else:
        async with AsyncExitStack() as stack:
            await enter(stack)
            assert await probe.run() == OBEYED
    assert await probe.run() == LEFT_ALONE


async def test_the_innermost_block_wins(steer, start, probe):
    steered, paying = probe.framework.steered, ({"two"}, ["refund"])
    looks, pays = await start(), await steer.start("b", definition="d", mode="pay")

    async def items():
        async with steered(looks):
            yield
            async with steered(pays):
                yield await probe.run()
            yield await asyncio.to_thread(probe.run_sync)

    await anext(stream := items())
    async with steered(pays):
        assert [item async for item in stream] == [paying, OBEYED]
        async with steered(looks):
            assert await probe.run() == OBEYED
        assert await probe.run() == paying


async def test_two_blocks_at_once_share_a_pool_and_not_a_turn(steer, start, llm, kind, places):
    framework, both_open = kind(False), asyncio.Barrier(2)

    async def work(loop):
        async with framework.steered(loop):
            await both_open.wait()
            agent = framework.agent(instructions=f"I am {loop.id}.")
            await asyncio.wrap_future(places.executor.submit(framework.run_sync, agent))

    await asyncio.gather(
        work(await start()), work(await steer.start("b", definition="d", mode="pay"))
    )
    assert {(r.model, "I am a." in r.text) for r in llm.requests} == {("one", True), ("two", False)}


@pytest.mark.parametrize("parent", [PydanticAi(False), OpenAiAgents(False)], ids=type)
async def test_a_sub_agent_on_a_thread_shares_its_parents_limits(start, llm, tools, kind, parent):
    child = kind(False)

    async def helper(input: str) -> str:
        agent = child.agent(*tools.both, model=child.own_model(llm))
        await asyncio.get_running_loop().run_in_executor(None, child.run_sync, agent)
        return "helped"

    llm.script = [["helper"], ["refund", "lookup", "lookup"]]
    async with parent.steered(await start(parallel=1)) as turn:
        await parent.run(parent.agent(helper))
    assert (tools.ran, tools.most, turn.budget.calls) == (["lookup"] * 2, 1, 3)
    assert {request.model for request in llm.requests} == {"one"}


PROGRAM = """
import asyncio, sys
{before}
from loopsteer.client import connect
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters.{adapter} import steered

async def main():
    async with connect(sys.argv[1], prefix=sys.argv[2]) as steer:
        async with steered(await steer.controller("a")):
            print("{other}" in sys.modules)
            import {other}
            await {run}

try:
    asyncio.run(main())
except CannotEnforce as refusal:
    print(refusal)
"""
SDK_RUN = "pydantic_ai", "agents", "agents.Runner.run(agents.Agent(name='a'), 'go')"
PYDANTIC_RUN = "openai_agents", "pydantic_ai", "pydantic_ai.Agent('test').run('go')"


async def output_of(site, llm, adapter, other, run, before=""):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", NO_COLLECTOR + PROGRAM.format(**locals()), site.url, site.prefix),
        env={"OPENAI_AGENTS_DISABLE_TRACING": "1", "OPENAI_BASE_URL": llm.url},
        stdout=asyncio.subprocess.PIPE,
    )
    return (await process.communicate())[0].decode().strip()


@pytest.mark.parametrize("case", [SDK_RUN, PYDANTIC_RUN], ids=lambda case: case[1])
@pytest.mark.parametrize("first", [False, True])
async def test_one_adapter_is_enough_and_loads_no_other_framework(site, start, llm, case, first):
    await start()
    loaded = await output_of(site, llm, *case, before=f"import {case[1]}" if first else "")
    assert (loaded, [request.model for request in llm.requests]) == (str(first), ["one"])


async def test_a_framework_whose_adapter_cannot_load_is_refused(site, start, llm):
    await start()
    output = await output_of(site, llm, *PYDANTIC_RUN, before="sys.modules['anthropic'] = None")
    assert "install loopsteer[pydantic-ai]" in output
