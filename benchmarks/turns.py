"""Recorded turns a second from one client, beside etcd and beside bare appends."""

import json
import os
from collections.abc import AsyncIterator
from functools import partial

import nats
from nats.aio.client import Client

from benchmarks.etcd import start_etcd
from benchmarks.measure import IN_FLIGHT, ROUNDS, Row, alternating, at_least, rate
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Steer
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream.setup import turns_config
from tests.harness.cluster import Cluster
from tests.harness.processes import NEWEST_NATS
from tests.harness.samples import ASSISTANT

LOOPS, CROWD = 1000, 500
TURNS = int(os.environ.get("TURNS", 10_000))  # in each round
TIMES = int(os.environ.get("ROUNDS", ROUNDS))


async def turns_on_one_node() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service()
        async for row in _compare(rig, await rig.client(), rig.connection, 1, service.pid):
            yield row


async def turns_on_three_nodes() -> AsyncIterator[Row]:
    """The shipped cluster, with its accounts and its two replicas."""
    async with new_rig() as rig:
        (rig.folder / "cluster").mkdir()
        with Cluster(rig.folder / "cluster", NEWEST_NATS) as cluster:
            login = {"user": "service", "password": cluster.passwords["service"]}
            bare = await nats.connect(cluster.url.split(","), **login)
            replicas = [replica.pid for replica in cluster.replicas]
            async with cluster.connect("operator") as steer:
                async for row in _compare(rig, steer, bare, 3, *replicas):
                    yield row
            await bare.close()


async def _compare(
    rig: Rig, steer: Steer, bare: Client, nodes: int, *replicas: int
) -> AsyncIterator[Row]:
    await steer.define(ASSISTANT)
    loops = [await steer.start(f"l{number}", definition="assistant") for number in range(LOOPS)]

    async def turn(loop: int) -> None:
        async with loops[loop].turn():
            pass

    await turn(0)
    record = [entry.stored async for entry in steer.journal(turns=True)][-1]
    config = turns_config(Subjects("bare"), nodes)
    await bare.request(f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode(), 10)
    etcd = await start_etcd(rig, nodes)

    async def appends(loop: int) -> None:
        for _ in ("start", "end"):
            assert b"error" not in (await bare.request(f"bare.turns.l{loop}", record, 10)).data

    async def in_etcd(loop: int) -> None:
        await etcd.get(b"l%d" % loop)
        for _ in ("start", "end"):
            await etcd.put(b"l%d/turn" % loop, record)

    for number in range(LOOPS):
        await etcd.put(b"l%d" % number, record)
    for callers in (IN_FLIGHT, CROWD):
        measure = partial(rate, callers=callers)
        sides = {
            "ours": partial(measure, turn, TURNS, LOOPS, os.getpid(), *replicas),
            "etcd": partial(measure, in_etcd, TURNS // 4, LOOPS),
            "bare appends": partial(measure, appends, TURNS // 2, LOOPS),
        }
        rates = await alternating(sides, TIMES)
        ours, where = rates.pop("ours"), "one node" if nodes == 1 else "three nodes"
        for peer, theirs in rates.items():
            work = f"Recorded turns on {where}, {callers} at once, against {peer}"
            yield at_least(work, ours, theirs, ours.per_second / theirs.per_second, 2)
