"""NATS's store goes back, loses its tail or is wiped: everyone notices, and there is a way back."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from time import monotonic

import pytest

from loopsteer.client import ChangeEffort, Unavailable, connect
from tests.harness.probes import cli, doctor_says, is_ready, logged
from tests.harness.processes import Nats, Service, free_port, lose_tail
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until


class Deployment:
    def __init__(self, spawn, folder):
        self.nats, self.folder, self.port = spawn(Nats(folder / "nats")), folder, free_port()
        self.url, self.store = self.nats.url, folder / "nats/jetstream"
        self.service = spawn(Service(folder, self.url, "--http-port", self.port))

    async def with_nats_stopped(self, action):
        self.nats.stop()
        self.stopped_at = monotonic()
        action()
        await asyncio.to_thread(self.nats.start)

    def has_confirmed(self, loop):
        """Whether the Handle was confirmed since NATS was last stopped."""
        return monotonic() - self.stopped_at > loop.age

    async def back_up(self):
        await self.with_nats_stopped(lambda: shutil.copytree(self.store, self.folder / "copy"))

    async def go_back(self):
        def swap():
            shutil.rmtree(self.store)
            shutil.copytree(self.folder / "copy", self.store)

        await self.with_nats_stopped(swap)

    async def export(self, name, *options):
        done = await cli("export", *options, url=self.url, text=False)
        assert done.returncode == 0, done.stderr
        (self.folder / name).write_bytes(done.stdout)
        return self.folder / name

    async def restore(self, file):
        self.service.kill()
        done = await cli("restore", file, url=self.url)
        assert done.returncode == 0, done.stderr
        await asyncio.to_thread(self.service.start)
        await doctor_says("1 of 1 replica can answer", code=0, url=self.url)

    async def everyone_refuses(self, cause, code=1):
        await until(lambda: logged(self.service, cause))
        assert not await is_ready(self.port)
        await doctor_says(cause, url=self.url)
        commands = ["export"], ["verify"], ["set", "a", "--mode", "triage", "--wait", "5"]
        for done in await asyncio.gather(*(cli(*command, url=self.url) for command in commands)):
            assert (done.returncode, done.stdout, cause in done.stderr) == (code, "", True), done


@pytest.fixture
def site(spawn, tmp_path):
    return Deployment(spawn, tmp_path)


@pytest.fixture
async def steer(site):
    async with connect(site.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        yield steer


async def one_turn(loop):
    async with loop.turn() as turn:
        return turn.mode, turn.stale


async def test_an_older_copy_is_refused_until_a_fuller_export_is_restored(site, steer, loop):
    await site.back_up()
    await loop.set_mode("review")
    export = await site.export("full")
    await site.go_back()
    await site.everyone_refuses("went back")
    assert (await one_turn(loop), site.has_confirmed(loop)) == (("review", True), False)

    site.service.kill()  # the next replica has seen nothing, and must know all the same
    site.service.launch().wait_for("went back")
    await site.everyone_refuses("went back")
    assert '"ready"' not in site.service.output

    await site.restore(export)
    await until(lambda: loop.age < 1)
    assert await one_turn(loop) == ("review", False)


async def test_the_loss_can_be_accepted_and_clients_then_open_their_loops_again(site, steer, loop):
    await site.back_up()
    await loop.set_mode("review")
    await site.go_back()
    await until(lambda: logged(site.service, "went back"))
    await site.restore(await site.export("left", "--salvage"))
    await until(lambda: steer._caller.reachable)  # or the turn would be a stale one
    with refused("journal_replaced"):
        await one_turn(loop)
    assert await one_turn(await steer.start("a", definition="assistant")) == ("work", False)


async def test_an_older_copy_that_has_grown_again_fools_no_replica_or_client(
    site, steer, loop, spawn
):
    await site.back_up()
    await loop.set_mode("review")
    entries = steer.watch(after=2)
    await anext(entries)
    updates = asyncio.create_task(anext(loop.updates()))
    site.service.pause()
    await site.go_back()
    unaware = spawn(Service(site.folder, site.url))
    for effort in ("high", "max"):
        assert (await cli("set", "a", "--effort", effort, url=site.url)).returncode == 0
    for follower in (anext(entries), updates, one_turn(loop)):
        with refused("journal_replaced"):
            await follower
    assert (loop.mode, loop.version) == ("review", 2)
    site.service.resume()
    for replica in (site.service, unaware):
        await until(lambda replica=replica: logged(replica, "another is there now"))


@pytest.mark.parametrize("replica", ["running", "new"])
async def test_a_truncated_block_is_noticed_and_what_is_left_can_be_restored(
    site, steer, loop, replica, caplog
):
    for effort in ("low", "high", "max"):
        await loop.change(ChangeEffort(effort))
    if replica == "new":
        site.service.kill()
    await site.with_nats_stopped(lambda: lose_tail(site.nats.store, size=100))
    if replica == "new":
        site.service.launch()
    await site.everyone_refuses("export --salvage")
    await site.restore(await site.export("left", "--salvage"))
    await until(lambda: "no longer holds version 4 of a" in caplog.text)  # at its next check
    assert (await steer.controller("a")).effort == "high"


async def test_a_wiped_store_is_noticed_and_no_live_handle_passes_for_fresh(
    site, steer, loop, caplog
):
    await loop.set_mode("review")
    await site.with_nats_stopped(lambda: shutil.rmtree(site.store))
    await site.everyone_refuses("is missing", code=3)
    assert await one_turn(loop) == ("review", True)

    site.service.kill()
    await asyncio.to_thread(site.service.start)
    async with connect(site.url, actor="bob") as other:
        await other.define(ASSISTANT)
        await (await other.start("a", definition="assistant")).set_mode("triage")
    await until(lambda: "no longer holds version 2 of a" in caplog.text)
    assert (loop.mode, site.has_confirmed(loop)) == ("review", False)
    with refused("journal_replaced"):
        await one_turn(loop)
    assert (await steer.controller("a")).mode == "triage"


async def test_a_replica_ends_when_another_journal_takes_the_place_of_its_own(site, loop, spawn):
    await site.with_nats_stopped(lambda: shutil.rmtree(site.store))
    spawn(Service(site.folder, site.url))
    await until(lambda: not site.service.running)
    assert "was replaced by another" in site.service.output


async def test_turn_records_that_went_back_hide_no_later_turn(site, steer, loop):
    await site.back_up()
    for _ in range(3):
        await one_turn(loop)
    assert len(await collect(steer.turns("a"))) == 3
    await site.go_back()
    await until(lambda: logged(site.service, "turn records lost"))
    await until(lambda: is_ready(site.port))
    async with loop.turn() as turn:
        assert [open.turn async for open in steer.turns("a", open=True)] == [turn.id]


async def test_a_dead_nats_is_logged_once_by_a_replica_and_by_a_client(site, steer, loop, caplog):
    site.nats.kill()
    await until(lambda: loop.age > 5)
    with pytest.raises(Unavailable):
        await AsyncExitStack().enter_async_context(loop.turn(max_stale=1))
    await doctor_says("no NATS server answers", code=3, url=site.url)
    # The client's lease may have been in the middle of a renewal, which has a line of its own.
    lines = [line for line in site.service.output.splitlines() if '"turn_renew"' not in line]
    assert len(lines) - 1 == len(logged(site.service, "lost the")) == 1
    assert [record.getMessage()[:18] for record in caplog.records] == ["lost the NATS node"]
    await asyncio.to_thread(site.nats.start)
    await until(lambda: logged(site.service, "connected to") and "connected to" in caplog.text)


async def test_a_client_logs_an_outage_of_the_service_once(site, loop, caplog):
    site.service.kill()
    await until(lambda: loop.age > 4)
    await asyncio.to_thread(site.service.start)
    await until(lambda: loop.age < 1)
    out, back = [record.getMessage() for record in caplog.records]
    assert ("out of touch" in out, "back in touch" in back) == (True, True)
