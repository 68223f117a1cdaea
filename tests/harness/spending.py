"""Loops whose every request costs a cent, and runs that spend as a loop of one's own would."""

import asyncio
import struct
import time

from loopsteer.client import Definition, Model, SpendLimitExceeded
from loopsteer.events.model import Price
from tests.harness.waiting import collect

CENT = 0.01
USAGE = {"input_tokens": 5, "output_tokens": 2}  # as the mock provider has it


def priced(name, cents, url="http://127.0.0.1:1"):
    price = None if cents is None else Price(input=0, output=cents * CENT * 1e6 / 2)
    return Model(provider="mock", name=name, base_url=f"{url}/{name}", price=price)


def shop(url="http://127.0.0.1:1", model="dear", **terms):
    costs = {"dear": 1, "backup": 2, "cheap": 0.1, "cheaper": 0.01, "free": 0, "unpriced": None}
    models = {name: priced(name, cents, url) for name, cents in costs.items()}
    return Definition(name="shop", model=model, models=models, **terms)


async def ask(run, during=None):
    """Makes one request, and returns the name of the model that it went to."""
    request = await asyncio.wrap_future(run.request())
    await (during() if during else asyncio.sleep(0))
    request.turn.record(usage=USAGE)
    request.succeeded()
    return request.turn.model.name


async def spend(loop, requests=1000, in_each_run=1000, during=None):
    """Returns the models of the requests that were made before one was refused."""
    made = []
    try:
        while len(made) < requests:
            async with loop.run() as run:
                for _ in range(min(in_each_run, requests - len(made))):
                    made.append(await ask(run, during))
    except SpendLimitExceeded:
        pass
    return made


async def report_of(steer, name="team", loop=None):
    return next(it for it in await collect(steer.spend_limits(loop=loop)) if it.name == name)


def zone_whose_hour_ends(folder, seconds):
    """Writes a time zone's file. Returns its name, and when its hour ends."""
    end = int(time.time() + seconds) + 1
    name = f"Soon{end}"
    counts, local_time = (
        struct.pack(">6l", 0, 0, 0, 0, 1, 4),
        struct.pack(">lbb", -end % 3600, 0, 0),
    )
    (folder / name).write_bytes(b"TZif" + bytes(16) + counts + local_time + b"SOO\0")
    return name, end
