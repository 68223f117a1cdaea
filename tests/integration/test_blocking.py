"""The blocking client. The service runs on the test's event loop, so programs run on a thread."""

import asyncio
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import Context
from functools import wraps

import pytest

from loopsteer.client import (
    ChangeError,
    Controller,
    Steer,
    ToolNotAllowed,
    TurnInterrupted,
    Unavailable,
    blocking,
    connect,
)
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.records.cache import Cache
from tests.harness.frameworks import LangChain
from tests.harness.processes import clean_environment, free_port
from tests.harness.steering import FRAMEWORKS, only
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]


def on_a_thread(test):
    @wraps(test)
    async def run(**fixtures):
        await asyncio.to_thread(test, **fixtures)

    return run


@pytest.fixture
async def own(blocking_steer, loop):
    return await asyncio.to_thread(blocking_steer.controller, "a")


def outcomes(steer):
    return [turn.outcome for turn in steer.turns("a")]


@on_a_thread
def test_it_has_all_that_the_async_client_has(blocking_steer, own):
    assert inspect.signature(blocking.connect).parameters == inspect.signature(connect).parameters
    for ours, theirs in ((blocking_steer, Steer), (own, Controller)):
        assert [name for name in dir(theirs) if name[0] != "_" and not hasattr(ours, name)] == []
    assert inspect.signature(own.set_mode).parameters["mode"].annotation is str


@on_a_thread
def test_commands_queries_and_streams_need_no_await(blocking_steer, own):
    view = blocking_steer.handle("a")
    assert own.set_mode("review", wait=30).handle.mode == view.mode == own.mode == "review"
    assert [record.version for record in blocking_steer.history("a")] == [1, 2]
    assert next(blocking_steer.watch(after=0)).position == 1
    with pytest.raises(ChangeError, match="reveiw"):
        own.set_mode("reveiw")


@on_a_thread
def test_a_stream_longer_than_what_is_read_ahead_comes_whole_and_in_order(blocking_steer, own):
    for number in range(300):
        own.set_mode(("review", "work")[number % 2])
    assert [record.version for record in blocking_steer.history("a")] == [*range(1, 302)]
    with pytest.raises(ChangeError, match="there is no loop"):
        next(blocking_steer.history("b"))


@on_a_thread
def test_a_turn_counts_tools_and_is_recorded_however_it_ends(blocking_steer, own):
    with own.turn() as turn:
        assert turn.budget.run("lookup", threading.get_ident().__str__) == str(
            threading.get_ident()
        )
        with pytest.raises(ToolNotAllowed), turn.budget.admit("delete"):
            pytest.fail("it ran")
        turn.record(served_model="m")
    for error in (OSError, KeyboardInterrupt, StopIteration):
        with pytest.raises(error), own.turn():
            raise error
    assert outcomes(blocking_steer) == ["done", "failed", "failed", "failed"]
    assert (turn.budget.calls, next(blocking_steer.turns("a")).served_model) == (1, "m")


@on_a_thread
def test_an_interrupted_turn_stays_open_until_its_block_ends(blocking_steer, own):
    with pytest.raises(TurnInterrupted), own.turn() as turn:
        own.interrupt()
        while not turn.interrupted:
            outcomes(blocking_steer)
        with pytest.raises(ToolNotAllowed, match="the turn is over"):
            turn.budget.run("lookup", pytest.fail)
        seen_inside = outcomes(blocking_steer)
    assert (seen_inside, outcomes(blocking_steer)) == ([None], ["interrupted"])


@on_a_thread
def test_many_threads_hold_turns_at_once(blocking_steer, own):
    all_open = threading.Barrier(16)

    def work(_):
        with own.turn() as turn:
            all_open.wait(30)
            return turn.id

    with ThreadPoolExecutor(16) as pool:
        assert len({*pool.map(work, range(16))}) == 16
    assert outcomes(blocking_steer) == ["done"] * 16


@on_a_thread
def test_it_works_beside_a_running_event_loop(own):
    async def main():
        with own.turn() as turn:
            await asyncio.sleep(0)
            return turn.mode

    assert asyncio.run(main()) == "work"


def test_with_no_nats_connecting_raises():
    with pytest.raises(Unavailable):
        blocking.connect(f"nats://127.0.0.1:{free_port()}", actor="ana")


