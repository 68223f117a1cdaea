"""Which turns an override's sweep interrupts, and how its records are stored."""

import asyncio

import pytest

from loopsteer.client import TurnInterrupted
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream.setup import journal_config, open_stream
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from tests.harness.processes import NEWEST_NATS, Nats
from tests.harness.waiting import stuck


async def test_new_terms_interrupt_a_turn_that_the_earlier_ones_left_as_it_was(steer, loop):
    turn = await stuck(loop)
    await steer.override("inc", all=True, model=loop.current.model_alias)
    await steer.await_override("inc", done=lambda report: not report.sweeping)
    await steer.override("inc", all=True, model="backup", interrupt=True, wait=60)
    with pytest.raises(TurnInterrupted):
        await turn


async def test_bulk_appends_that_come_one_by_one_fill_their_batches(spawn, tmp_path):
    server = spawn(Nats(tmp_path, program=NEWEST_NATS))
    async with Link.open(Endpoint(server=server.url)) as link:
        stream, _ = await open_stream(link, journal_config(Subjects(), 1) | {"allow_atomic": True})
        async with asyncio.TaskGroup() as appends:
            for number in range(200):
                subject = f"loopsteer.journal.loop.l{number}"
                appends.create_task(stream.append(subject, b"{}", is_bulk=True))
                await asyncio.sleep(0)
        stored = [await link.nats.jsm().get_msg("LOOPSTEER", at) for at in (1, 128, 129, 200)]
        assert [it.headers["Nats-Batch-Sequence"] for it in stored] == ["1", "128", "1", "72"]
