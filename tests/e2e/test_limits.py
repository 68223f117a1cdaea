"""A store that fills, and the limits of an account that someone else manages."""

import asyncio
import json

import pytest

from loopsteer.client import ChangeModel, Unavailable, connect
from tests.harness.probes import cli, doctor_says, gauge, is_ready, logged
from tests.harness.processes import Nats, Service, free_port
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT, numbered
from tests.harness.waiting import collect, in_parallel, refused, until


def account(jetstream="", limits=""):
    return (
        f"accounts {{ A {{ jetstream {{ {jetstream} }}, limits {{ {limits} }}, "
        "users: [{user: ana, password: p}] } }\nno_auth_user: ana"
    )


@pytest.mark.parametrize(
    ("server", "options", "remedy"),
    [
        ({"limits": "max_file_store: 3MB"}, [], "max_file_store"),
        ({"extra": account("max_file: 3MB")}, [], "account's max_file"),
        ({"extra": account("max_bytes_required: true")}, ["--max-bytes", "3MB"], "--max-bytes"),
    ],
    ids=["server", "account", "stream"],
)
async def test_turn_records_never_crowd_out_the_journal(
    spawn, tmp_path, server, options, remedy, caplog
):
    nats, port = spawn(Nats(tmp_path, **server)), free_port()
    service = spawn(Service(tmp_path, nats.url, "--http-port", port, *options))
    async with connect(nats.url, actor="ana", timeout=2) as steer:
        steer._caller.timeout = 30  # the short one is for closing, with turns still to record
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")

        async def a_large_turn():
            async with loop.turn() as turn:
                turn.record(usage={"padding": "x" * 30_000})
            return turn.stale

        while await gauge(port, "turns_full_ratio") < 0.75:
            assert not await a_large_turn()
        await until(lambda: logged(service, "store filling"))
        await doctor_says("% full", code=0, url=nats.url)
        assert await is_ready(port)

        await until(a_large_turn)
        assert all([await a_large_turn() for _ in range(20)])
        for number in range(200):
            await loop.change(ChangeModel(numbered(number)))
        assert (await gauge(port, "turns_full_ratio") >= 1, await is_ready(port)) == (True, False)
        await doctor_says(remedy, url=nats.url)
        assert len(logged(service, "store full")) == caplog.text.count("turns are stale, and") == 1


