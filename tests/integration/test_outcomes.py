"""Applied, refused and unknown stay apart when messages are late or lost."""

import asyncio

import pytest

from loopsteer.client import ChangeEffort, ChangeError, OutcomeUnknown, Unavailable
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, patient, refused, until


def publishes(marker):
    return lambda line: line.startswith((b"PUB", b"HPUB")) and marker in line.split()[1]


@pytest.fixture
async def proxy(site):
    async with Proxy(site.url) as proxy:
        yield proxy


async def started(site, url=None, **options):
    steer = await site.client(url, **options)
    with patient(steer):
        await steer.define(ASSISTANT)
        return steer, await steer.start("a", definition="assistant")


async def test_an_append_that_lands_late_is_never_reported_as_a_refusal(site, proxy):
    async with site.replica(proxy.url):
        steer, loop = await started(site, timeout=3)
        proxy.hold = publishes(b".journal.")
        with pytest.raises(OutcomeUnknown) as unknown:
            await loop.set_mode("review")
        assert not isinstance(unknown.value, ChangeError)
        assert await site.journal_length() == 2
        proxy.release()
        await until(lambda: loop.mode == "review")
        with patient(steer):
            again = await loop.set_mode("review", command_id=unknown.value.command_id)
            records = await collect(steer.history("a"))
        assert (again.changed, again.handle.version, len(records)) == (True, 2, 2)


async def test_the_service_says_unknown_while_its_append_is_out(site, proxy):
    async with site.replica(proxy.url):
        await started(site)
        proxy.hold = publishes(b".journal.")
        assert (await site.ask("cmd.set_mode.a.ana", {"mode": "review"}))["error"][
            "kind"
        ] == "outcome_unknown"


async def test_a_lost_append_is_sent_again(site, proxy):
    async with site.replica(proxy.url):
        await started(site)
        proxy.hold = publishes(b".journal.")
        asking = asyncio.create_task(site.ask("cmd.set_mode.a.ana", {"mode": "review"}))
        await until(lambda: proxy.held)
        proxy.hold = lambda line: False
        assert (await asking)["handle"]["version"] == 2
        proxy.release()
        assert (await site.ask("cmd.set_mode.a.ana", {"mode": "work"}))["handle"]["version"] == 3


@pytest.mark.parametrize(("if_version", "raised"), [(None, OutcomeUnknown), (1, ChangeError)])
async def test_after_an_unanswered_attempt_only_a_passed_version_is_a_refusal(
    site, proxy, if_version, raised
):
    await site.serve()
    _, loop = await started(site, proxy.url)
    proxy.hold = lambda line: publishes(b".cmd.")(line) and not proxy.held
    changing = asyncio.create_task(loop.change(ChangeEffort("max"), if_version=if_version))
    await until(lambda: proxy.held)
    await site.ask("cmd.set_mode.a.bob", {"mode": "triage"})
    with pytest.raises(raised):
        await changing


async def test_a_replica_whose_view_lags_gives_no_stale_answer(site, proxy):
    async with site.replica():
        await started(site)
    async with site.replica(proxy.url):
        proxy.drop = lambda line: (
            publishes(b".MSG.GET.")(line)
            or (line.startswith(b"HMSG") and b".journal." in line.split()[1])
        )
        assert (await site.ask("cmd.set_mode.a.ana", {"mode": "review"}))["ok"]
        asking = site.ask("query.handle.a"), site.ask("cmd.set_mode.a.ana", {"mode": "work"})
        assert [reply["error"]["kind"] for reply in await asyncio.gather(*asking)] == [
            "unavailable"
        ] * 2
        proxy.drop = lambda line: False
        assert (await site.ask("query.handle.a"))["handle"]["mode"] == "review"


async def test_a_full_journal_is_a_certain_failure_and_the_loop_stays_usable(site, loop):
    jsm = site.nats.jsm()
    config = (await jsm.stream_info(site.subjects.journal_stream)).config
    await jsm.update_stream(config.evolve(max_msgs=2))
    with refused("durable_append_failed"):
        await loop.set_mode("review")
    await jsm.update_stream(config)
    assert (await loop.set_mode("review")).handle.version == 2


async def test_no_service_is_unavailable_and_not_unknown(site):
    steer = await site.client(timeout=0.5)
    with pytest.raises(Unavailable, match="loopsteer serve"):
        await steer.start("a", definition="assistant")


async def test_followers_get_records_whose_events_were_lost(site, proxy):
    await site.serve()
    _, loop = await started(site)
    reader = await site.client(proxy.url)
    live, entries = await reader.handle("a"), reader.watch(after=1)
    handles = live.updates()
    first = asyncio.create_task(anext(handles))
    assert (await anext(entries)).position == 2
    for number, effort in enumerate(["low", "high", "max", "none"]):
        proxy.drop = lambda line, lose=number % 2: lose and b".events." in line
        await loop.change(ChangeEffort(effort))
    assert [(await anext(entries)).record.version for _ in range(4)] == [2, 3, 4, 5]
    assert [(await first).effort] + [(await anext(handles)).effort for _ in range(3)] == [
        "low",
        "high",
        "max",
        "none",
    ]
    await entries.aclose()


async def test_a_message_without_the_servers_header_is_no_event(site, steer, loop):
    await loop.set_mode("review")
    entries = steer.watch(after=2)
    genuine = (await anext(entries)).stored
    forged = genuine.replace(b'"version":2', b'"version":3').replace(b'"review"', b'"forged"')
    await site.nats.publish(site.subjects.events("loop.a"), forged)
    await site.ask("cmd.set_mode.a.ana", {"mode": "triage"})
    assert (await anext(entries)).record.data.mode == "triage"
    assert await until(lambda: loop.version == 3 and loop.mode) == "triage"
    await entries.aclose()
