"""Looks at the models' health whenever there is news of trouble, and else once a second."""

import asyncio
from contextlib import suppress
from time import monotonic

from ..jetstream.stream import WAIT
from ..writing.failovers import Failovers

_GATHER = 0.1  # seconds for other clients' reports to come in, before a decision
_IN_TROUBLE, _ALL_WELL = 0.2, 1.0  # between looks
_FORGET_EVERY = 5.0


async def watch_models(failovers: Failovers) -> None:
    health, forgot_at = failovers.health, monotonic()
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_IN_TROUBLE if health.failing else _ALL_WELL):
                await health.news.wait()
            await asyncio.sleep(_GATHER)
        health.news.clear()
        await health.take_in_ends()
        if monotonic() - forgot_at > _FORGET_EVERY:
            health.forget()
            forgot_at = monotonic()
        if not await failovers.review():
            await asyncio.sleep(WAIT)