async def test_a_full_journal_drops_nothing_and_more_room_mends_it(spawn, tmp_path):
    nats = spawn(Nats(tmp_path))
    service = spawn(Service(tmp_path, nats.url, "--max-bytes", "256KB"))
    async with connect(nats.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        with refused("durable_append_failed"):
            for number in range(500):
                await loop.change(ChangeModel(numbered(number)))
        await doctor_says("maximum bytes exceeded", url=nats.url)
        service.stop()
        smaller = await cli("serve", "--max-bytes", "128KB", url=nats.url)
        assert (smaller.returncode, "twice what is stored" in smaller.stderr) == (1, True)
        spawn(Service(tmp_path, nats.url, "--max-bytes", "1MB"))
        await loop.set_mode("review")
        assert len(await collect(steer.history("a"))) == number + 2


@pytest.mark.parametrize(
    ("code", "description", "copies"),
    [(10077, "write: no space left on device", 1), (10023, "insufficient resources", 3)],
)
async def test_an_error_after_which_the_record_can_be_there_is_no_refusal(
    site, code, description, copies
):
    error = json.dumps({"error": {"code": 503, "err_code": code, "description": description}})

    def edit(message):
        line, _, body = message.partition(b"\r\n")
        if body.startswith(b'{"stream":') and failing:
            return b"%s %d\r\n%s\r\n" % (line.rpartition(b" ")[0], len(error), error.encode())
        if copies > 1 and b"stream_info_response" in body and failing:
            peer = b'"replicas":[{"name":"b","active":1}],"leader":'
            body = body.replace(b'"num_replicas":1', b'"num_replicas":3').replace(
                b'"leader":', peer
            )
            return b"%s %d\r\n%s" % (line.rpartition(b" ")[0], len(body) - 2, body)
        return message

    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        failing, proxy.edit = False, edit
        steer = await site.client()
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        failing = True
        await site.ask("query.handle.a")  # so that the replica knows how many copies there are
        reply = await site.ask("cmd.set_mode.a.ana", {"mode": "review", "command_id": "c"})
        assert reply["error"]["kind"] == "outcome_unknown"
        assert "did not take a record" in (await site.cli("doctor", timeout=20)).stdout
        assert (await loop.set_mode("review", command_id="c")).handle.version == 2


@pytest.mark.parametrize(
    ("extra", "options", "limit"),
    [
        (account("max_bytes_required: true"), [], "max_bytes_required"),
        (account("max_file: 10MB"), ["--max-bytes", "20MB"], "max_file"),
        (account("disk_max_stream_bytes: 1MB"), ["--max-bytes", "20MB"], "disk_max_stream_bytes"),
        (account("max_streams: 1"), [], "max_streams"),
        (account(limits="max_payload: 65536"), [], "max_payload"),
        (account(limits="max_subscriptions: 3"), [], "max_subscriptions"),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
async def test_a_limit_that_leaves_no_way_to_run_is_named_at_once(
    spawn, tmp_path, extra, options, limit
):
    done = await cli("serve", *options, url=spawn(Nats(tmp_path, extra)).url, timeout=30)
    assert (done.returncode != 0, limit in done.stderr.splitlines()[-1]) == (True, True), (
        done.stderr
    )


async def test_200_loops_and_many_readers_work_under_every_other_limit(spawn, tmp_path, new_site):
    extra = account("max_consumers: 2, max_mem: 0, max_ack_pending: 10", "max_subscriptions: 60")
    nats = spawn(Nats(tmp_path, extra, limits="limits { max_request_batch: 50 }"))
    site = await new_site(nats.url)
    await site.store(consumer_limits={"inactive_threshold": 2 * 10**9})
    await site.serve()
    steer, operator = await site.client(), await site.client()
    await steer.define(ASSISTANT)
    loops = await asyncio.gather(
        *(steer.start(f"l{n}", definition="assistant") for n in range(200))
    )
    await operator.override("inc", all=True, model="fast", wait=30)
    await until(lambda: all(loop.model_alias == "fast" for loop in loops))
    journals = await asyncio.gather(*(collect(steer.journal()) for _ in range(70)))
    assert {len(entries) for entries in journals} == {402}
    assert (await site.ask("query.status"))["replicas"][0]["findings"] == []


async def test_a_replica_that_is_refused_a_consumer_serves_all_the_same_and_says_so(
    spawn, tmp_path
):
    nats = spawn(Nats(tmp_path, account("max_consumers: 1")))
    first = spawn(Service(tmp_path, nats.url))
    second = spawn(Service(tmp_path, nats.url))
    async with connect(nats.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        await in_parallel((loop.change(ChangeModel(numbered(n))) for n in range(100)), 4)
        assert [(await steer.handle("a")).version for _ in range(10)] == [101] * 10
    await doctor_says("max_consumers", code=0, url=nats.url)
    assert [len(logged(r, '"LOOPSTEER consumer"')) for r in (first, second)] == [0, 1]


async def test_a_client_names_the_limit_of_its_own_account(spawn, tmp_path):
    nats = spawn(Nats(tmp_path, account(limits="max_payload: 1024, max_subscriptions: 2")))
    async with connect(nats.url, actor="ana", timeout=1) as steer:
        with refused("too_large") as raised:
            await steer.override("inc", all=True, model="fast", reason="x" * 1000)
        assert "max_payload" in str(raised.value)
        with pytest.raises(Unavailable, match="max_subscriptions"):
            await asyncio.gather(*(steer.handle(name) for name in "ab"))
