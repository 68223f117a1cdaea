"""`loopsteer gateway` and `loopsteer exec`, as processes."""

import asyncio
import json
import os
import pty
import signal
import sys
from contextlib import suppress

import httpx2
import pytest

from tests.harness.gateway import TOKEN, Talk, http_for
from tests.harness.held_llm import held_llm
from tests.harness.processes import LOOPSTEER, Process, clean_environment
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

KEY = "made-up-provider-key"
# Asks under each URL and model that it is given, and prints the statuses and its environment.
AGENT = """
import http.client, json, os, sys, urllib.parse
def ask(loop, model):
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "go"}]})
    path = f"/loops/{loop}/v1" if loop else url.path
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    connection.request("POST", path + "/chat/completions", body, key)
    return connection.getresponse().status
print(json.dumps([[ask(*each.split(":")) for each in sys.argv[1:]], dict(os.environ)]))
sys.exit(7)
"""
COUNTS_SIGNALS = """
import signal, sys
wanted = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("on a terminal:", sys.stdin.isatty(), flush=True)
while signal.sigwait(wanted) == signal.SIGINT:
    print("interrupted", flush=True)
signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
signal.raise_signal(signal.SIGTERM)
"""


@pytest.fixture
def command(site):
    def command(name, *words):
        return [*LOOPSTEER, name, "--server", site.url, "--prefix", site.prefix, *words]

    return command


@pytest.fixture
def exec_(command):
    async def exec_(*words, **env):
        piped = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *command("exec", *words), env=clean_environment(**env), **piped
        )
        out, errors = await process.communicate()
        return process.returncode, out.decode(), errors.decode()

    return exec_


async def test_on_sigterm_the_gateway_finishes_its_streams_and_records_its_turns(
    steer, start, llm, command, spawn, tmp_path
):
    options = "--port", 0, "--json", "--provider-key", f"{llm.url}/a=A_KEY"
    env = {"LOOPSTEER_GATEWAY_TOKEN": f"{TOKEN}\r", "A_KEY": KEY}
    gateway = Process(command("gateway", *options), tmp_path / "log", "}", env)
    url = json.loads((await asyncio.to_thread(spawn, gateway)).output)["url"]
    assert url.startswith("http://127.0.0.1:")

    async def takes_no_request():
        with suppress(httpx2.TransportError):
            return (await http.get("/readyz")).text != "ok\n"
        return True

    async with http_for(url) as http, held_llm() as (held, release):
        loop, llm.script = await start(second={"base_url": held}), [["lookup"]]
        await Talk(http).step()  # its run waits for the tool's result
        await loop.set_mode("pay")
        body = Talk(http, prompt="hold").body(stream=True)
        async with http.stream("POST", "/loops/a/v1/chat/completions", json=body) as reply:
            assert not await takes_no_request()
            gateway.send(signal.SIGTERM)
            await until(takes_no_request)
            release.set()
            assert (await reply.aread()).endswith(b"[DONE]\n\n")
    assert await asyncio.to_thread(gateway.process.wait, 30) == 0
    assert [turn.outcome async for turn in steer.turns("a")] == ["done"] * 2
    assert [request.key for request in llm.requests] == [KEY]


async def test_exec_gives_one_loop_and_no_secret(steer, start, llm, exec_):
    await start()
    secrets = dict.fromkeys(
        ("OPENAI_API_KEY", "GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "A_COPY", "LOOPSTEER_X"), KEY
    )
    secrets |= {"NATS_X": "s3cret", "OPENAI_BASE_URL": f"{llm.url}/a", "OTHER": "kept"}
    agent = sys.executable, "-c", AGENT, ":second", "a:own", ":"
    code, out, errors = await exec_("new", "--definition", "d", "--", *agent, **secrets)
    statuses, env = json.loads(out)
    assert (code, statuses, errors) == (7, [200, 403, 200], "")
    assert KEY not in out and not [name for name in env if name.startswith(("NATS", "LOOPSTEER"))]
    assert (env["OTHER"], f"{env['ANTHROPIC_BASE_URL']}/v1") == ("kept", env["OPENAI_BASE_URL"])
    assert [(request.model, request.key) for request in llm.requests] == [("one", KEY)] * 2
    assert [turn.outcome async for turn in steer.turns("new")] == ["done"] * 2


async def test_exec_passes_on_its_terminal_and_each_signal_once(start, command):
    await start()
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    words = command("exec", "a", "--", sys.executable, "-c", COUNTS_SIGNALS, "", "--help")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", log_in, *words, stdin=theirs, env=clean_environment()
    )
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs):
        shown = bytearray()

        def shows(text):
            shown.extend(terminal.read() or b"")
            return text in shown

        try:
            await until(lambda: shows(b"on a terminal: True"))
            terminal.write(b"\x03")  # Ctrl-C
            await until(lambda: shows(b"interrupted"))
        finally:
            process.terminate()
        assert await process.wait() == 128 + signal.SIGTERM
        assert shows(b"") and shown.count(b"interrupted") == 1


async def test_exec_serves_a_catalogs_gateway_entry_and_refuses_a_native_one(
    steer, start, llm, exec_
):
    await start()
    models = [
        {"alias": alias, "efforts": ["none", "high"], "target": target}
        for alias in ("big", "other", "tiny")
        for target in [{"provider": "openai", "name": f"{alias}-1", "base_url": llm.url}]
    ]
    entry = {"agent_type": "d", "agent_harness": "h", "profile": "p", "source": "gateway"}
    native = entry | {
        "agent_harness": "own",
        "source": "native",
        "selection_kind": "harness-managed",
    }
    entry |= {"default": True, "default_model": "big", "small_model": "tiny", "models": models}
    await steer.publish_catalog("c", [entry, native])
    chosen, agent = ("--definition", "d", "--catalog", "c"), (sys.executable, "-c", AGENT)
    served, refused = await asyncio.gather(
        exec_("w", *chosen, "--effort", "high", "--", *agent, ":big@high", ":tiny", ":other"),
        exec_("n", *chosen, "--harness", "own", "--", *agent),
    )
    statuses, env = json.loads(served[1])
    assert (statuses, env["ANTHROPIC_MODEL"]) == ([200] * 3, "big@high")
    assert env["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "tiny"
    sent = [(request.model, request.effort) for request in llm.requests]
    assert sent == [("big-1", "high"), ("tiny-1", None), ("big-1", "high")]
    assert [turn.model async for turn in steer.turns("w")] == ["big-1", "tiny-1", "big-1"]
    assert refused[:2] == (1, "") and "is native" in refused[2]
    assert {loop.id for loop in await collect(steer.loops())} == {"a", "w"}
