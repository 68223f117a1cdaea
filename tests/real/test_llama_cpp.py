"""Every adapter against llama.cpp's server. The model is too small to call tools."""

import asyncio

import pytest

from loopsteer.client import Definition, Model
from loopsteer.client.wire.probe import probe
from loopsteer.events.model import Sampling
from loopsteer.events.turn import Failure
from tests.harness.processes import ROOT, Process, free_port
from tests.harness.steering import FRAMEWORKS, SDKS, on_each_api
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

FOLDER, TOKENS = ROOT / "build/real", 8


class Llama(Process):
    def __init__(self, name, folder):
        self.name, self.port = name, free_port()
        command = [FOLDER / "llama-server", "--model", FOLDER / "model.gguf", "--alias", name]
        command += ["--host", "127.0.0.1", "--port", self.port, "--threads", 1, "--ctx-size", 2048]
        super().__init__(command, folder / f"{name}.log", "listening on")

    def model(self, api):
        return Model(
            provider="llama.cpp",
            name=self.name,
            api_format=api,
            base_url=f"http://127.0.0.1:{self.port}{'' if api == 'anthropic' else '/v1'}",
            sampling=Sampling(max_tokens=TOKENS, temperature=0),
        )


async def ready(server):
    async def answers():
        return await probe(server.model("openai")) is None

    await until(answers, 90)
    return server


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    server = Llama("smol", tmp_path_factory.mktemp("llama")).start()
    yield asyncio.run(ready(server))
    server.kill()


def lookup() -> str:
    return "paid"


async def define(steer, name, first, second=None, system="Answer in one word."):
    models = {"first": first} | ({"second": second} if second else {})
    fallbacks = {"first": ("second",)} if second else {}
    await steer.define(
        Definition(name=name, system=system, model="first", models=models, fallbacks=fallbacks)
    )
    return await steer.start(name, definition=name)


@on_each_api()
async def test_a_run_is_answered_and_recorded(steer, llama, work, api):
    await define(steer, "a", llama.model(api))
    await work(lookup)
    [turn] = await collect(steer.turns("a"))
    assert (turn.outcome, turn.served_model, turn.usage["requests"]) == ("done", "smol", 1)
    assert turn.usage["input_tokens"] > 10 and 0 < turn.usage["output_tokens"] <= TOKENS


@on_each_api()
async def test_a_conversation_goes_on_in_a_second_turn(steer, llama, framework, api):
    loop, history = await define(steer, "a", llama.model(api)), None
    for _ in range(2):
        async with framework.steered(loop):
            history = await framework.run(framework.agent(), history)
    first, second = [turn.usage async for turn in steer.turns("a")]
    assert second["input_tokens"] > first["input_tokens"]


@on_each_api(*SDKS)
async def test_a_prompt_that_is_too_long_is_the_callers_fault(steer, llama, framework, api):
    model = llama.model(api)
    loop = await define(steer, "a", model, system="word " * 3000)
    with pytest.raises(Exception, match="context"):
        async with framework.steered(loop):
            await framework.run(framework.agent())
    assert (await anext(steer.turns("a"))).failure == Failure("context_length", 400)


async def test_no_run_fails_when_one_of_two_servers_is_killed(steer, llama, spawn, tmp_path):
    doomed, served = await ready(spawn(Llama("doomed", tmp_path))), {}

    async def keep_working(kind):
        framework, name, api = kind(False), kind.__name__.lower(), kind.apis[-1]
        loop = await define(steer, name, doomed.model(api), llama.model(api))
        while served.setdefault(name, []).count("smol") < 2:
            async with framework.steered(loop) as turn:
                await framework.run(framework.agent())
            served[name].append(turn.model.name)

    async with asyncio.TaskGroup() as agents:
        for kind in FRAMEWORKS + SDKS:
            agents.create_task(keep_working(kind))
        await until(lambda: sum("doomed" in each for each in served.values()) == 5, 90)
        doomed.kill()
    failures = {turn.failure for name in served async for turn in steer.turns(name)}
    assert failures == {None, Failure("connection")}
