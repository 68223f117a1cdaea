"""What steering adds to the CPU of the shortest run: one request, with two tools on offer.

The other side is the same agent with a model or client of its own, made once, on the same mock.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import process_time
from typing import Any, NamedTuple

import agents
import anthropic
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.measure import Row, alternating, at_most
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Definition, Model, blocking
from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter
from loopsteer.client.adapters import pydantic_ai as pydantic_adapter
from loopsteer.client.adapters.langchain import SteeredModel, Steering
from loopsteer.events.turn_ids import new_turn_id

RUNS, WARM_UP, ROUNDS = 50, 5, 11  # short rounds, so that a noisy second falls on both sides
MANNERS = {"one at a time": 1, "ten at once": 10}
WORDS = 100  # in a stream, one to an event
SYSTEM, GO = "Be brief.", [{"role": "user", "content": "go"}]
SCHEMA = {"type": "object", "properties": {}}

Run = Callable[[], Any]


class Cpu(NamedTuple):
    ms: float

    def __str__(self) -> str:
        return f"{self.ms:.2f} ms CPU"


Measure = Callable[[Run, int], Awaitable[Cpu]]


def lookup() -> str:
    """Looks."""
    return "paid"


def refund() -> str:
    """Refunds."""
    return "refunded"


def ask_openai(client: Any, *system: Any) -> Any:
    names = "lookup", "refund"
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in names]
    return client.chat.completions.create(model="m", messages=[*system, *GO], tools=tools)


def ask_anthropic(client: Any, **system: Any) -> Any:
    tools = [{"name": name, "input_schema": SCHEMA} for name in ("lookup", "refund")]
    return client.messages.create(model="m", max_tokens=99, messages=GO, tools=tools, **system)


def read_stream(client: Any) -> Any:
    stream = client.chat.completions.create(
        model="m", messages=GO, stream=True, extra_headers={"x-words": str(WORDS)}
    )

    async def awaited() -> list[Any]:
        return [chunk async for chunk in await stream]

    return awaited() if isinstance(client, openai.AsyncOpenAI) else [*stream]


async def cpu_of_awaited(run: Callable[[], Awaitable[object]], at_once: int) -> Cpu:
    async def one_after_another(runs: int) -> None:
        for _ in range(runs):
            await run()

    # In tasks, as request handlers are. In this generator's own, a block would be a held one.
    await asyncio.create_task(one_after_another(WARM_UP))
    began = process_time()
    await asyncio.gather(*(one_after_another(RUNS // at_once) for _ in range(at_once)))
    return Cpu((process_time() - began) / RUNS * 1e3)


async def cpu_of_blocking(run: Run, at_once: int) -> Cpu:
    def one_after_another(runs: int) -> None:
        for _ in range(runs):
            run()

    await asyncio.to_thread(one_after_another, WARM_UP)
    with ThreadPoolExecutor(at_once) as threads:
        began = process_time()
        jobs = [threads.submit(one_after_another, RUNS // at_once) for _ in range(at_once)]
        await asyncio.gather(*map(asyncio.wrap_future, jobs))
        return Cpu((process_time() - began) / RUNS * 1e3)


async def compared(measure: Measure, ours: Run, theirs: Run) -> AsyncIterator[tuple[str, Cpu, Cpu]]:
    for manner, at_once in MANNERS.items():
        sides = {
            "ours": partial(measure, ours, at_once),
            "theirs": partial(measure, theirs, at_once),
        }
        found = await alternating(sides, ROUNDS)
        yield manner, found["ours"], found["theirs"]


def framework_runs(url: str) -> dict[str, tuple[Run, Run]]:
    """For each, the run to make inside a block, and the same with a model of its own."""
    tools, client = [lookup, refund], openai.AsyncOpenAI(base_url=url, api_key="none")
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    bare, own = (
        pydantic_ai.Agent(tools=tools),
        pydantic_ai.Agent(model, tools=tools, instructions=SYSTEM),
    )
    graph = create_agent(SteeredModel(), tools, middleware=[Steering()])
    own_graph = create_agent(
        ChatOpenAI(model="m", base_url=url, api_key="none"), tools, system_prompt=SYSTEM
    )
    agents.set_tracing_disabled(True)
    clerk = agents.Agent(name="clerk", tools=[*map(agents.function_tool, tools)])
    own_clerk = clerk.clone(
        instructions=SYSTEM, model=agents.OpenAIChatCompletionsModel("m", client)
    )
    return {
        "pydantic-ai": (lambda: bare.run("go"), lambda: own.run("go")),
        "LangChain": (
            lambda: graph.ainvoke({"messages": GO}),
            lambda: own_graph.ainvoke({"messages": GO}),
        ),
        "the Agents SDK": (
            lambda: agents.Runner.run(clerk, "go"),
            lambda: agents.Runner.run(own_clerk, "go"),
        ),
    }


def steered_run(adapter: Any, loop: Any, run: Callable[[Any], Any]) -> Run:
    async def awaited() -> None:
        async with adapter.steered(loop) as turn:
            await run(turn)

    def blocked() -> None:
        with adapter.steered(loop) as turn:
            run(turn)

    return blocked if isinstance(loop, blocking.Blocking) else awaited


def between_bare_requests(rig: Rig, run: Run) -> Run:
    """The least that a turn can add: its two requests, with none of our client's code."""

    async def send(verb: str, body: dict[str, str]) -> None:
        await rig.send(f"loopsteer.cmd.{verb}.openai.bench", json.dumps(body).encode())

    async def awaited() -> None:
        await send("turn_start", turn := {"turn": new_turn_id()})
        await run()
        await send("turn_end", turn | {"outcome": "done"})

    return awaited


