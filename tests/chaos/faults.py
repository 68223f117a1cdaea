"""The faults, one at a time, each on a process or a route that this run started."""

import asyncio
from contextlib import suppress
from functools import partial

from loopsteer.services.jetstream.stream import TRANSIENT, Stream
from loopsteer.transport.link import Link
from tests.harness.processes import lose_tail, skewed
from tests.harness.waiting import until

KINDS = [
    ("kill", "leader"),
    ("silent partition", "leader"),
    ("kill", "replica"),
    ("silent partition", "follower"),
    ("pause", "leader"),
    ("reset partition", "leader"),
    ("outage", "replica"),
    ("flood", "replica"),
    ("skew", "replica"),
    ("lost tail", "follower"),
    ("outward partition", "leader"),
    ("pause", "replica"),
    ("reset partition", "follower"),
    ("kill", "follower"),
    ("inward partition", "leader"),
    ("pause", "follower"),
    ("outward partition", "follower"),
    ("lost tail", "leader"),
    ("inward partition", "follower"),
]
DOWN = 2.0
OUTAGE = 8.0  # of every replica, for longer than the agents' lease
FLOOD = 60_000  # requests at once
PAUSED = 9.0  # long enough for an election, so that a deposed leader wakes up
CUT = 15.0  # a leader that is cut off has a successor by then, and still thinks that it leads


async def healthy_leader(link):
    """The journal's leader, once both streams have all their replicas current."""

    async def ask():
        with suppress(*TRANSIENT):
            clusters = [
                (await Stream(link, name).info()).cluster
                for name in ("LOOPSTEER", "LOOPSTEER_TURNS")
            ]
            if not any(peer.is_down for cluster in clusters for peer in cluster.replicas):
                return clusters[0].leader
        await asyncio.sleep(0.2)
        return None

    return await until(ask, 120)


async def inflict(cluster, leader, how, whom, dice):
    if whom == "replica":
        victim = dice.choice(cluster.replicas)
        restart = victim.start
    else:
        name = leader if whom == "leader" else dice.choice(sorted(cluster.nodes.keys() - {leader}))
        victim, restart = cluster.nodes[name], partial(cluster.start_nodes, name)
    if how == "skew":  # it stays so until the next of its kind
        await _replace(cluster, 1, program=_skewed(cluster, dice.choice([-3600, -40, 40, 3600])))
    elif how == "outage":
        for replica in cluster.replicas:
            replica.kill()
        await asyncio.sleep(OUTAGE)
        for replica in cluster.replicas:
            await asyncio.to_thread(replica.start)
    elif how == "flood":
        await _flood(cluster)
    elif how.endswith("partition"):
        await _partition(cluster, name, how.split()[0], CUT if whom == "leader" else CUT / 2)
    elif how == "pause":
        victim.pause()
        await asyncio.sleep(PAUSED if whom == "leader" else PAUSED / 2)
        victim.resume()
    else:
        victim.kill()
        if how == "lost tail":
            lose_tail(cluster.folder / name, size=dice.randint(1, 20_000))
        await asyncio.sleep(DOWN)
        await asyncio.to_thread(restart)
    await asyncio.sleep(DOWN)


async def _partition(cluster, node, how, seconds):
    """One replica knows only this node, so it cannot leave, and must see the cut for itself."""
    await _replace(cluster, 0, url=cluster.urls[node])
    cluster.isolate(node, {"outward": "out", "inward": "in"}.get(how, "both"), reset=how == "reset")
    await asyncio.sleep(seconds)
    cluster.network.heal()


async def _flood(cluster):
    async with Link.open(cluster.service_endpoint) as link:
        inbox = link.new_inbox()
        for _ in range(FLOOD):
            await link.nats.publish("loopsteer.query.history.l0", b'{"limit":5}', inbox)
        await asyncio.sleep(OUTAGE)


def _skewed(cluster, seconds):
    return skewed(seconds) if "unsafe" not in " ".join(cluster.service) else None


async def _replace(cluster, number, **options):
    cluster.replicas[number].kill()
    cluster.replicas[number] = cluster.replica(**options)
    await asyncio.to_thread(cluster.replicas[number].start)
