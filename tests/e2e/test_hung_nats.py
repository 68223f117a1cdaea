"""A NATS node that hangs with its sockets open, over every kind of connection and event loop."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from itertools import product

import pytest
import trustme
import uvloop

from loopsteer.client import Unavailable, connect
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link, NoAnswer, NoResponders
from tests.harness.processes import Nats, Service, free_port
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

SCHEMES = "nats", "tls", "ws", "wss"
SOON = 15  # seconds. It takes 4, and a wait on the socket would take 30 or for ever


@pytest.fixture
def node(spawn, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "node.pem"
    )
    tls = f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}'

    def node(scheme, jetstream=False):
        port = free_port()
        extra = {
            "nats": "",
            "tls": tls,
            "ws": f"websocket {{ listen: 127.0.0.1:{port}, no_tls: true }}",
            "wss": f"websocket {{ listen: 127.0.0.1:{port}\n{tls} }}",
        }
        server = spawn(Nats(tmp_path / str(port), extra[scheme], jetstream))
        server.url = f"{scheme}://127.0.0.1:{port if 'ws' in scheme else server.port}"
        server.ca = ca if scheme in ("tls", "wss") else None
        return server

    return node


def every_way(scenario, node, count):
    """Runs it on nodes of its own for each scheme and event loop. They mostly wait, so at once."""
    ways = [*product(SCHEMES, (asyncio, uvloop))]
    nodes = [[node(scheme) for _ in range(count)] for scheme, _ in ways]

    def run(way, own):
        try:
            way[1].run(scenario(*own))
        except Exception as error:
            return way[0], way[1].__name__, repr(error)
        finally:
            for each in own:
                each.resume()

    with ThreadPoolExecutor(len(ways)) as threads:
        assert [failure for failure in threads.map(run, ways, nodes) if failure] == []


def link_to(*nodes):
    return Link.open(Endpoint(server=",".join(n.url for n in nodes), tls_ca=nodes[0].ca))


def flood(link, timeout):
    """Twenty megabytes, which is more than the sockets and nats-py buffer."""
    requests = (link.request("nobody", b"x" * 40_000, timeout) for _ in range(500))
    return asyncio.gather(*requests, return_exceptions=True)


async def soon(awaitable):
    """Not by a cancellation, which nats-py can swallow."""
    done, _ = await asyncio.wait([task := asyncio.ensure_future(awaitable)], timeout=SOON)
    assert done, f"still waiting for {awaitable}"
    return task.result()


def test_a_hung_node_is_left_and_requests_keep_their_timeouts(node):
    async def scenario(*nodes):
        async with link_to(*nodes) as link:
            port = link.nats.connected_url.port
            (hung := next(each for each in nodes if each.url.endswith(f":{port}"))).pause()
            try:
                patient, hasty = flood(link, 600), flood(link, 0.1)
                assert {type(error) for error in await soon(hasty)} == {NoAnswer}
                assert link.losses == 0, "the timeouts waited for the connection's end"
                assert {type(error) for error in await soon(patient)} == {NoAnswer}
                await until(lambda: link.nats.is_connected, SOON)
                assert link.nats.connected_url.port != port
                with pytest.raises(NoResponders):
                    await link.request("nobody", b"", SOON)
            finally:
                hung.kill()

    every_way(scenario, node, 2)


def test_closing_and_connecting_do_not_wait_for_a_hung_node(node):
    async def connecting(server):
        with pytest.raises(Unavailable):
            async with link_to(server):
                pass

    async def scenario(server):
        idle, busy = AsyncExitStack(), AsyncExitStack()
        await idle.enter_async_context(link_to(server))
        link = await busy.enter_async_context(link_to(server))
        server.pause()
        try:
            requests = flood(link, 600)
            await soon(asyncio.gather(idle.aclose(), busy.aclose(), requests, connecting(server)))
        finally:
            server.kill()

    every_way(scenario, node, 1)


async def test_a_client_and_a_replica_end_while_their_node_hangs(node, spawn, tmp_path):
    server = node("tls", jetstream=True)
    replica = spawn(Service(tmp_path, server.url, "--tls-ca", server.ca))
    client = AsyncExitStack()
    steer = await client.enter_async_context(connect(server.url, tls_ca=server.ca, actor="ana"))
    await steer.define(ASSISTANT)
    async with (await steer.start("a", definition="assistant")).turn():
        pass
    server.pause()
    replica.send(signal.SIGTERM)
    await soon(client.aclose())
    await until(lambda: not replica.running, SOON)
    assert (replica.process.returncode, "Traceback" in replica.output) == (0, False)
