"""Debian's etcd, with its default fsync, as the other side of a comparison."""

import aetcd

from benchmarks.rig import Rig
from tests.harness.processes import Process, free_port


async def start_etcd(rig: Rig, nodes: int) -> aetcd.Client:
    """Returns a client of the cluster's leader."""
    ports = {f"etcd{number}": free_port() for number in range(nodes)}
    peers = {name: f"http://127.0.0.1:{free_port()}" for name in ports}
    members = []
    for name, port in ports.items():
        command = ["etcd", "--name", name, "--data-dir", rig.folder / name]
        for option in ("--listen-client-urls", "--advertise-client-urls"):
            command += [option, f"http://127.0.0.1:{port}"]
        for option in ("--listen-peer-urls", "--initial-advertise-peer-urls"):
            command += [option, peers[name]]
        command += ["--initial-cluster", ",".join(map("=".join, peers.items()))]
        members.append(
            Process(command, rig.folder / f"{name}.log", "ready to serve client requests")
        )
    rig.start_together(members)
    port = next(
        ports[name]
        for name, member in zip(ports, members, strict=True)
        if "became leader" in member.output
    )
    client = aetcd.Client("127.0.0.1", port, options={"grpc.enable_http_proxy": 0})
    await rig.enter(client)
    return client
