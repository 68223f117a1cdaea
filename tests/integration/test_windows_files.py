"""Variables and files of secrets, with the CRs and spaces that editors leave in them."""

import json
import subprocess

from loopsteer.client.wire.credentials import Environment
from tests.harness.processes import LOOPSTEER, ROOT, Nats, Service, clean_environment, loopsteer


def test_a_login_works_from_a_crlf_env_file_and_from_a_context_with_a_bom(spawn, tmp_path):
    nats = spawn(Nats(tmp_path, 'authorization { user: ana, password: "s3cret" }'))
    env = {"NATS_USER": " ana\r", "NATS_PASSWORD": "s3cret \r", "NATS_CREDS": "\r"}
    spawn(Service(tmp_path, f"{nats.url}\r", env=env))
    (tmp_path / ".env").write_text(f"export NATS_URL={nats.url}\r\nP=s3cret\r\n")
    script = '. ./.env; "$@" ls --user ana --password $P'
    done = subprocess.run(
        ["sh", "-c", script, "sh", *LOOPSTEER], cwd=tmp_path, env=clean_environment()
    )
    assert done.returncode == 0
    login = json.dumps({"url": nats.url, "user": "ana", "password": "s3cret"})
    (context := tmp_path / "prod.json").write_text(f"{login}\r\n", "utf-8-sig")
    assert loopsteer("ls", env={"NATS_CONTEXT": f"{context}\r"}).returncode == 0


def test_a_providers_key_and_headers_lose_their_cr(monkeypatch):
    for name, value in {"KEY": "sk-1\r", "URL": "\r", "ORG": " org\r", "NONE": "\r"}.items():
        monkeypatch.setenv(name, value)
    read = Environment("https://llm.example", "KEY", "URL", {"org": "ORG", "project": "NONE"})
    assert (read.key_for("https://llm.example"), read.headers) == ("sk-1", {"org": "org"})


def test_make_secrets_mends_a_windows_file_and_keeps_its_passwords(tmp_path):
    kept = "ROUTE_PASSWORD=one\r\n\r\nexport AGENT_PASSWORD=two\r\n"
    (tmp_path / ".env").write_text(kept, "utf-8-sig")
    subprocess.run([ROOT / "deploy/make-secrets"], cwd=tmp_path, check=True)
    script = '. ./.env; printf "%s,%s,%.1s" "$ROUTE_PASSWORD" "$AGENT_PASSWORD" "$MIRROR_PASSWORD"'
    assert subprocess.check_output(["sh", "-ec", script], cwd=tmp_path) == b"one,two,p"
