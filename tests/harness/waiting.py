import asyncio
import inspect
from contextlib import contextmanager
from time import monotonic

import pytest

from loopsteer.client import ChangeError


async def until(condition, timeout=60):
    """Waits for a condition, and returns its value."""
    began = monotonic()
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(min(0.01 + (monotonic() - began) / 20, 0.2))


async def collect(items):
    return [item async for item in items]


async def in_parallel(jobs, at_once=64):
    jobs = iter(jobs)

    async def work():
        for job in jobs:
            await job

    await asyncio.gather(*(work() for _ in range(at_once)))


@contextmanager
def refused(kind, **details):
    with pytest.raises(ChangeError) as raised:
        yield raised
    assert raised.value.kind == kind, raised.value
    assert raised.value.message
    assert {name: getattr(raised.value, name) for name in details} == details


@contextmanager
def patient(steer):
    """For the steps that must succeed, on a client whose short timeout is for one that fails."""
    short, steer._caller.timeout = steer._caller.timeout, 30
    try:
        yield
    finally:
        steer._caller.timeout = short


async def stuck(loop, **options):
    """A turn that runs until it is interrupted."""
    entered = asyncio.Event()

    async def run():
        async with loop.turn(**options):
            entered.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(run())
    await entered.wait()
    return task
