"""A real OpenID provider on loopback, and `loopsteer auth` as a process."""

import json
import shutil
import subprocess
import time
from itertools import count

import jwt
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from loopsteer.transport.endpoint import Endpoint
from tests.harness.cluster import Cluster
from tests.harness.processes import LOOPSTEER, ROOT, Process, free_port, loopsteer

COMPOSE = yaml.safe_load((ROOT / "docker-compose.sso.yml").read_text())


def install_provider(folder):
    shutil.copytree(ROOT / "tests/harness/openid", folder / "openid")
    install = ["npm", "install", "--silent", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder / "openid", check=True)


class SsoCluster(Cluster):
    """With what docker-compose.sso.yml adds, and one more static user, whose name is an address."""

    def __init__(self, folder, static_user):
        super().__init__(folder)
        self.replicas.pop()
        made = dict(line.split("=") for line in loopsteer("auth", "--make-secrets").stdout.split())
        self.seed, self.passwords["auth"] = made.pop("LOOPSTEER_AUTH_SEED"), made["AUTH_PASSWORD"]
        deploy = shutil.copytree(ROOT / "deploy", folder / "deploy")
        for file, place, more in (
            ("accounts.conf", "users: [\n", f'{{ user: "{static_user}", password: pw }}\n'),
            ("sso.conf", "auth_users: [", f'"{static_user}", '),
        ):
            (deploy / file).write_text((deploy / file).read_text().replace(place, place + more))
        for name, node in self.nodes.items():
            declared = COMPOSE["services"][name]
            assert made.keys() == declared["environment"].keys()
            node.command[-1] = declared["command"][-1].replace("/etc/loopsteer", str(deploy))
            node.env |= made

    def endpoint(self, user):
        return Endpoint(server=self.url, user=user, password=self.passwords[user])


class Provider(Process):
    def __init__(self, folder, redirects, groups=None, lifetime=600):
        port, self._key = free_port(), rsa.generate_private_key(65537, 2048)
        self.url = f"http://127.0.0.1:{port}"
        key = RSAAlgorithm.to_jwk(self._key, as_dict=True) | {
            "kid": "k",
            "key_ops": ["sign", "verify"],
        }
        settings = {"port": port, "key": key, "redirects": redirects, "lifetime": lifetime}
        command = [
            "node",
            folder / "openid/provider.js",
            json.dumps(settings | {"groups": groups or {}}),
        ]
        super().__init__(command, folder / f"provider-{port}.log", "listening")

    def token(self, name, lasts=600, algorithm="RS256", **claims):
        """A token as the provider would sign it, but for these claims."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": "loopsteer", "sub": name, "iat": now, "exp": now + lasts}
        key = None if algorithm == "none" else self._key
        return jwt.encode(usual | claims, key, algorithm, {"kid": "k"})


async def sign_on(page, name):
    """Fills in the provider's pages."""
    await page.locator("[name=login]").fill(name)
    await page.locator("[name=password]").fill("any")
    await page.get_by_role("button", name="Sign-in").click()
    await page.get_by_role("button", name="Continue").click()


class Auth(Process):
    _numbers = count()

    def __init__(self, cluster, issuer, *options):
        command = [*LOOPSTEER, "auth", "--issuer", issuer, "--audience", "loopsteer", *options]
        env = cluster.login("auth") | {"NATS_URL": cluster.url, "LOOPSTEER_AUTH_SEED": cluster.seed}
        super().__init__(
            command, cluster.folder / f"auth-{next(self._numbers)}.log", '"ready"', env
        )
