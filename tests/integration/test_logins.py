"""Passwords, TLS and credentials files, in the service, the client and the command line."""

import base64
import json
import os
import time

import nkeys
import pytest
import trustme

from loopsteer.cli.commands.running import SAMPLE
from loopsteer.client import connect
from tests.harness.processes import Nats, Service, free_port, loopsteer
from tests.harness.waiting import refused

PASSWORD = "s3cret/p@ss"


async def works_with(spawn, folder, url, **login):
    options = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in login.items()
    ]
    service = spawn(Service(folder, url, *options))
    assert loopsteer("apply", SAMPLE, *options, url=url).returncode == 0
    async with connect(url, **login) as steer:
        loop = await steer.start("a", definition="assistant")
    assert "s3cret" not in service.output
    return loop.updated_by


@pytest.mark.parametrize("in_url", [True, False])
async def test_user_and_password(spawn, tmp_path, in_url):
    nats = spawn(Nats(tmp_path, f'authorization {{ user: ana, password: "{PASSWORD}" }}'))
    url = nats.url.replace("//", "//ana:s3cret%2Fp%40ss@") if in_url else nats.url
    login = {} if in_url else {"user": "ana", "password": PASSWORD}
    assert await works_with(spawn, tmp_path, url, **login) == "ana"


@pytest.mark.parametrize("command", ["ls", "serve", "doctor"])
def test_no_error_repeats_a_password(spawn, tmp_path, command):
    nats = spawn(Nats(tmp_path, "authorization { user: ana, password: right }"))
    for login, code in (
        ("ana:s3cret@", 1),
        ("s3cret@", 1),
        ("ana:s3cret/x@", 2),
        ("ana:4/s3cret@", 2),
        ("ana:s3cret,x@", 2),
    ):
        done = loopsteer(command, url=nats.url.replace("//", f"//{login}"))
        assert (
            done.returncode,
            done.stderr.count("\n"),
            "s3cret" in done.stdout + done.stderr,
        ) == (code, 1, False), done.stderr


@pytest.mark.parametrize("first", [{}, {"tls_first": True}], ids=["greeting first", "TLS first"])
async def test_mutual_tls(spawn, tmp_path, first):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    ca, cert, key = (tmp_path / f"{name}.pem" for name in ("ca", "cert", "key"))
    for pem, file in (
        (authority.cert_pem, ca),
        (issued.cert_chain_pems[0], cert),
        (issued.private_key_pem, key),
    ):
        pem.write_to_path(file)
    nats = spawn(
        Nats(
            tmp_path,
            f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{ca}", verify: true, '
            f"handshake_first: {bool(first)} }}",
        )
    )
    await works_with(spawn, tmp_path, nats.url, tls_ca=ca, tls_cert=cert, tls_key=key, **first)
    untrusted = loopsteer("ls", url=nats.url)
    assert (untrusted.returncode, ("--tls-first" if first else "--tls-ca") in untrusted.stderr) == (
        3,
        True,
    )


