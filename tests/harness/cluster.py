"""The deployment of docker-compose.yml, as local processes on the very files that it mounts."""

import subprocess

import yaml

from loopsteer.client import connect
from loopsteer.services.local_server import find_program
from tests.harness.processes import LOOPSTEER, ROOT, Process, Service, free_port, loopsteer

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())


class Cluster:
    def __init__(self, folder, program=None, service=LOOPSTEER):
        subprocess.run(
            [ROOT / "deploy/make-secrets", folder / ".env"], check=True, capture_output=True
        )
        secrets = dict(line.split("=") for line in (folder / ".env").read_text().split())
        self.passwords = {
            name.removesuffix("_PASSWORD").lower(): word for name, word in secrets.items()
        }
        self.ports, routes, self.monitors = ([free_port() for _ in range(3)] for _ in range(3))
        self.url = ",".join(f"nats://127.0.0.1:{port}" for port in self.ports)
        self.nodes = {}
        for number in range(3):
            name = f"nats-{number + 1}"
            declared = COMPOSE["services"][name]
            env = secrets | {
                "NODE_NAME": name,
                "CLIENT_LISTEN": f'"127.0.0.1:{self.ports[number]}"',
                "ROUTE_LISTEN": f'"127.0.0.1:{routes[number]}"',
                "MONITOR_LISTEN": f'"127.0.0.1:{self.monitors[number]}"',
                "STORE_DIR": f'"{folder / name}"',
            }
            for n, port in enumerate(routes, 1):
                env[f"ROUTE_{n}"] = f'"nats://route:{self.passwords["route"]}@127.0.0.1:{port}"'
            assert env.keys() == declared["environment"].keys()
            source, target, _ = declared["volumes"][0].split(":")
            config = declared["command"][-1].replace(target, str(ROOT / source))
            command = [program or find_program(), "-c", config]
            self.nodes[name] = Process(command, folder / f"{name}.log", "Server is ready", env)
        options = ("--stream-replicas", "3")
        self.replicas = [
            Service(folder, self.url, *options, env=self.login("service"), program=service)
            for _ in range(2)
        ]

    def __enter__(self):
        try:
            for group in (self.nodes.values(), self.replicas):
                for process in group:
                    process.launch()
                for process in group:
                    process.wait_for(process.ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (*self.replicas, *self.nodes.values()):
            process.kill()

    def login(self, user):
        return {"NATS_URL": self.url, "NATS_USER": user, "NATS_PASSWORD": self.passwords[user]}

    def connect(self, user, **options):
        return connect(self.url, user=user, password=self.passwords[user], **options)

    def run(self, user, *arguments):
        return loopsteer(*arguments, env=self.login(user))

    def add_mirror(self):
        done = self.run("mirror", *COMPOSE["services"]["mirror"]["command"])
        assert done.returncode == 0, done.stderr
