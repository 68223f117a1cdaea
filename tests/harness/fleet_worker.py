"""One process of a fleet's agents, on every adapter. It prints a line of JSON for each run.

It works for the definition that its file of orders names, and changes over when that does.
"""

import asyncio
import json
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from loopsteer.client import connect
from tests.harness.fleet import RUNS_A_SECOND, STEPS
from tests.harness.steering import FRAMEWORKS, SDKS


async def work(steer, definition, number, agents, kind):
    framework, pace = kind(streamed=number % 2 == 1), agents / RUNS_A_SECOND
    apis = [api for api in ("openai", "anthropic") if api in kind.apis]
    mode = apis[number // 2 % len(apis)]
    loop = await steer.start(f"{definition}-{number}", definition=definition, mode=mode)
    print(json.dumps({"definition": definition, "started": loop.id}), flush=True)

    async def refund() -> str:
        run["tools"] += 1
        await asyncio.sleep(pace / (STEPS + 1))
        return "refunded"

    agent = framework.agent(refund)
    await asyncio.sleep(pace / (STEPS + 1) * number / agents)
    while True:
        run = {"definition": definition, "loop": loop.id, "adapter": kind.__name__, "tools": 0}
        try:
            async with framework.steered(loop) as turn:
                await framework.run(agent)
            run["model"] = turn.model.name
        except Exception as error:
            run["error"] = repr(error)
        print(json.dumps(run), flush=True)
        await asyncio.sleep(pace / (STEPS + 1))


async def main(orders, first, processes, agents):
    numbers, definition, working = range(first, agents, processes), "", asyncio.gather()
    async with connect(actor=f"worker-{first}") as steer:
        print("ready", flush=True)
        while True:
            if (ordered := orders.read_text()) != definition:
                working.cancel()
                with suppress(asyncio.CancelledError):
                    await working
                definition, kinds = ordered, cycle(FRAMEWORKS + SDKS)
                own = numbers if definition else ()
                working = asyncio.gather(
                    *(work(steer, definition, n, agents, next(kinds)) for n in own)
                )
            await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