def keypair(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def token(issuer, subject, claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body = names | {
        "iat": int(time.time()),
        "jti": "x",
        "name": "test",
        "nats": claims | {"version": 2},
    }
    signed = b".".join(
        encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    )
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


async def test_a_credentials_file(spawn, tmp_path):
    operator, user = keypair(nkeys.PREFIX_BYTE_OPERATOR), keypair(nkeys.PREFIX_BYTE_USER)
    system, account = keypair(nkeys.PREFIX_BYTE_ACCOUNT), keypair(nkeys.PREFIX_BYTE_ACCOUNT)
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = free | dict.fromkeys(
        ["conn", "mem_storage", "disk_storage", "streams", "consumer"], -1
    )
    accounts = {system: {"type": "account"}, account: {"type": "account", "limits": limits}}
    preload = "\n".join(
        f"{a.public_key.decode()}: {token(operator, a, claims)}" for a, claims in accounts.items()
    )
    config = (
        f"operator: {token(operator, operator, {'type': 'operator'})}\nsystem_account: "
        f"{system.public_key.decode()}\n"
        f"resolver: MEMORY\nresolver_preload {{\n{preload}\n}}"
    )
    nats = spawn(Nats(tmp_path, config))
    sections = {
        "NATS USER JWT": token(account, user, {"type": "user"} | free),
        "USER NKEY SEED": user.seed.decode(),
    }
    creds = tmp_path / "user.creds"
    creds.write_text(
        "".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n"
            for name, text in sections.items()
        )
    )
    await works_with(spawn, tmp_path, nats.url, creds=creds)
    creds.write_text(creds.read_text(), newline="\r\n")
    assert loopsteer("ls", "--creds", creds, url=nats.url).returncode == 0

    for broken in ("s3cret", creds.read_text().replace(user.seed.decode(), "s3cret")):
        creds.write_text(broken)
        with refused("bad_request", field="creds") as raised:
            await connect(nats.url, creds=creds).__aenter__()
        assert "s3cret" not in str(raised.value)


async def test_a_token_names_nobody(spawn, tmp_path):
    nats = spawn(Nats(tmp_path, 'authorization { token: "s3cret" }'))
    assert await works_with(spawn, tmp_path, nats.url, token="s3cret") != "s3cret"
    assert loopsteer("ls", url=nats.url, env={"NATS_TOKEN": "s3cret"}).returncode == 0


async def test_an_nkey(spawn, tmp_path):
    user = keypair(nkeys.PREFIX_BYTE_USER)
    (seed := tmp_path / "user.nk").write_bytes(b"# ana's\r\n" + user.seed + b"\r\n")
    users = f"authorization {{ users: [{{nkey: {user.public_key.decode()}}}] }}"
    await works_with(spawn, tmp_path, spawn(Nats(tmp_path, users)).url, nkey=seed)


async def test_a_websocket(spawn, tmp_path):
    port = free_port()
    spawn(Nats(tmp_path, f"websocket {{ listen: 127.0.0.1:{port}, no_tls: true }}"))
    await works_with(spawn, tmp_path, f"ws://127.0.0.1:{port}")
    done = loopsteer("ls", url=f"ws://127.0.0.1:{free_port()}")
    assert (done.returncode, done.stderr.count("\n")) == (3, 1), done.stderr


async def test_a_jetstream_domain_is_reached_from_a_leaf_node(spawn, tmp_path):
    port = free_port()
    spawn(Nats(tmp_path / "hub", f"leafnodes {{ listen: 127.0.0.1:{port} }}", limits="domain: hub"))
    remote = f'leafnodes {{ remotes: [{{url: "nats://127.0.0.1:{port}"}}] }}'
    leaf = spawn(Nats(tmp_path / "leaf", remote, limits="domain: leaf"))
    leaf.wait_for("JetStream using domains")
    await works_with(spawn, tmp_path, leaf.url, js_domain="hub")
    assert [store.parts[-5] for store in tmp_path.glob("*/jetstream/*/streams/LOOPSTEER")] == [
        "hub"
    ]


def test_a_context_of_the_nats_tool_fills_what_is_not_given(spawn, tmp_path):
    nats = spawn(Nats(tmp_path, 'authorization { user: ana, password: "s3cret" }'))
    spawn(Service(tmp_path, nats.url, "--user", "ana", "--password", "s3cret"))
    (folder := tmp_path / "nats/context").mkdir(parents=True)
    context = {"description": "", "url": nats.url, "user": "ana", "password": "s3cret", "nsc": ""}
    (folder / "prod.json").write_text(json.dumps(context))
    env = {"XDG_CONFIG_HOME": str(tmp_path)}

    def ls(*options, **more):
        return loopsteer("ls", *options, env=env | more).returncode

    assert (ls("--context", "prod"), ls(NATS_CONTEXT="prod"), ls("--context", "nope")) == (0, 0, 2)
    assert ls("--context", "prod", "--password", "wrong") == 1
    (folder.parent / "context.txt").write_text("prod\n")
    assert (ls(), ls("--server", nats.url)) == (0, 1)  # its password is for no server that we name
