import asyncio

import pytest

from tests.harness.receivers import Notify


@pytest.fixture
def notify(site, spawn, tmp_path):
    async def notify(*options, env=None):
        process = Notify(tmp_path, "--server", site.url, "--prefix", site.prefix, *options, env=env)
        return await asyncio.to_thread(spawn, process)

    return notify
