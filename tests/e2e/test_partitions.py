"""The shipped cluster, with a node cut off or shutting down."""

import asyncio
import json
import signal
from contextlib import closing

import nats
import nats.errors
import pytest

from loopsteer.transport.link import Link
from tests.chaos.faults import healthy_leader
from tests.harness.cluster import Cluster
from tests.harness.probes import doctor_says, logged
from tests.harness.processes import start_together
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path, cuttable=True)) as cluster:
        cluster.start_nodes(*cluster.nodes)
        yield cluster


async def serve_on_both_sides(cluster, cut_off):
    """A replica that knows only the node to cut off, and one on another. Returns both nodes."""
    cluster.replicas[0].start()
    async with cluster.connect("operator") as steer, Link.open(cluster.service_endpoint) as link:
        await steer.define(ASSISTANT)
        await steer.start("a", definition="assistant")
        leader = await healthy_leader(link)
    cluster.replicas[0].kill()
    others = sorted(cluster.nodes.keys() - {leader})
    nodes = (leader, others[0]) if cut_off == "leader" else others
    cluster.replicas[:] = [cluster.replica(cluster.urls[node]) for node in nodes]
    start_together(cluster.replicas)
    return nodes


async def plain_client(cluster, node):
    login = {"user": "operator", "password": cluster.passwords["operator"]}
    connection = await nats.connect(cluster.urls[node], inbox_prefix="_INBOX.operator", **login)

    async def ask(subject, body=None, timeout=10):
        try:
            reply = await connection.request(
                f"loopsteer.{subject}", json.dumps(body or {}).encode(), timeout
            )
        except nats.errors.Error:
            return {"ok": False, "error": {"kind": "silence"}}
        return json.loads(reply.data)

    return ask, connection


async def test_a_replica_on_a_leader_that_is_cut_off_gives_no_answer(cluster):
    cut, healthy = await serve_on_both_sides(cluster, "leader")
    ask, connection = await plain_client(cluster, cut)
    cluster.isolate(cut)
    async with cluster.connect("operator", cluster.urls[healthy], timeout=40) as steer:
        await (await steer.controller("a")).set_mode("review")
    for request in (["query.handle.a"], ["cmd.set_mode.a.operator", {"mode": "work"}]):
        assert (await ask(*request))["error"]["kind"] == "unavailable"
    for user in ("service", "operator"):
        await doctor_says("quorum", env=cluster.login(user) | {"NATS_URL": cluster.urls[cut]})
    await doctor_says(
        f"{cut} is down, cut off",
        env=cluster.login("service") | {"NATS_URL": cluster.urls[healthy]},
    )
    assert len(logged(cluster.replicas[0], '"LOOPSTEER leader", "detail"')) == 1
    cluster.network.heal()
    await until(lambda: logged(cluster.replicas[0], '"resolved", "check": "LOOPSTEER leader"'), 60)
    await connection.close()


async def test_a_silent_follower_costs_the_healthy_side_nothing_for_long(cluster):
    cut, healthy = await serve_on_both_sides(cluster, "follower")
    ask, connection = await plain_client(cluster, healthy)
    cluster.isolate(cut)
    await asyncio.sleep(10)  # the promise holds from here
    answers = [
        await ask("cmd.change.a.operator", {"changes": [{"effort": effort}]}, 3)
        for effort in ("low", "high") * 150
    ]
    assert sum(answer["ok"] for answer in answers) >= 297
    await connection.close()


@pytest.mark.parametrize("fault", ["cut off", "lame duck"])
async def test_replicas_and_clients_leave_a_bad_node(cluster, fault):
    start_together(cluster.replicas[:1])
    replica = cluster.replicas[0]
    async with cluster.connect("operator", timeout=40) as steer:
        await steer.define(ASSISTANT)
        loop = await steer.start("a", definition="assistant")
        for user in ("service", "operator"):
            [node] = cluster.nodes_of(user)
            if fault == "cut off":
                cluster.isolate(node)
            else:
                cluster.nodes[node].send(signal.SIGUSR2)
            await until(lambda user=user, node=node: set(cluster.nodes_of(user)) - {node}, 60)
            await loop.set_mode("review" if user == "service" else "work")
            if fault == "cut off":
                cluster.network.heal()
            else:
                cluster.nodes[node].kill()
                await asyncio.to_thread(cluster.start_nodes, node)
            async with Link.open(cluster.service_endpoint) as link:
                await healthy_leader(link)
    assert logged(replica, "nothing answers" if fault == "cut off" else "shutting down")
