"""A client's cache holds the conversations that are awake, and not all that it ever had."""

import sqlite3
from contextlib import closing

from msgspec.structs import replace

from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until


async def test_a_loop_leaves_the_cache_once_no_process_needs_it(site, steer, tmp_path):
    def cached():
        with closing(sqlite3.connect(tmp_path / f"{site.prefix}.sqlite3")) as db:
            return {loop for (loop,) in db.execute("SELECT id FROM loops")}

    async def start(client, name, definition):
        loop = await client.start(name, definition=definition)
        assert name in cached()
        return loop

    await steer.define(replace(ASSISTANT, name="brief", idle=0.1))
    await steer.define(replace(ASSISTANT, name="offline", idle=0.1, start_offline=True))
    other, agent = await site.client(cache=tmp_path), await site.client(cache=tmp_path)
    shared = await start(other, "shared", "brief")
    async with site.connect(cache=tmp_path) as gone:
        await start(gone, "left", "brief")
    await start(agent, "lasting", "assistant")
    await (await start(agent, "strict", "offline")).set_mode("review")
    for name, definition in ("shared", "brief"), ("plain", "offline"), ("over", "brief"):
        await start(agent, name, definition)
    await until(lambda: cached().isdisjoint({"left", "plain", "over"}))
    assert cached() == {shared.id, "lasting", "strict"}
