"""A client of many loops hears their records at once, and hears no other loop's."""

import asyncio
import json
import os

import pytest
from msgspec.structs import replace

from loopsteer.client import TurnInterrupted
from loopsteer.events.commands import SetMode, Start
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

HELD = int(os.environ.get("HELD_LOOPS", "40"))


async def hold(agent, count=HELD):
    """Starts loops, and waits until one answer confirms them all."""
    loops = [await agent.start(f"l{n}", definition="assistant") for n in range(count)]
    await until(lambda: all(loop._feed._shared for loop in loops))
    return loops


def overheard(proxy):
    messages = []
    proxy.edit = lambda message: messages.append(message) or message
    return messages


@pytest.fixture
def no_routine_answers(monkeypatch):
    """A question waits until there is news."""
    monkeypatch.setattr("loopsteer.services.queries.news._HOLD", 600)
    monkeypatch.setattr("loopsteer.services.api.intake.BUDGET", 600)
    monkeypatch.setattr("loopsteer.client.records.following._LOST_AFTER", 600)


def is_question(line):
    return b".query.news" in line


async def test_it_hears_no_other_loop_and_one_small_question_confirms_its_own(site, steer):
    async with Proxy(site.url) as proxy, site.connect(proxy.url) as agent:
        loops = await hold(agent)
        messages = overheard(proxy)
        others = [f"other{n}" for n in range(100)]
        await steer.command_each(dict.fromkeys(others, Start(definition="assistant")))
        await steer.command_each(dict.fromkeys(["l7", *others], SetMode(mode="review")))
        since = asyncio.get_running_loop().time()
        await until(lambda: max(loop._feed.confirmed_at for loop in loops) > since)
        assert min(loop._feed.confirmed_at for loop in loops) > since
        assert [loop.id for loop in loops if loop.mode == "review"] == ["l7"]
        assert not any(b"other" in message for message in messages)
        assert sum(map(len, messages)) < 10_000
        assert len(agent._caller.link.nats._subs) == 1


@pytest.mark.usefixtures("no_routine_answers")
async def test_records_come_once_and_in_order_and_an_interrupt_needs_no_routine_check(
    site, steer, monkeypatch
):
    monkeypatch.setattr("loopsteer.services.queries.news._MOST", 3)  # so that it takes pages
    agent = await site.client()
    loops = await hold(agent)
    updates = loops[3].updates()
    first = asyncio.create_task(anext(updates))
    await asyncio.sleep(0)
    async with asyncio.timeout(30):
        for mode in ("review", "work") * 3:
            await steer.command_each({f"l{n}": SetMode(mode=mode) for n in range(8)})
        seen = [await first] + [await anext(updates) for _ in range(5)]
        assert [handle.version for handle in seen] == [2, 3, 4, 5, 6, 7]
        late = await agent.start("late", definition="assistant")
        with pytest.raises(TurnInterrupted):
            async with late.turn():
                await site.ask("cmd.interrupt.late.ana")
                await asyncio.sleep(60)


@pytest.mark.parametrize("lost", [is_question, lambda line: line.startswith(b"MSG _INBOX")])
async def test_a_lost_question_or_answer_loses_no_record(site, steer, lost):
    async with Proxy(site.url) as proxy, site.connect(proxy.url) as agent:
        loops = await hold(agent)
        dropped = []
        proxy.drop = lambda line: lost(line) and not dropped and not dropped.append(line)
        await until(lambda: dropped)
        await site.ask("cmd.set_mode.l7.ana", {"mode": "review"})
        await until(lambda: loops[7].mode == "review")


async def test_a_new_replica_learns_the_loops_and_answers_for_one_that_goes_silent(site):
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        agent = await site.client()
        await agent.define(ASSISTANT)
        loops = await hold(agent)
        questions = await site.nats.subscribe(site.subjects.query("news"))
        await site.flush()
        await site.serve()
        async for question in questions.messages:
            if not json.loads(question.data).get("answered"):
                break
        await until(lambda: all(loop._feed._shared for loop in loops))
        gaps = agent._caller.gaps
        proxy.drop = lambda line: line.startswith(b"PUB _INBOX.ana")
        await site.nats.publish(f"{site.prefix}.cmd.set_mode.l7.ana", b'{"mode": "review"}')
        await until(lambda: loops[7].mode == "review")
        assert agent._caller.gaps == gaps


async def test_a_change_during_a_reconnect_is_found(site, steer):
    agent = await site.client()
    loops = await hold(agent)
    await agent._caller.link.nats.force_reconnect()
    await site.ask("cmd.set_mode.l7.ana", {"mode": "review"})
    await until(lambda: loops[7].mode == "review" and all(loop._feed._shared for loop in loops))


async def test_a_loop_that_the_client_lets_go_is_no_longer_sent(site, steer):
    await steer.define(replace(ASSISTANT, name="brief", idle=0.2))
    async with Proxy(site.url) as proxy, site.connect(proxy.url) as agent:
        loops = await hold(agent)
        messages = overheard(proxy)
        await agent.start("brief", definition="brief")
        await until(lambda: any(b'"leave":["brief"]' in message for message in messages))
        for name in ("brief", "l7"):
            await site.ask(f"cmd.set_mode.{name}.ana", {"mode": "review"})
        await until(lambda: loops[7].mode == "review")
        assert not any(b"loop.brief.2" in message for message in messages)


@pytest.mark.parametrize("count", [1, HELD])
@pytest.mark.usefixtures("no_routine_answers")
async def test_a_fleet_wide_record_brings_a_status_at_once(site, steer, count, monkeypatch):
    monkeypatch.setattr("loopsteer.client.records.feeds.HEAD_CHECK", 600)
    agent, heads = await site.client(), []
    agent._feeds.on_status.append(lambda status: heads.append(status.head))
    loops = [await agent.start(f"l{n}", definition="assistant") for n in range(count)]
    await until(lambda: heads and (count == 1 or all(loop._feed._shared for loop in loops)))
    await steer.start("other", definition="assistant", labels={"a": "b"})
    position = await site.journal_length() + 1
    await steer.override("inc", selector="a=b", model="backup")
    await until(lambda: heads[-1] >= position)
