"""Callers of a model that has a fallback: through loopsteer, or through LiteLLM's Router.

The Router has a venv of its own, so each side imports only what it needs.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time, time
from typing import Any

import openai

Call = Callable[[], Awaitable[object]]

CALLERS, EVERY = 50, 5.0  # in each process, and the seconds between one caller's calls
MESSAGES = [{"role": "user", "content": "go"}]
# The best that the Router's docs offer: no retry, a cooldown at the first failure, and as long a
# one as loopsteer's default hold.
ROUTERS = {"defaults": {}, "tuned": {"num_retries": 0, "allowed_fails": 0, "cooldown_time": 30}}
_OWN_COPIES = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"


@asynccontextmanager
async def through_loopsteer(definition: str, process: int) -> AsyncIterator[list[Call]]:
    from loopsteer.client import Controller, connect
    from loopsteer.client.adapters.openai import steered

    async def call(loop: Controller) -> None:
        async with steered(loop) as turn:
            await turn.client.chat.completions.create(model="m", messages=MESSAGES)

    async with connect(actor="bench") as steer:
        names = (f"{definition}-{process}-{n}" for n in range(CALLERS))
        yield [partial(call, await steer.start(name, definition=definition)) for name in names]


@asynccontextmanager
async def through_router(settings: str, primary: str, backup: str) -> AsyncIterator[list[Call]]:
    os.environ |= {f"LITELLM_LOCAL_{name}": "True" for name in _OWN_COPIES.split()}  # no fetching
    import litellm

    litellm.telemetry, litellm.suppress_debug_info = False, True
    models = [
        {
            "model_name": name,
            "litellm_params": {"model": "openai/gpt-4o", "api_base": url, "api_key": "none"},
        }
        for name, url in (("primary", primary), ("backup", backup))
    ]
    router = litellm.Router(
        model_list=models, fallbacks=[{"primary": ["backup"]}], **ROUTERS[settings]
    )
    yield [partial(router.acompletion, model="primary", messages=MESSAGES)] * CALLERS


async def added_cpu(call: Call, url: str) -> float:
    """In ms, over the same call with the bare SDK."""
    client = openai.AsyncOpenAI(base_url=url, api_key="none")
    bare = partial(client.chat.completions.create, model="m", messages=MESSAGES)

    async def cpu_of(call: Call, calls: int = 50) -> float:
        began = process_time()
        for _ in range(calls):
            await call()
        await asyncio.sleep(0.05)  # either side has work left in the background
        return (process_time() - began) / calls * 1e3

    return median([await cpu_of(call) - await cpu_of(bare) for _ in range(5)])


async def call_at(call: Call, moment: float) -> tuple[float, bool]:
    """How long it took, and whether it failed."""
    await asyncio.sleep(moment - time())
    began = time()
    [outcome] = await asyncio.gather(call(), return_exceptions=True)
    return time() - began, isinstance(outcome, Exception)


async def order_in(file: Path) -> Any:
    while not file.exists():
        await asyncio.sleep(0.05)
    return json.loads(file.read_text())


async def main(side: str, process: int, primary: str, backup: str, orders: Path) -> None:
    through = (
        through_router(side, primary, backup)
        if side in ROUTERS
        else through_loopsteer(side, process)
    )
    async with through as callers:
        for call in callers[:10]:
            await call()
        print("ready", flush=True)
        if process == 0:
            await order_in(orders.with_suffix(".cpu"))
            print("cpu", await added_cpu(callers[0], primary), "measured", flush=True)
        order = await order_in(orders.with_suffix(".calls"))
        first = order["begin"] + EVERY / CALLERS * process / order["processes"]
        calls = [
            call_at(call, first + EVERY * (lap + number / CALLERS))
            for lap in range(int(order["seconds"] / EVERY))
            for number, call in enumerate(callers)
        ]
        print("calls", json.dumps(await asyncio.gather(*calls)), "made", flush=True)


side, process, primary, backup, orders = sys.argv[1:]
asyncio.run(main(side, int(process), primary, backup, Path(orders)))
