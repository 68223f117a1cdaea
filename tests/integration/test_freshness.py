"""A replica that has not heard of a record yet still answers as if it had."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from loopsteer.events.record import encode
from loopsteer.events.turn_ids import new_turn_id
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT

SET_MODE = "cmd.set_mode.a.ana", {"mode": "review"}
START = "cmd.start.b.ana", {"definition": "assistant"}
OTHER = {"definition": replace(ASSISTANT, name="other")}
DEFINE = "cmd.define.other.ana", encode(OTHER)
DEFINE_AT_1 = DEFINE[0], encode(OTHER | {"if_version": 1})
OVERRIDE = "cmd.override.o.ana", {"select": {"labels": {"x": "y"}}, "set": {"mode": "triage"}}
TURN = "cmd.turn_start.a.bot", {"turn": "t", "lease": 600}

# A command through another replica, a request to this one, and a part of its due reply.
CASES = {
    "a query": (SET_MODE, ("query.handle.a",), '"mode": "review"'),
    "a change": (START, ("cmd.set_mode.b.ana", {"mode": "review"}), '"ok": true'),
    "a no-op": (SET_MODE, ("cmd.set_mode.a.ana", {"mode": "work"}), '"version": 3'),
    "a start": (DEFINE, ("cmd.start.b.ana", {"definition": "other"}), '"ok": true'),
    "a definition": (DEFINE, DEFINE_AT_1, '"changed": false'),
    "a revert": (OVERRIDE, ("cmd.revert.o.ana",), '"ok": true'),
    "a turn's start": (SET_MODE, TURN, '"mode": "review"'),
    "a client's turn": (SET_MODE, (TURN[0], {"turn": new_turn_id()}), '"mode": "review"'),
    "a stop": (TURN, ("cmd.stop.a.ana",), '"status": "stopping"'),
    "a list of turns": (TURN, ("query.turns.a", {"open": True}), '"turn": "t"'),
}


async def copy_last(stream, source, target):
    streams, name = source.nats.jsm(), getattr(source.subjects, stream)
    last = await streams.get_msg(name, (await streams.stream_info(name)).state.last_seq)
    await target.nats.jetstream().publish(
        last.subject.replace(source.prefix, target.prefix), last.data
    )


@pytest.mark.parametrize(("earlier", "request_", "due"), CASES.values(), ids=CASES)
async def test_an_answer_reflects_what_another_replica_has_just_acknowledged(
    site, new_site, earlier, request_, due
):
    """The other replica has a journal of its own, so that it takes none of this one's requests."""
    other = await new_site()
    await other.serve()
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        await other.ask("cmd.define.assistant.ana", encode({"definition": ASSISTANT}))
        await copy_last("journal_stream", other, site)
        await other.ask("cmd.start.a.ana", {"definition": "assistant"})
        await copy_last("journal_stream", other, site)
        await site.ask("query.turns.a")

        # Until it is released, it hears no record of that stream, nor where the stream ends.
        lagging = "turns_stream" if earlier is TURN else "journal_stream"
        name = getattr(site.subjects, lagging)
        markers = f" $JS.ACK.{name}.".encode(), f".STREAM.INFO.{name} ".encode()
        proxy.hold = lambda line: any(marker in line for marker in markers)
        assert (await other.ask(*earlier))["ok"]
        await copy_last(lagging, other, site)
        asking = asyncio.create_task(site.ask(*request_))
        await asyncio.wait([asking], timeout=0.2)
        proxy.release()
        assert due in json.dumps(await asking)
