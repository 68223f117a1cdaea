"""Turn records that wait together are stored as one message, and read as single records."""

import asyncio
import json
from collections import Counter
from datetime import timedelta

from loopsteer.events.queries import GetTurnJournal
from loopsteer.events.replies import JournalPage
from loopsteer.events.turn_ids import new_turn_id
from loopsteer.services.jetstream import directory, turns_tail
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until

LOOPS = [f"l{number}" for number in range(12)]


async def start_loops(steer):
    await steer.define(ASSISTANT)
    for name in LOOPS:
        await steer.start(name, definition="assistant")


async def take_turns(site, turn, loops=LOOPS):
    """One turn on each loop, all at once."""
    for verb, body in (("turn_start", {}), ("turn_end", {"outcome": "done"})):
        asks = (site.ask(f"cmd.{verb}.{name}.bot", body | {"turn": turn}) for name in loops)
        assert all(reply["changed"] for reply in await asyncio.gather(*asks))


async def messages(site):
    return (await site.nats.jsm().stream_info(site.subjects.turns_stream)).state.messages


async def turn_records(steer, **options):
    entries = await collect(steer.journal(turns=True, **options))
    return [entry for entry in entries if entry.record.kind == "turn"]


async def test_many_records_share_a_message_and_a_reader_resumes_at_any_of_them(site, steer):
    await start_loops(steer)
    for turn in "abc":
        await take_turns(site, turn)
    entries = await turn_records(steer)
    assert len(entries) == 72 > 2 * await messages(site)
    assert [entry.aggregate for entry in entries] == [entry.record.subject for entry in entries]
    for place, entry in enumerate(entries[:-1], 1):
        assert (await turn_records(steer, after=entry.position))[0] == entries[place]
    assert [row.turns for row in await collect(steer.usage())] == [36]
    with refused("journal_replaced"):  # a cursor of 0.2.0's, which counted messages
        cursor = GetTurnJournal(after=3, journal_id=entry.journal_id.partition("-")[0])
        await steer.query(cursor, JournalPage)


async def test_bundled_records_are_exported_proved_and_restored(site, steer, new_site, tmp_path):
    await start_loops(steer)
    await take_turns(site, "a")
    turns, journal, checkpoint = (tmp_path / name for name in ("turns", "journal", "checkpoint"))
    checkpoint.write_text((await site.cli("checkpoint")).stdout)
    turns.write_text((await site.cli("export", "--turns")).stdout)
    journal.write_text((await site.cli("export")).stdout)
    copy = await new_site()
    await copy.cli("restore", journal, "--turns", turns, "--checkpoint", checkpoint, check=True)
    await copy.serve()
    for each in (site, copy):
        proof = await each.cli("verify", "--checkpoint", checkpoint, "--json", check=True)
        assert json.loads(proof.stdout)["turns"]["checkpointed"] >= 24


async def test_a_new_replica_finds_a_loops_old_turns_by_the_directory(site, monkeypatch):
    monkeypatch.setattr(directory, "WRITE_AFTER", 30)
    steer, mark = await site.client(), site.subjects.turns("directory.until")

    async def is_written():
        info = await site.nats.jsm().stream_info(site.subjects.turns_stream, subjects_filter=mark)
        return info.state.subjects

    async with site.replica():
        await start_loops(steer)
        for turn in "abc":
            await take_turns(site, turn)
        await until(is_written)
        await take_turns(site, "lone", ["l3"])
        await take_turns(site, "d")  # too few for the directory
        await take_turns(site, "last", ["l4"])
        before = await collect(steer.turns("l3"))
    assert [turn.turn + turn.outcome for turn in before] == [
        f"{turn}done" for turn in ("a", "b", "c", "lone", "d")
    ]
    monkeypatch.setattr(turns_tail, "OPEN_WITHIN", timedelta())  # so it tails none of them
    async with site.replica():
        page, paged = {"next": 0}, []
        while page["next"] is not None:
            page = await site.ask("query.turns.l3", {"limit": 2, "after": page["next"]})
            paged += [turn["turn"] for turn in page["turns"]]
        assert paged == [turn.turn for turn in before]
        assert await collect(steer.turns("l3")) == before
        for turn in "bd":
            again = await site.ask("cmd.turn_start.l5.bot", {"turn": turn})
            assert again["error"]["kind"] == "turn_ended"
        assert len(await turn_records(steer)) == 100


async def test_a_start_and_an_end_that_two_replicas_store_are_one_record_each(site):
    steer = await site.client()
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        await start_loops(steer)
        for turn, (verb, body) in enumerate([("start", {}), ("end", {"outcome": "done"})]):
            if verb == "end":
                await site.ask("cmd.turn_start.l0.bot", {"turn": str(turn)})
            command = f"cmd.turn_{verb}.l0.bot", body | {"turn": str(turn), "command_id": verb}
            proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.turns.".encode())
            asks = [asyncio.create_task(site.ask(*command))]
            await until(lambda: proxy.held)
            before = await messages(site)
            async with site.replica():
                while await messages(site) == before:  # until a resend reaches the other one
                    asks.append(asyncio.create_task(site.ask(*command)))
                    await asyncio.wait(asks[-1:], timeout=0.05)
            proxy.release()
            assert all(reply["changed"] for reply in await asyncio.gather(*asks))
            assert await messages(site) > before + 1
        entries = await turn_records(steer)
        stored = Counter((entry.record.data.turn, entry.record.action) for entry in entries)
        assert stored == {("0", "started"): 1, ("1", "started"): 1, ("1", "ended"): 1}
        assert not await turn_records(steer, after=entries[-1].position)


async def test_a_lone_turn_is_stored_without_asking_first_where_the_stream_ends(site):
    steer = await site.client()
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        await steer.define(ASSISTANT)
        await steer.start("a", definition="assistant")
        question, turn = f".STREAM.INFO.{site.subjects.turns_stream} ".encode(), new_turn_id()
        for verb, body in (("turn_start", {}), ("turn_end", {"outcome": "done"})):
            await site.ask("query.turns.a")
            proxy.hold = lambda line: question in line
            assert (await site.ask(f"cmd.{verb}.a.bot", body | {"turn": turn}))["ok"]
            proxy.release()
