"""A replica whose clock is wrong, and one that is older than a record."""

import asyncio
from datetime import timedelta

import pytest

from loopsteer.client import NotAdopted, Unavailable, connect
from loopsteer.events.record import digest
from loopsteer.events.value import now
from tests.harness.probes import cli, doctor_says, is_ready, logged
from tests.harness.processes import Nats, Service, free_port, skewed
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, patient, until


@pytest.mark.parametrize("seconds", [40, 3600, -3600])
async def test_a_replicas_own_clock_decides_nothing(spawn, tmp_path, seconds):
    nats = spawn(Nats(tmp_path))
    right = spawn(Service(tmp_path, nats.url))
    async with connect(nats.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        await steer.override("inc", all=True, model="fast", expires_in=600, wait=30)
        async with loop.turn():
            spawn(Service(tmp_path, nats.url, program=skewed(seconds)))
            right.stop()
            before = now()
            with pytest.raises(NotAdopted):
                await loop.set_mode("review", wait=0.5)
        async with loop.turn() as turn:
            assert (turn.stale, turn.handle.overrides) == (False, ("inc",))
        slack = timedelta(seconds=1)
        assert before - slack < loop.updated_at < now() + slack
        await steer.override("brief", all=True, effort="none", expires_in=600, wait=30)
        ends = (await steer.override("brief", expires_in=0.5)).override.expires_at
        assert before - slack < ends < now() + 2 * slack
        await until(lambda: loop.version == 5 and loop.overrides == ("inc",))
    await doctor_says(f"clock is {abs(seconds):,} s", code=0, url=nats.url)


async def add_newer_record(site, steer):
    """The next record of the loop `a`, as a later release might write it."""
    last = (await collect(steer.journal()))[-1]
    version = last.record.version
    newer = (
        last.stored.replace(b"loop.mode_changed.v1", b"loop.handed_over.v1")
        .replace(b'"version":%d' % version, b'"version":%d' % (version + 1))
        .replace(b"loop.a.%d" % version, b"loop.a.%d" % (version + 1))
        .replace(last.record.prev.encode(), digest(last.stored).encode())
        .replace(b'"data":{"mode":"review"', b'"data":{"later":1,"mode":"triage"')
    )
    await site.nats.jetstream().publish(site.subjects.journal("loop.a"), newer)


async def test_a_replica_says_that_it_needs_upgrading_and_a_client_takes_the_setting(
    spawn, tmp_path, new_site
):
    site, port = await new_site(spawn(Nats(tmp_path)).url), free_port()
    replica = spawn(Service(tmp_path, site.url, "--prefix", site.prefix, "--http-port", port))
    steer = await site.client(timeout=2)
    with patient(steer):
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant", labels={"env": "prod"})
        await loop.set_mode("review")
        entries = steer.watch(after=2)
        await anext(entries)
        await add_newer_record(site, steer)

    await until(lambda: loop.mode == "triage")
    assert (loop.version, loop.status, loop.labels) == (3, "running", {"env": "prod"})
    await until(lambda: logged(replica, "upgrade this replica"))
    with pytest.raises(Unavailable, match="upgrade"):
        await loop.set_mode("work")
    async with loop.turn() as turn:
        assert (turn.mode, turn.stale) == ("triage", True)
    assert not await is_ready(port)
    assert "corrupt" not in replica.output
    done = await site.cli("doctor", timeout=20)
    assert (done.returncode, "upgrade this replica" in done.stdout) == (1, True)
    (export := tmp_path / "export").write_text((await site.cli("export", "--salvage")).stdout)
    assert "in 4 records" in (await cli("verify", export)).stdout
    await entries.aclose()


async def test_an_outdated_replica_leaves_the_requests_to_one_that_can_answer(site, steer, loop):
    def newer(message):  # only this replica reads a type that it does not know
        if message.startswith(b"HMSG"):
            return message.replace(b"mode_changed.v1", b"mode_changed.v9")
        return message

    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        proxy.edit, proxy.drop = newer, lambda line: b".MSG.GET." in line
        await site.ask("cmd.set_mode.a.ana", {"mode": "review"})

        async def all_are_answered():
            replies = await asyncio.gather(*(site.ask("query.handle.a") for _ in range(50)))
            return all(reply["ok"] for reply in replies)

        await until(all_are_answered)
        replicas = (await site.ask("query.status"))["replicas"]
        assert sorted(replica["serving"] for replica in replicas) == [False, True]
