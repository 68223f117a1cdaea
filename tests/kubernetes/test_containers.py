"""Each container's command as a process, with its environment, on NATS as our values set it up.

Only addresses are changed: all listen on loopback, and on ports that are free.
"""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import jwt
import pytest
import yaml
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from loopsteer.client import connect
from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT, Process, free_port, loopsteer
from tests.harness.receivers import Inbox
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until
from tests.kubernetes.chart import HELM, SIDECAR, pods_of, rendered

BIN = Path(sys.executable).parent
PLAIN, SSO = (yaml.safe_load((HELM / f"nats{it}-values.yaml").read_text()) for it in ("", "-sso"))


def environment(variables, secrets):
    """As a kubelet makes it."""
    made = {}
    for variable in variables:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            if source["key"] in secrets[source["name"]] or not source.get("optional"):
                made[variable["name"]] = secrets[source["name"]][source["key"]]
        else:
            made[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda m: made[m[1]], variable["value"])
    return made


def nats_config(own):
    """What NATS's chart makes of our values, by the two rules that its values.yaml gives."""
    config = own | PLAIN["config"]["merge"] | SSO["config"]["merge"]
    for block in "cluster", "jetstream":
        config[block] = own[block] | PLAIN["config"][block]["merge"]
    text = json.dumps(config, indent=2, sort_keys=True)
    text = re.sub(r'"\w*\$include": "(.*)",?', r"include \1;", text)
    return re.sub(r'"<< (.*?) >>"', r"\1", text)


class ChartCluster(Cluster):
    """Three nodes that have nothing but our values, accounts.conf and the Secret."""

    def __init__(self, folder):
        super().__init__(folder)
        self.replicas = []
        made = (folder / ".env").read_text() + loopsteer("auth", "--make-secrets").stdout
        self.secret = dict(line.split("=") for line in made.split())
        (folder / "accounts.conf").symlink_to(ROOT / "deploy/accounts.conf")
        declared = sorted((PLAIN["container"]["env"] | SSO["container"]["env"]).items())
        variables = [
            {"name": name} | (it if isinstance(it, dict) else {"value": it})
            for name, it in declared
        ]
        env = environment(variables, {"loopsteer": self.secret})
        for n, node in enumerate(self.nodes.values()):
            route, named = node.env["ROUTE_LISTEN"].strip('"'), f"nats-{n}.nats-headless:6222"
            env = {name: value.replace(named, route) for name, value in env.items()}
        for name, node in self.nodes.items():
            at = {key: value.strip('"') for key, value in node.env.items()}
            own = {"server_name": name, "listen": at["CLIENT_LISTEN"], "http": at["MONITOR_LISTEN"]}
            own["cluster"] = {"listen": at["ROUTE_LISTEN"]}
            own["jetstream"] = {"store_dir": at["STORE_DIR"]}
            (file := folder / f"{name}.conf").write_text(nats_config(own))
            node.command[-1], node.env = str(file), env


class Container(Process):
    def __init__(self, declared, folder, secrets, nats_url):
        self.port, self.name = free_port(), declared["name"]
        text = re.sub(r"\b(8080|8800|8801)\b", str(self.port), json.dumps(declared))
        text = re.sub(r'nats://nats-0[^"]*', nats_url, text.replace("/tmp/", f"{folder}/"))
        self._declared = declared = json.loads(text)
        command = [BIN / declared["command"][0], *declared["args"]]
        super().__init__(command, folder / f"{self.name}.log", "")
        self.env = environment(declared["env"], secrets)  # and nothing of the test's own
        self.probes = [probe for key, probe in declared.items() if key.endswith("Probe")]

    async def passes_its_probes(self):
        assert self.running, self.output
        return all([await self._passes(probe) for probe in self.probes])

    async def _passes(self, probe):
        if "exec" in probe:
            program, *arguments = probe["exec"]["command"]
            probing = await asyncio.create_subprocess_exec(
                BIN / program, *arguments, env=self.env, stderr=subprocess.DEVNULL
            )
            return await probing.wait() == 0
        ports = {each["name"]: each["containerPort"] for each in self._declared["ports"]}
        port, path = ports[probe["httpGet"]["port"]], probe["httpGet"]["path"]
        async with httpx2.AsyncClient(trust_env=False, verify=False) as http:
            with suppress(httpx2.TransportError):
                pod = {"Host": f"10.42.0.7:{port}"}
                return (await http.get(f"http://127.0.0.1:{port}{path}", headers=pod)).is_success


@pytest.fixture
async def issuer():
    """An identity provider's URL, and a token that it has signed."""
    key, port = rsa.generate_private_key(65537, 2048), free_port()
    url = f"http://127.0.0.1:{port}"
    keys = [RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)]

    async def describe(_):
        return web.json_response({"issuer": url, "jwks_uri": f"{url}/keys", "keys": keys})

    await (runner := web.ServerRunner(web.Server(describe))).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    claims = {"iss": url, "aud": "loopsteer", "sub": "ana@example.com", "iat": 1, "exp": 2**32}
    yield url, jwt.encode(claims, key, "RS256")
    await runner.cleanup()


async def test_every_container_starts_passes_its_probes_and_does_its_job(issuer, spawn, tmp_path):
    values = {"notify__enabled": True, "auth__enabled": True, "auth__issuer": issuer[0]}
    pods = pods_of(rendered(listen="127.0.0.1", service__turnRetention="90d", **values))
    declared = [container for pod in pods for container in pod["spec"]["containers"]]
    declared += SIDECAR["spec"]["template"]["spec"]["initContainers"]
    with ChartCluster(tmp_path) as nats:
        async with Inbox() as inbox:
            secrets = {
                "loopsteer": nats.secret | {"LOOPSTEER_NOTIFY_TO": inbox.url},
                "my-agent": {"LOOPSTEER_GATEWAY_TOKEN": "made-up", "OPENAI_API_KEY": "made-up"},
            }
            servers = {
                it["name"]: spawn(Container(it, tmp_path, secrets, nats.url)) for it in declared
            }
            assert await asyncio.to_thread(servers.pop("mirror").process.wait, 90) == 0
            assert servers.keys() == {"service", "web", "notify", "auth", "gateway"}
            for server in servers.values():
                assert len(server.probes) >= 2
                await until(server.passes_its_probes, 90)

            async with connect(nats.url, token=issuer[1]) as ana:
                await ana.define(ASSISTANT)
                await ana.start("billing-7", definition="assistant")
                await ana.override("audit", definition="assistant", mode="review")
            await until(lambda: inbox.taken, 90)
            async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
                for name, path, token in (
                    ("web", "/v1/loops/billing-7", issuer[1]),
                    ("gateway", "/loops/billing-7/v1/models", "made-up"),
                ):
                    url = f"http://127.0.0.1:{servers[name].port}{path}"
                    reply = await http.get(url, headers={"Authorization": f"Bearer {token}"})
                    assert reply.is_success, reply.text
            for server in servers.values():
                assert await asyncio.to_thread(server.stop) == 0, server.output
