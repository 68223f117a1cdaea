"""A bad prompt goes to a quarter of the agents, their customers dislike it, and it is taken back.

The model and the customers are made up, so it needs no API key.

python examples/canary/run.py
"""

import asyncio
import random
import subprocess
import sys
from uuid import uuid4

from loopsteer.client import Controller, Steer, connect

GOOD = "You handle refunds, and you name the order in every answer."
BAD = "You handle refunds. Be as brief as you can."
HELPDESK = {
    "name": "helpdesk",
    "model": {"provider": "mock", "name": "mock-large", "price": {"input": 3, "output": 15}},
    "guard": {"steps": [25, 50], "watch": {"score:helpful": 0.05}},
}


def answer(system: str) -> str:
    return "Order 7 is refunded." if "name the order" in system else "Done."


async def work(steer: Steer, loop: Controller, stop: asyncio.Event) -> None:
    while not stop.is_set():
        async with loop.turn() as turn:
            await asyncio.sleep(random.uniform(0.3, 0.6))
            said = answer(turn.system)
            turn.record(usage={"input_tokens": 40, "output_tokens": len(said.split())})
        thumbs_up = random.random() < (0.9 if "Order" in said else 0.3)
        await steer.score(loop.id, turn.id, "helpful", thumbs_up)


async def main() -> None:
    async with connect() as steer:
        await steer.define(HELPDESK | {"system": GOOD}, percent=100)
        loops = [await steer.start(key=str(uuid4()), definition="helpdesk") for _ in range(60)]
        stop = asyncio.Event()
        agents = asyncio.gather(*(work(steer, loop, stop) for loop in loops))
        print(f'60 agents run on "{GOOD}"\nSomeone changes that to "{BAD}"', flush=True)
        # `again` is for a second run of this example, since what was taken back stays back.
        await steer.define(HELPDESK | {"system": BAD}, again=True)
        print("A quarter of them get it. No turn fails, but customers vote.\n", flush=True)
        while (it := (await steer.rollout_status("helpdesk")).definition.rollout) and it.canary:
            await asyncio.sleep(0.2)
        stop.set()
        await agents
        await steer.await_rollout("helpdesk")
        print("With nobody watching, it is gone again:\n$ loopsteer rollout helpdesk", flush=True)
        command = sys.executable, "-m", "loopsteer.cli", "rollout", "helpdesk"
        await asyncio.to_thread(subprocess.run, command, check=True)
        print(flush=True)
        await asyncio.gather(*(loop.stop() for loop in loops))


if __name__ == "__main__":
    asyncio.run(main())
