import asyncio

import pytest

from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link


@pytest.mark.parametrize("steps", range(8))
async def test_a_link_closes_at_any_step_of_a_reconnect(nats_url, steps):
    async def close_while_reconnecting():
        async with Link.open(Endpoint(server=nats_url)) as link:
            await link.nats.force_reconnect()
            for _ in range(steps):
                await asyncio.sleep(0)
        return link.closed.is_set()

    await asyncio.wait([closing := asyncio.create_task(close_while_reconnecting())])
    assert not closing.cancelled()
    assert closing.result()
