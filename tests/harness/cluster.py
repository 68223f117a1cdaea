"""The deployment of docker-compose.yml, as local processes on the very files that it mounts."""

import http.client
import json
import subprocess
import time
from contextlib import closing

import yaml

from loopsteer.client import connect
from loopsteer.services.admin.local_server import find_program
from loopsteer.transport.endpoint import Endpoint
from tests.harness.network import Network
from tests.harness.processes import (
    LOOPSTEER,
    ROOT,
    Process,
    Service,
    free_port,
    loopsteer,
    start_together,
)

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
STARTS = 4
JOINS_WITHIN = 20.0  # two elections


class Cluster:
    def __init__(self, folder, program=None, service=LOOPSTEER, cuttable=False):
        self.folder, self.service = folder, service
        subprocess.run(
            [ROOT / "deploy/make-secrets", folder / ".env"], check=True, capture_output=True
        )
        secrets = dict(line.split("=") for line in (folder / ".env").read_text().split())
        self.webhook_secret = secrets.pop("LOOPSTEER_WEBHOOK_SECRET")
        self.passwords = {
            name.removesuffix("_PASSWORD").lower(): word for name, word in secrets.items()
        }
        self.ports, routes, monitors = ([free_port() for _ in range(3)] for _ in range(3))
        self.url = ",".join(f"nats://127.0.0.1:{port}" for port in self.ports)
        self.service_endpoint = Endpoint(
            server=self.url, user="service", password=self.passwords["service"]
        )
        self.nodes, self._monitors = {}, {}
        self.mute_starts = 0
        names = [f"nats-{number}" for number in (1, 2, 3)]
        self.urls = dict(zip(names, self.url.split(","), strict=True))
        listens = dict(zip(names, routes, strict=True))
        dialled = {
            (a, b): free_port() if cuttable and a != b else listens[b] for a in names for b in names
        }
        self.network = cuttable and Network(
            [(a, b, port, listens[b]) for (a, b), port in dialled.items() if a != b]
        )
        for number, name in enumerate(names):
            declared = COMPOSE["services"][name]
            env = secrets | {
                "NODE_NAME": name,
                "CLIENT_LISTEN": f'"127.0.0.1:{self.ports[number]}"',
                "ROUTE_LISTEN": f'"127.0.0.1:{routes[number]}"',
                "MONITOR_LISTEN": f'"127.0.0.1:{monitors[number]}"',
                "STORE_DIR": f'"{folder / name}"',
            }
            for n, port in enumerate((dialled[name, other] for other in names), 1):
                env[f"ROUTE_{n}"] = f'"nats://route:{self.passwords["route"]}@127.0.0.1:{port}"'
            assert env.keys() == declared["environment"].keys()
            source, target, _ = declared["volumes"][0].split(":")
            config = declared["command"][-1].replace(target, str(ROOT / source))
            command = [program or find_program(), "-c", config]
            if cuttable:  # or the nodes would tell each other the way round our network
                command += ["--cluster_advertise", f"127.0.0.1:{free_port()}"]
            self.nodes[name] = Process(command, folder / f"{name}.log", "Server is ready", env)
            self._monitors[name] = monitors[number]
        self.replicas = [self.replica() for _ in range(2)]

    def replica(self, url=None, program=None):
        options = url or self.url, "--stream-replicas", "3"
        return Service(
            self.folder, *options, env=self.login("service"), program=program or self.service
        )

    def isolate(self, node, way="both", reset=False):
        """`way` is both, or in or out for a cut in one direction."""
        out = [(node, other) for other in self.nodes if other != node]
        back = [direction[::-1] for direction in out]
        self.network.cut({"both": out + back, "out": out, "in": back}[way], reset)

    def __enter__(self):
        try:
            self.start_nodes(*self.nodes)
            start_together(self.replicas)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for process in (*self.replicas, *self.nodes.values()):
            process.kill()
        if self.network:
            self.network.close()

    def start_nodes(self, *names):
        """Returns once the cluster's leader hears from each of them.

        nats-server 2.10.27 now and then starts mute: its Raft sender races the set-up of the system
        account, and on losing drops every message. Only a restart helps.
        """
        waiting = set(names)
        for _ in range(STARTS):
            start_together([self.nodes[name] for name in waiting])
            began = time.monotonic()
            while time.monotonic() - began < JOINS_WITHIN:
                waiting -= self._heard_since(began)
                if not waiting:
                    return
                time.sleep(0.1)
            self.mute_starts += len(waiting)
            for name in waiting:
                self.nodes[name].kill()
        raise AssertionError(f"{sorted(waiting)} did not join in {STARTS} starts")

    def _heard_since(self, moment):
        heard, nanoseconds = set(), (time.monotonic() - moment) * 1e9
        for name, node in self.nodes.items():
            if node.running and (seen := self._cluster_as_seen_by(name)).get("leader") == name:
                # `active` is the time since the leader heard from a peer, or 0 if it never has.
                peers = seen.get("replicas", ())
                heard |= {
                    name,
                    *(peer["name"] for peer in peers if 0 < peer["active"] < nanoseconds),
                }
        return heard

    def _cluster_as_seen_by(self, name):
        return self._monitor(name, "/jsz").get("meta_cluster", {})

    def nodes_of(self, user):
        """The running nodes to which this user is connected, its heartbeat aside."""
        return [
            name
            for name, node in self.nodes.items()
            if node.running
            and any(
                not each.get("name", "").endswith("heartbeat")
                for each in self._monitor(name, f"/connz?user={user}")["connections"]
            )
        ]

    def _monitor(self, name, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self._monitors[name], 30)) as monitor:
            monitor.request("GET", path)
            return json.load(monitor.getresponse())

    def login(self, user):
        return {"NATS_URL": self.url, "NATS_USER": user, "NATS_PASSWORD": self.passwords[user]}

    def connect(self, user, url=None, **options):
        return connect(url or self.url, user=user, password=self.passwords[user], **options)

    def run(self, user, *arguments):
        return loopsteer(*arguments, env=self.login(user))

    def add_mirror(self):
        done = self.run("mirror", *COMPOSE["services"]["mirror"]["command"])
        assert done.returncode == 0, done.stderr