def added(work: str, manner: str, ours: Cpu, theirs: Cpu) -> Row:
    more = f"{ours.ms / theirs.ms:.2f}, {ours.ms - theirs.ms:+.2f} ms"
    return Row(f"{work}, {manner}", str(ours), str(theirs), more, "-", None)


async def without_target(work: str, measure: Measure, ours: Run, own: Run) -> Row:
    return added(work, *await anext(compared(measure, ours, own)))


async def floor(rig: Rig, work: str, own: Run) -> Row:
    work += ", unsteered between two bare requests"
    return await without_target(work, cpu_of_awaited, between_bare_requests(rig, own), own)


async def steered_runs() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        rig.service()
        url = rig.peer("provider").output.split()[-1]
        steer = await rig.client()
        for name in ("openai", "anthropic"):
            model = Model(provider=name, name="m", base_url=url)
            tools = "lookup", "refund"
            await steer.define(Definition(name=name, system=SYSTEM, model=model, tools=tools))
            await steer.start(name, definition=name)

        loop = await steer.controller("openai")
        for name, (run, own) in framework_runs(url).items():
            steered = steered_run(pydantic_adapter, loop, lambda _, run=run: run())
            async for manner, ours, theirs in compared(cpu_of_awaited, steered, own):
                yield at_most(f"A run of {name}, {manner}", ours, theirs, ours.ms / theirs.ms, 1.4)
            yield await floor(rig, f"A run of {name}", own)

        own = {"base_url": url, "api_key": "none"}
        system = {"role": "system", "content": SYSTEM}
        sdks = {
            "openai": (openai_adapter, ask_openai, lambda c: ask_openai(c, system)),
            "anthropic": (
                anthropic_adapter,
                ask_anthropic,
                lambda c: ask_anthropic(c, system=SYSTEM),
            ),
        }
        with blocking.connect(rig.nats.url, actor="bench") as plain:
            for name, client in (
                ("openai", openai.AsyncOpenAI(**own)),
                ("openai", openai.OpenAI(**own)),
                ("anthropic", anthropic.AsyncAnthropic(**own)),
                ("anthropic", anthropic.Anthropic(**own)),
            ):
                (adapter, ask, ask_own), kind = sdks[name], type(client).__name__
                awaited = kind.startswith("Async")
                loop = await steer.controller(name) if awaited else plain.controller(name)
                measure = cpu_of_awaited if awaited else cpu_of_blocking
                steered = steered_run(adapter, loop, lambda turn, ask=ask: ask(turn.client))
                async for found in compared(measure, steered, partial(ask_own, client)):
                    yield added(f"A call of {kind}", *found)
                if awaited:
                    yield await floor(rig, f"A call of {kind}", partial(ask_own, client))
                if name == "openai":
                    yield await without_target(
                        f"A stream of {WORDS} words through {kind}",
                        measure,
                        steered_run(adapter, loop, lambda turn: read_stream(turn.client)),
                        partial(read_stream, client),
                    )
