"""Kills and pauses, one at a time, each on a process that this run started."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

from loopsteer.services.stream import TRANSIENT, Stream
from tests.harness.waiting import until

KINDS = [(how, whom) for whom in ("leader", "replica", "follower") for how in ("kill", "pause")]
DOWN = 2.0
PAUSED = 9.0  # long enough for an election, so that a deposed leader wakes up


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
    if how == "kill":
        victim.kill()
        await asyncio.sleep(DOWN)
        await asyncio.to_thread(restart)
    else:
        victim.send(signal.SIGSTOP)
        await asyncio.sleep(PAUSED if whom == "leader" else PAUSED / 2)
        victim.send(signal.SIGCONT)
    await asyncio.sleep(DOWN)
