"""A process of agents that ask a model as fast as their spend limit lets them."""

import asyncio
import sys

from loopsteer.client import SpendLimitExceeded, connect
from loopsteer.client.adapters.openai import steered

LEASE = 6  # seconds, so that a killed process is soon known to be


async def race(loop, requests):
    while True:
        try:
            async with steered(loop, lease=LEASE) as turn:
                for _ in range(requests):
                    await turn.client.chat.completions.create(
                        model="m", messages=[{"role": "user", "content": "go"}]
                    )
        except SpendLimitExceeded:
            await asyncio.sleep(0.5)


async def main(name, agents):
    async with connect(actor=name) as steer:
        labels = {"team": "race"}
        loops = [
            await steer.start(f"{name}-{n}", definition="shop", labels=labels)
            for n in range(agents)
        ]
        print("ready", flush=True)
        await asyncio.gather(*(race(loop, (1, 3, 50)[n % 3]) for n, loop in enumerate(loops)))


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