# Since Python 3.12, every fork of a process that has threads gives this warning.
MAY_FORK = "-Wignore:This process:DeprecationWarning"

PREFORK = """
import gc, os, sys
from loopsteer.client.adapters.openai import steered
from loopsteer.client.blocking import connect

def serve():
    with steered(loop) as turn:
        turn.client.chat.completions.create(model="", messages=[{"role": "user", "content": "go"}])

with connect(sys.argv[1], prefix=sys.argv[2]) as steer:
    loop = steer.controller("a")
    serve()
    for mode in ("pay", None, "look"):
        if os.fork() == 0:
            gc.collect()
            if mode:
                loop.set_mode(mode)
                serve()
            sys.exit()
        assert os.wait()[1] == 0
    serve()
"""


async def test_a_forked_worker_connects_anew_and_spares_its_parent(site, steer, start, llm):
    await start()
    program = await asyncio.create_subprocess_exec(
        *(sys.executable, MAY_FORK, "-c", PREFORK, site.url, site.prefix),
        env=clean_environment(),
        stderr=asyncio.subprocess.PIPE,
    )
    assert ((await program.communicate())[1].decode(), program.returncode) == ("", 0)
    assert [request.model for request in llm.requests] == ["one", "two", "one", "one"]
    assert llm.connections == 3
    turns = await collect(steer.turns("a"))
    assert [(turn.outcome, turn.stale) for turn in turns] == [("done", False)] * 4


OUTLIVING = """
import os, sys
from loopsteer.client.blocking import connect

steer = connect(sys.argv[1], prefix=sys.argv[2], cache=sys.argv[3])
(connected, tell_parent), (parent_gone, parent_lives) = os.pipe(), os.pipe()
if os.fork():
    os.read(connected, 1)
else:
    os.close(parent_lives)
    steer.start("early", definition="assistant")
    os.write(tell_parent, b".")
    os.read(parent_gone, 1)
    steer.start("late", definition="assistant")
    os._exit(0)
"""


async def test_a_worker_that_outlives_its_parent_still_writes_to_the_cache(site, steer, tmp_path):
    program = await asyncio.create_subprocess_exec(
        *(sys.executable, MAY_FORK, "-c", OUTLIVING, site.url, site.prefix, tmp_path),
        env=clean_environment(),
        stderr=asyncio.subprocess.PIPE,
    )
    assert (await program.communicate())[1] == b""
    with closing(Cache(tmp_path, site.prefix, "ana")) as cache:
        assert [name for name in ("early", "late") if cache.feed(name)] == ["early", "late"]


@only(*FRAMEWORKS)
async def test_a_blocking_generators_runs_obey_and_its_consumers_do_not(
    blocking_steer, start, llm, kind
):
    framework = kind(False)
    await start()

    def run():
        framework.run_sync(framework.agent(model=framework.own_model(llm)))

    def items():
        with framework.steered(blocking_steer.controller("a")):
            yield
            yield run()

    stream = items()
    for step in (stream.__next__, run, stream.__next__, stream.close, run):
        await asyncio.to_thread(Context().run, step)  # as a web server fetches each item
    assert [request.model for request in llm.requests] == ["own", "one", "own"]


@only(LangChain)
async def test_blocking_tools_keep_to_parallel(blocking_steer, start, llm, kind, tools):
    framework, llm.script = kind(False), [["lookup"] * 4 + ["refund"]]
    await start(parallel=1)

    def work():
        with framework.steered(blocking_steer.controller("a")):
            framework.run_sync(framework.agent(*tools.both))

    await asyncio.to_thread(work)
    assert (tools.ran, tools.most) == (["lookup"] * 4, 1)


async def test_the_wrong_kind_of_block_or_call_says_what_to_write(blocking_steer, start):
    framework, loop = LangChain(False), await start()
    with pytest.raises(TypeError, match="write `async with steered"), framework.steered(loop):
        pytest.fail("it opened")
    with pytest.raises(TypeError, match="write `with steered"):
        async with framework.steered(await asyncio.to_thread(blocking_steer.controller, "a")):
            pytest.fail("it opened")
    async with framework.steered(loop):
        with pytest.raises(CannotEnforce, match="await the async one"):
            framework.run_sync(framework.agent())
