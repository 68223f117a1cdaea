"""What the adapters change in a process, and when. Each test has a process of its own."""

import asyncio
import sys
import textwrap

import pytest

from tests.harness.processes import NO_COLLECTOR

pytest_plugins = ["tests.harness.steering"]

ADAPTERS = ["pydantic_ai", "openai_agents", "langchain", "openai", "anthropic"]

SNAPSHOT = """
import asyncio, concurrent.futures.thread, importlib, multiprocessing.pool, sys, threading, types
import anyio._backends._asyncio, uvloop

def parts(name, thing):
    plain = thing.__func__ if issubclass(type(thing), (classmethod, staticmethod)) else thing
    yield name, thing
    while type(plain) is types.FunctionType:
        defaults = (*(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values())
        yield f"{name} defaults {id(plain)}", (plain.__code__, *defaults)
        plain = getattr(plain, "__wrapped__", None)

def snapshot(*packages):
    found = {"meta_path": tuple(f for f in sys.meta_path if "wrapt" in type(f).__module__)}
    for module_name, module in [*sys.modules.items()]:
        if module_name.partition(".")[0] in packages:
            for name, thing in [*vars(module).items()]:
                name = f"{module_name}.{name}"
                if issubclass(type(thing), type):
                    for member, value in [*vars(thing).items()]:
                        if isinstance(value, types.FunctionType | classmethod):
                            found.update(parts(f"{name}.{member}", value))
                if callable(thing) or name.endswith("DEFAULT_MAX_TURNS"):
                    found.update(parts(name, thing))
    return found

def changed(before, after):
    ids = lambda it: [*map(id, it)] if type(it) is tuple else id(it)
    return sorted(name for name in before.keys() & after if ids(before[name]) != ids(after[name]))
"""

MAIN = """
import asyncio, sys
from loopsteer.client import ToolNotAllowed, connect
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters.openai import steered

async def connected():
    async with connect(sys.argv[1], prefix=sys.argv[2]) as steer:
        await main(await steer.controller("a"))

asyncio.run(connected())
"""


async def run_program(source, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", NO_COLLECTOR + source, *arguments),
        env={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()


@pytest.fixture
def program(site, start):
    """Runs a program whose `main` is given a loop. It fails the test by raising."""

    async def program(source, before="", **definition):
        await start(**definition)
        await run_program(before + textwrap.dedent(source) + MAIN, site.url, site.prefix)

    return program


async def test_importing_the_adapters_changes_nothing():
    await run_program(
        SNAPSHOT
        + textwrap.dedent(f"""
        import agents, langchain.agents, langchain_anthropic, langchain_openai, pydantic_ai
        packages = "asyncio", "concurrent", "multiprocessing", "threading", "uvloop", "anyio"
        packages += "agents", "pydantic_ai", "langchain", "langchain_core", "langgraph"
        before, loop_names = snapshot(*packages), set(vars(uvloop.Loop))
        for name in {ADAPTERS}:
            importlib.import_module("loopsteer.client.adapters." + name)
        assert changed(before, snapshot(*packages)) == [], changed(before, snapshot(*packages))
        assert set(vars(uvloop.Loop)) == loop_names
        """)
    )


async def test_the_event_loops_are_wrapped_only_while_a_generator_holds_a_block(program):
    await program(
        """
        def event_loops():
            return dict(vars(asyncio.BaseEventLoop)), dict(vars(uvloop.Loop))

        async def main(loop):
            async def items():
                async with steered(loop):
                    yield

            plain, start, here = event_loops(), threading.Thread.start, asyncio.get_running_loop()
            async with steered(loop):
                assert event_loops() == plain and threading.Thread.start is not start
            first, second = items(), items()
            await anext(first), await anext(second), await first.aclose()
            assert event_loops() != plain
            await anext(second, None)
            assert event_loops() == plain and here.get_task_factory() is None
        """,
        before=SNAPSHOT,
    )


async def test_what_was_bound_before_the_first_block_obeys(program, llm):
    llm.script = [["lookup"]] * 99
    await program(
        """
        import agents, pydantic_ai
        from anyio.to_thread import run_sync
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import suppress

        def lookup() -> str:
            return "found"

        own = pydantic_ai.Agent("test", tools=[lookup])
        other = agents.Agent(name="a", model="own", tools=[agents.function_tool(lookup)])
        iterate, run, submit = own.iter, agents.Runner.run, ThreadPoolExecutor().submit
        run_blocking = agents.Runner.run_sync

        async def iterated():
            async with iterate("go") as steps:
                async for _ in steps:
                    pass

        async def main(loop):
            from loopsteer.client import ToolLimitExceeded

            async def items(way):
                with suppress(ToolLimitExceeded):
                    async with steered(loop) as turn:
                        await way()
                yield turn.budget.calls

            before = snapshot("agents")
            for way in (
                iterated,
                lambda: run(other, "go"),
                lambda: asyncio.wrap_future(submit(run_blocking, other, "go")),
                lambda: run_sync(own.run_sync, "go"),
            ):
                assert [calls async for calls in items(way)] == [11]
            rewritten = [name for name in changed(before, snapshot("agents")) if "defaults" in name]
            assert rewritten == [] and type(agents.run.DEFAULT_MAX_TURNS) is int
        """,
        before=SNAPSHOT,
        iterations=11,
    )
    assert {request.model for request in llm.requests} == {"one"}


async def test_an_executor_of_interpreters_works_before_in_and_after_a_block(program):
    """Before Python 3.14 there is none, so one that pickles its jobs likewise stands in."""
    await program(
        """
        import concurrent.futures, pickle

        class Pickling(concurrent.futures.ThreadPoolExecutor):
            def _adjust_thread_count(self):
                self._work_queue.put(item := self._work_queue.get())
                pickle.dumps(item.fn)
                super()._adjust_thread_count()

        def power():
            with getattr(concurrent.futures, "InterpreterPoolExecutor", Pickling)(1) as pool:
                return pool.submit(pow, 2, 3).result()

        async def main(loop):
            assert power() == 8
            async with steered(loop):
                assert power() == 8
            assert power() == 8
        """
    )


async def test_a_package_of_the_programs_own_named_agents_is_left_alone(program, tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text("from .run import Runner")
    (tmp_path / "agents/run.py").write_text("class Runner:\n    def run(self): return 'own'")
    await program(
        """
        async def main(loop):
            async with steered(loop):
                assert not hasattr(agents.Runner.run, "__wrapped__")
        """,
        before=f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import agents",
    )
