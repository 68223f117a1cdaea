"""What the frameworks' differential tests share: a list of features, a tool and a schema."""

import re
from functools import partial

import pydantic
import pytest

from tests.harness.differential import ReplayingLlm

_BY_CHANCE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|datetime\.datetime\(.*?\)"
    r"|created_at=[\d.]+|history_digest='\w+'"  # a digest covers the messages' times
)


class Features:
    """A decorator that collects programs, each to be run on each API."""

    def __init__(self, apis):
        self._apis, self._cases = apis, []

    def __call__(self, *script, apis=None, **settings):
        """`script` has the tools that the model calls. The model is made with `settings`."""

        def add(program):
            self._cases += [
                pytest.param(program, script, settings, api, id=f"{program.__name__}-{api}")
                for api in apis or self._apis
            ]

        return add

    def each(self, test):
        return pytest.mark.parametrize(("program", "script", "settings", "api"), self._cases)(test)


class Verdict(pydantic.BaseModel):
    """A verdict."""

    paid: bool


def lookup() -> str:
    """Looks."""
    return "paid"


def without_chance(result):
    """A result as text, without the ids and times that differ between any two runs."""
    return _BY_CHANCE.sub("", repr(result))


def fitted(body):
    """What is changed in any request, since some servers of OpenAI's APIs insist on it."""
    if "max_tokens" in body and body["model"].startswith("gpt"):
        body["max_completion_tokens"] = body.pop("max_tokens")
    for item in body["input"] if isinstance(body.get("input"), list) else ():
        if item.get("role") == "assistant":
            item.setdefault("type", "message")


@pytest.fixture(name="llm")
async def replaying_llm():
    async with ReplayingLlm() as llm:
        llm.text = '{"paid": true}'
        llm.arguments = {name: {"paid": True} for name in ("Verdict", "final_result")}
        fill_in = llm.edit

        def edit(answer):
            fill_in(answer)
            if answer.get("object") == "response":  # LangChain parses only if the format is echoed
                answer["text"] = llm.requests[-1].body.get("text")

        llm.edit = edit
        yield llm


async def compare(steered, agent_on, llm, loop, script, program, *models):
    """Runs a program unsteered on the first model, and then in a block on each of them."""

    async def run(model):
        llm.script = [*script]
        return without_chance(await program(agent_on(model)))

    async def in_block(model):
        async with steered(loop):
            return await run(model)

    for model in models:
        await llm.compare(partial(run, models[0]), partial(in_block, model), expected=fitted)
