"""One run: load on the shipped cluster, faults meanwhile, and then the check."""

import asyncio
import random
import sys
from collections import Counter
from contextlib import AsyncExitStack, suppress
from itertools import cycle, islice

from loopsteer.transport.link import Link
from tests.chaos import outage as dying
from tests.chaos.adoption import AGENTS, Adoption
from tests.chaos.faults import KINDS, healthy_leader, inflict
from tests.chaos.history import violations
from tests.chaos.load import Load
from tests.harness.cluster import Cluster
from tests.harness.processes import LOOPSTEER
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until

LOOPS, CLIENTS, HOSTS = 16, 4, 2
UNSAFE = (sys.executable, "-m", "tests.chaos.unsafe_service")


async def run(
    folder,
    *,
    faults,
    commands,
    writers=32,
    burst=0,
    agents=24,
    seed=1,
    nats=None,
    only=None,
    unsafe=None,
    say=lambda text: None,
):
    """Returns what went wrong."""
    dice = random.Random(seed)
    load = Load(dice)
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(
            Cluster(folder, nats, (*UNSAFE, unsafe) if unsafe else LOOPSTEER, cuttable=True)
        )
        link = await stack.enter_async_context(Link.open(cluster.service_endpoint))
        clients = [
            await stack.enter_async_context(cluster.connect("operator")) for _ in range(CLIENTS)
        ]
        steer, views = clients[0], []
        await steer.define(ASSISTANT)
        for client in clients:
            views.append(
                [await client.start(f"l{n}", definition="assistant") for n in range(LOOPS)]
            )

        adoption, agent = (
            Adoption(load, dice),
            await stack.enter_async_context(cluster.connect("operator")),
        )
        thinkers = [await agent.start(f"t{n}", definition="assistant") for n in range(AGENTS)]
        steered = [await steer.controller(loop.id) for loop in thinkers]

        outage, clerks = dying.Outage(load, dice), []
        await steer.define(dying.CLERK)
        for host in range(HOSTS if agents else 0):
            pod = await stack.enter_async_context(cluster.connect("operator", host=f"pod-{host}"))
            names = (f"c{n}" for n in range(host, agents, HOSTS))
            clerks += [await pod.start(name, definition="clerk") for name in names]

        crowd = [await clients[-1].start(f"b{n}", definition="assistant") for n in range(burst)]

        # These cannot leave their nodes, so both sides of any partition are read.
        stayers = [
            await stack.enter_async_context(cluster.connect("auditor", url, timeout=1))
            for url in cluster.urls.values()
        ]
        kinds = [kind for kind in KINDS if (only or "") in " ".join(kind)]
        watched = []
        followers = [
            asyncio.create_task(job)
            for job in (_watch(steer, watched), outage.watch(steer), *map(load.follow, views[0]))
        ]
        stack.callback(lambda: [follower.cancel() for follower in followers])
        async with asyncio.TaskGroup() as workers:
            for loops in islice(cycle(views), writers):
                workers.create_task(load.write(loops))
            workers.create_task(load.write_in_bursts(crowd))
            for job in (*map(adoption.think, thinkers), *map(adoption.steer, steered)):
                workers.create_task(job)
            for job in (outage.keep_dying(), *map(outage.work, clerks)) if clerks else ():
                workers.create_task(job)
            for reader in (steer, *stayers):
                workers.create_task(load.read(reader, views[0]))
            for number, (how, whom) in enumerate(islice(cycle(kinds), faults), 1):
                await until(
                    lambda number=number: load.commands >= commands * number / (faults + 1), 600
                )
                leader = await healthy_leader(link)
                say(f"{how} {whom}, after {load.commands:,} commands")
                adoption.fault = f"fault {number}, {how} {whom}"
                adoption.partitioned = "partition" in how or (how == "pause" and whom != "replica")
                await inflict(cluster, leader, how, whom, dice)
            await until(lambda: load.commands >= commands, 600)
            load.running = False

        await healthy_leader(link)
        entries = await collect(steer.journal())
        problems = [
            *load.problems,
            *violations(load.calls, [e.record for e in entries if e.aggregate.startswith("loop.")]),
        ]
        problems += await outage.problems(steer, clerks)
        views.append(clerks)
        # A checkpoint verifies the turns as well as the journal.
        if (verified := await asyncio.to_thread(cluster.run, "auditor", "checkpoint")).returncode:
            problems.append(f"verify failed: {verified.stderr}")
        else:
            latest = {handle.id: handle async for handle in steer.loops()}
            with suppress(TimeoutError):
                await until(
                    lambda: (
                        watched == entries
                        and all(v.current == latest[v.id] for vs in views for v in vs)
                    )
                )
            problems += ["the watch differs from the journal"] * (watched != entries)
            problems += [
                f"the live Handle of {v.id} is wrong"
                for vs in views
                for v in vs
                if v.current != latest[v.id]
            ]
        outcomes, resent = (
            Counter(call.outcome for call in load.calls),
            sum(call.resends > 0 for call in load.calls),
        )
        say(
            f"{faults} faults, {load.commands:,} commands, {resent:,} resent by the caller: "
            f"{dict(outcomes)}; {adoption.checked:,} adoptions; "
            f"{outage.runs:,} runs through {len(outage.records):,} records of a failover; "
            f"{cluster.mute_starts} nodes started mute"
        )
        return problems


async def _watch(steer, watched):
    async for entry in steer.watch(after=0):
        watched.append(entry)
