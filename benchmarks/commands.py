"""Throughput and latency of commands, on a fleet of 1,000 loops."""

import asyncio
import compileall
import subprocess
import sys
import urllib.request
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from resource import RUSAGE_CHILDREN, getrusage
from time import perf_counter
from timeit import timeit

import nats
from nats.aio.msg import Msg
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.etcd import start_etcd
from benchmarks.measure import (
    Latency,
    Operation,
    Rate,
    Row,
    alternating,
    at_least,
    at_most,
    latency,
    rate,
)
from benchmarks.peers.stock import Stock
from benchmarks.rig import Rig, new_rig
from loopsteer.events.commands import Start
from loopsteer.events.replies import Done
from tests.harness.cluster import Cluster
from tests.harness.processes import NEWEST_NATS, ROOT, free_port
from tests.harness.samples import ASSISTANT

LOOPS, MANY, FEW, FLOOD = 1000, 12_000, 1500, 60_000
CROWD = 500  # callers, enough to fill a batch


async def on_the_cluster() -> AsyncIterator[Row]:
    """The shipped cluster, with its accounts and its two replicas."""
    async with new_rig() as rig:
        (rig.folder / "cluster").mkdir()
        async with AsyncExitStack() as stack:
            cluster = stack.enter_context(Cluster(rig.folder / "cluster", NEWEST_NATS))
            steer = await stack.enter_async_context(cluster.connect("operator"))
            await steer.define(ASSISTANT)
            await rate(
                lambda n: steer.command(f"l{n}", Start(definition="assistant"), Done), LOOPS, LOOPS
            )
            login = {"user": "operator", "password": cluster.passwords["operator"]}
            rig.connection = await nats.connect(
                cluster.url.split(","), **login, inbox_prefix="_INBOX.operator"
            )
            rig.actor, replicas = "operator", [replica.pid for replica in cluster.replicas]
            await rig.change(0)
            size = len([entry async for entry in steer.journal()][-1].stored)
            etcd = await _etcd(rig, size, nodes=3)
            sides = {
                "ours": lambda: rate(rig.change, MANY, LOOPS, *replicas),
                "etcd": lambda: rate(etcd, MANY // 3, LOOPS),
            }
            three_nodes = "Accepted changes, against etcd, three nodes each"
            for work, target in ((three_nodes, 0.9), ("With one replica", None)):
                ours, theirs = (await alternating(sides)).values()
                yield _compared(work, ours, theirs, target)
                cluster.replicas[len(replicas) - 1].stop()
                replicas.pop()
            await rig.connection.close()


async def flood() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        rig.service()
        await rig.start_loops(LOOPS)
        inbox, refused_at = rig.connection.new_inbox(), list[float]()

        async def hear(reply: Msg) -> None:
            if b"overloaded" in reply.data:
                refused_at.append(perf_counter())

        await rig.connection.subscribe(inbox, cb=hear)
        for number in range(FLOOD):
            body = b'{"changes":[{"model":{"provider":"acme","name":"m%d"}}]}' % number
            await rig.connection.publish(
                f"loopsteer.cmd.change.l{number % LOOPS}.bench", body, inbox
            )
        sent_at = perf_counter()
        await asyncio.sleep(8)
        took, work = refused_at[-1] - sent_at, f"The last refusal after a burst of {FLOOD:,}"
        yield at_most(work, f"{took:.2f} s", "1 s allowed", took, 1)


async def against_peers() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service = rig.service()
        await rig.start_loops(LOOPS)
        await rig.change(0)
        size = await rig.last_record_size()
        await rig.add_stream("relay")
        relay, relayed = rig.peer("relay", size), partial(rig.change, prefix="relay")

        etcd, stock = await _etcd(rig, size), Stock(rig.folder, LOOPS, size)
        rates = await alternating(
            {
                "ours": lambda: rate(rig.change, MANY, LOOPS, service.pid),
                "relay": lambda: rate(relayed, MANY, LOOPS, relay.pid),
                "etcd": lambda: rate(etcd, MANY // 3, LOOPS),
                "stock eventsourcing": lambda: rate(stock.change, MANY // 3, LOOPS),
            }
        )
        ours = rates.pop("ours")
        for (peer, theirs), target in zip(rates.items(), (1, None, 1), strict=True):
            yield _compared(f"Accepted changes, against {peer}", ours, theirs, target)

        crowd = partial(rate, callers=CROWD)
        rates = await alternating(
            {
                "ours": lambda: crowd(rig.change, MANY, LOOPS, service.pid),
                "relay": lambda: crowd(relayed, MANY, LOOPS, relay.pid),
                "etcd": lambda: crowd(etcd, MANY // 3, LOOPS),
            }
        )
        ours = rates.pop("ours")
        for peer, theirs in rates.items():
            yield _compared(f"With {CROWD} callers, against {peer}", ours, theirs, None)

        steer = await rig.client()
        loop = await steer.controller("l0")
        updates = loop.updates()

        async def next_version() -> float:
            await anext(updates)
            return perf_counter()

        async def until_seen(_: int) -> float:
            seen, _reply = await asyncio.gather(next_version(), rig.change(0))
            return seen

        async def turn(_: int) -> None:
            async with loop.turn():
                pass

        times = await alternating(
            {
                "seen": lambda: latency(until_seen, FEW, 1, service.pid),
                "relay": lambda: latency(relayed, FEW, 1, relay.pid),
                "turn": lambda: latency(turn, FEW, 1, service.pid),
            }
        )
        seen, trip = times["seen"], times["relay"]
        yield at_most(
            "Command to a live Handle, p50, against a relay trip",
            seen,
            trip,
            seen.p50 / trip.p50,
            1.5,
        )
        yield at_most(
            "The same, p99", f"{seen.p99:.2f} ms", f"{trip.p99:.2f} ms", seen.p99 / trip.p99, 3
        )
        yield at_most(
            "A turn's start and end, against a relay trip",
            times["turn"],
            trip,
            times["turn"].p50 / trip.p50,
            3,
        )

        stats, handle = steer._caller.link.nats.stats, loop.current
        sent_before = stats["out_msgs"]
        live, plain = (
            timeit(read, number=10**6) * 1e3 for read in (lambda: loop.model, lambda: handle.model)
        )
        sent = stats["out_msgs"] - sent_before
        yield Row(
            "Reading loop.model, against a plain field",
            f"{live:.0f} ns, {sent} messages",
            f"{plain:.0f} ns",
            "-",
            "no I/O",
            sent == 0,
        )

        for package in ("events", "projections", "client", "cli"):
            compileall.compile_dir(ROOT / package, quiet=1)  # as an installed package is
        show = ["loopsteer", "show", "l1", "--server", rig.nats.url]
        imports = [sys.executable, "-c", "import nats, msgspec, typer, rich.table"]
        runs = await alternating(
            {"show": partial(_whole, show), "imports": partial(_whole, imports)}
        )
        yield at_most(
            "loopsteer show, against its imports",
            *runs.values(),
            runs["show"].p50 / runs["imports"].p50,
            1.5,
        )


async def two_replicas() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        ports = free_port(), free_port()
        first = rig.service("--http-port", ports[0])
        await rig.start_loops(LOOPS)
        appends = {"stored": 0.0, "conflict": 0.0}

        async def with_two() -> Rate:
            second = rig.service("--http-port", ports[1])
            before = _appends(ports)
            measured = await rate(rig.change, MANY, LOOPS, first.pid, second.pid)
            for outcome, total in _appends(ports).items():
                appends[outcome] += total - before[outcome]
            second.stop()
            return measured

        rates = await alternating(
            {"two": with_two, "one": lambda: rate(rig.change, MANY, LOOPS, first.pid)}
        )
        yield at_least(
            "Two replicas, against one",
            *rates.values(),
            rates["two"].per_second / rates["one"].per_second,
            0.8,
        )
        share = appends["conflict"] / sum(appends.values())
        yield at_most(
            "Their conflicts, against their appends",
            f"{appends['conflict']:,.0f}",
            f"{sum(appends.values()):,.0f}",
            share,
            0.05,
        )


def _compared(work: str, ours: Rate, theirs: Rate, target: float | None) -> Row:
    ratio = ours.per_second / theirs.per_second
    if target is None:
        return Row(work, str(ours), str(theirs), f"{ratio:.2f}", "-", None)
    return at_least(work, ours, theirs, ratio, target)


def _appends(ports: tuple[int, int]) -> dict[str, float]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = [opener.open(f"http://127.0.0.1:{port}/metrics").read().decode() for port in ports]
    families = [
        f
        for page in pages
        for f in text_string_to_metric_families(page)
        if f.name == "loopsteer_appends"
    ]
    return {
        outcome: sum(
            s.value for family in families for s in family.samples if s.labels["outcome"] == outcome
        )
        for outcome in ("stored", "conflict")
    }


async def _etcd(rig: Rig, size: int, nodes: int = 1) -> Operation:
    client = await start_etcd(rig, nodes)

    async def change(loop: int) -> None:
        key = b"l%d" % loop
        found = await client.get(key)
        unchanged = client.transactions.mod(key) == (found.mod_revision if found else 0)
        swapped, _ = await client.transaction(
            [unchanged], [client.transactions.put(key, b"x" * size)], []
        )
        assert swapped

    return change


async def _whole(command: list[str]) -> Latency:
    began, cpu = perf_counter(), sum(getrusage(RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    took = (perf_counter() - began) * 1e3
    return Latency(took, took, (sum(getrusage(RUSAGE_CHILDREN)[:2]) - cpu) * 1e6)
