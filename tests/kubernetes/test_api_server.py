"""The chart against helm's own checks, and a real kube-apiserver on loopback that has no nodes."""

import json
import secrets
import ssl
from contextlib import suppress

import httpx2
import pytest
import trustme

from tests.harness.processes import Process, free_port
from tests.harness.waiting import until
from tests.kubernetes.chart import CHART, PROGRAMS, SIDECAR, helm, pods_of, rendered

EVERYTHING = {
    "image__pullSecrets": "{pull}",
    "nats__caSecret": "nats-ca",
    "service__turnRetention": "90d",
    "web__publicUrl": "https://steer.example.com",
    "web__ingress__enabled": True,
    "web__ingress__className": "nginx",
    "web__ingress__tlsSecret": "steer-tls",
    "notify__enabled": True,
    "notify__types": "{failover,spend}",
    "auth__enabled": True,
    "auth__issuer": "https://id.example.com",
    "auth__workloads": "{https://ci.example.com=repo:acme/*}",
    "env__RETRIES": 3,
    "podAnnotations__audited": True,
    "nodeSelector__pool": "control",
}


@pytest.fixture
async def api(spawn, tmp_path, monkeypatch):
    """An admin's client. The namespace `strict` admits only pods of the restricted standard."""
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = [PROGRAMS / "etcd", f"--data-dir={tmp_path}/etcd", f"--initial-cluster=default={peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    spawn(Process(etcd, tmp_path / "etcd.log", "ready to serve client requests"))

    authority, token, port = trustme.CA(), secrets.token_hex(), free_port()
    ca, pem, tokens = (tmp_path / name for name in ("ca.pem", "server.pem", "tokens.csv"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tokens.write_text(f"{token},admin,admin,system:masters\n")
    url = f"https://127.0.0.1:{port}"
    options = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": pem,
        "tls-private-key-file": pem,
        "token-auth-file": tokens,
        "service-account-issuer": url,
        "service-account-key-file": pem,
        "service-account-signing-key-file": pem,
        "disable-admission-plugins": "ServiceAccount",  # no controller runs, to make one
    }
    command = [PROGRAMS / "kube-apiserver", *(f"--{name}={it}" for name, it in options.items())]
    spawn(Process(command, tmp_path / "api.log", "Serving securely"))

    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": url, "certificate-authority": str(ca)}}],
        "users": [{"name": "a", "user": {"token": token}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    async with httpx2.AsyncClient(
        base_url=url,
        verify=ssl.create_default_context(cafile=ca),
        headers={"Authorization": f"Bearer {token}"},
        trust_env=False,
        timeout=60,
    ) as api:

        async def is_ready():
            with suppress(httpx2.TransportError):
                return (await api.get("/readyz")).is_success

        await until(is_ready, 120)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": "strict", "labels": labels}}
        (await api.post("/api/v1/namespaces", json=namespace)).raise_for_status()
        yield api


async def dry_run(api, thing):
    version, kind = thing["apiVersion"], thing["kind"].lower()
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return await api.post(
        f"{group}/namespaces/strict/{kind}{'es' if kind.endswith('s') else 's'}",
        params={"dryRun": "All", "fieldValidation": "Strict"},
        json=thing,
    )


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_chart_passes_lint(values):
    helm("lint", "--strict", CHART, **values)


def test_a_slip_in_the_values_is_named():
    assert "replica" in helm("template", CHART, code=1, service__replica=3)
    assert "publicUrl" in helm("template", CHART, code=1, web__publicUrl="steer.example.com")
    assert "auth.issuer" in helm("template", CHART, code=1, auth__enabled=True)


async def test_the_api_server_takes_every_object_and_pod_and_an_upgrade(api):
    objects = [*rendered(), *rendered(**EVERYTHING), SIDECAR]
    kinds = {"Deployment", "PodDisruptionBudget", "Job", "Service", "Ingress"}
    assert {each["kind"] for each in objects} == kinds
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": pod["spec"]}
        for pod in pods_of(objects)
    ]
    for thing in objects + pods:
        reply = await dry_run(api, thing)
        assert (reply.status_code, reply.headers.get("warning")) == (201, None), reply.text
    del pods[0]["spec"]["securityContext"]
    assert "runAsNonRoot" in (await dry_run(api, pods[0])).json()["message"]

    release = "loopsteer", CHART, "--namespace=strict"
    helm("install", *release, "--dry-run=server", **EVERYTHING)
    helm("install", *release)
    helm("upgrade", *release, image__tag="next", **EVERYTHING)
