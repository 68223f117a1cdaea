"""Two replicas decide on one aggregate at the same moment, and NATS takes one record."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeModel
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT, numbered
from tests.harness.waiting import collect, until


@pytest.fixture
async def race(site):
    """Sends commands until each of two replicas has an append on its way, and lets both arrive."""
    async with AsyncExitStack() as stack:
        proxies = [await stack.enter_async_context(Proxy(site.url)) for _ in range(2)]
        for proxy in proxies:
            await stack.enter_async_context(site.replica(proxy.url))

        async def held(command):
            """NATS picks a replica at random. With so many commands, each gets one."""
            before = [len(proxy.held) for proxy in proxies]
            sent = asyncio.gather(*map(command, range(40)), return_exceptions=True)
            await until(lambda: all(len(p.held) > n for p, n in zip(proxies, before, strict=True)))
            return sent

        async def race(command):
            for proxy in proxies:
                proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.journal.".encode())
            # An idle replica would also expect the stream's end, which alone would stop the loser.
            busy = await held(lambda _: site.ask("cmd.start.busy.ana", {"definition": "assistant"}))
            sent = await held(command)
            for proxy in proxies:
                proxy.release()
            await busy
            return await sent

        yield race


async def records_of(site, aggregate):
    """Counted by NATS, so that a record which the replicas refuse to fold counts too."""
    subject = site.subjects.journal(aggregate)
    info = await site.nats.jsm().stream_info(site.subjects.journal_stream, subjects_filter=subject)
    return info.state.subjects[subject]


@pytest.fixture
async def steer(site, race):
    steer = await site.client()
    await steer.define(ASSISTANT)
    return steer


async def test_of_racing_compare_and_swaps_one_wins(site, loop, race):
    results = await race(lambda n: loop.change(ChangeModel(numbered(n)), if_version=1))
    outcomes = sorted(getattr(result, "kind", "applied") for result in results)
    assert await records_of(site, "loop.a") == 2
    assert outcomes == ["applied"] + ["version_conflict"] * 39


async def test_the_loser_of_a_race_decides_again_so_that_no_change_is_lost(steer, loop, race):
    await race(lambda n: loop.change(ChangeModel(numbered(n))))
    records = await collect(steer.history("a", after=1))
    assert [record.version for record in records] == [*range(2, 42)]
    assert {record.data.model.name for record in records} == {f"m{n}" for n in range(40)}


async def test_racing_starts_make_one_loop(site, steer, race):
    loops = await race(lambda _: steer.start("a", definition="assistant"))
    assert await records_of(site, "loop.a") == 1
    assert {loop.version for loop in loops} == {1}


async def test_a_command_that_reaches_two_replicas_at_once_is_applied_once(site, steer, race):
    revised = replace(ASSISTANT, system="Be brief.")
    await race(lambda _: steer.define(revised, command_id="once"))
    assert await records_of(site, "definition.assistant") == 2
    assert (await steer.definition("assistant")).definition.system == "Be brief."
