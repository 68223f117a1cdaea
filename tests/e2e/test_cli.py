import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from loopsteer.cli.commands.running import SAMPLE
from tests.harness.processes import LOOPSTEER, ROOT, Nats, Process, free_port, loopsteer
from tests.harness.waiting import stuck, until

NEW_MODEL = '\n[models.spare]\nprovider = "other"\nname = "spare-1"\n'


def one_line(done, code, hint):
    assert (done.returncode, done.stderr.count("\n"), hint in done.stderr) == (code, 1, True), (
        done.stderr
    )


def dev(folder, port):
    return Process(
        [*LOOPSTEER, "dev", "--port", port, "--data", folder / "data"], folder / "dev.log", "ready"
    )


def all_shown(screen, terminal):
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that a terminal has ended
        while more := os.read(screen, 65536):
            shown += more
    os.close(screen)
    return shown.decode()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_dev_keeps_its_data_and_takes_its_server_along(spawn, tmp_path, how):
    url = f"nats://127.0.0.1:{(port := free_port())}"
    running = spawn(dev(tmp_path, port))
    changed = json.loads(
        loopsteer("set", "billing-7", "--mode", "review", "--json", url=url).stdout
    )
    assert running.stop(how) == (-how if how == signal.SIGKILL else 0)
    await until(
        lambda: (
            not is_listening(port) and "Server Exiting" in (tmp_path / "data/nats.log").read_text()
        )
    )
    running.start()
    assert (
        json.loads(loopsteer("show", "billing-7", "--json", url=url).stdout)["handle"]
        == changed["handle"]
    )
    running.stop()


def test_each_missing_piece_gets_one_line_that_says_what_to_do(spawn, tmp_path):
    plain, nowhere = spawn(Nats(tmp_path, jetstream=False)), f"nats://127.0.0.1:{free_port()}"
    one_line(loopsteer("ls", url=nowhere), 3, "loopsteer dev")
    one_line(loopsteer("serve", url=nowhere), 3, "loopsteer dev")
    one_line(loopsteer("serve", url=plain.url), 3, "-js")
    one_line(loopsteer("ls", url=plain.url), 3, "loopsteer serve")
    one_line(loopsteer("dev", "--port", plain.port, cwd=tmp_path), 1, "--port")
    one_line(loopsteer("apply", tmp_path / "nope.toml"), 2, "nope.toml")
    one_line(loopsteer("set", "a"), 2, "--mode")
    spawn(dev(tmp_path, 0))
    one_line(loopsteer("dev", "--port", 0, "--data", tmp_path / "data"), 1, "--data")


async def test_a_file_with_one_mistake_sends_nothing(site, steer, tmp_path):
    (file := tmp_path / "fleet.toml").write_text(
        SAMPLE.read_text() + '[definitions.late]\nmodel = "nope"'
    )
    one_line(await site.cli("apply", file), 1, f"{file}: definitions.late")
    assert await site.journal_length() == 1


async def test_a_new_model_reaches_running_loops_through_apply_redefine(site, tmp_path):
    await site.serve()
    (file := tmp_path / "fleet.toml").write_text(SAMPLE.read_text())
    await site.cli("apply", file)
    for name, mode in (("a", "work"), ("b", "review")):
        await site.cli("start", name, "--definition", "assistant", "--mode", mode)
    assert "unchanged" in (await site.cli("apply", file)).stdout
    file.write_text(SAMPLE.read_text().replace('name = "review"', 'name = "audit"') + NEW_MODEL)

    preview = await site.cli("apply", file, "--dry-run", "--redefine")
    for said in ("models.spare.name", "Would move 1 loop.", "b  invalid_mode"):
        assert said in preview.stdout
    assert (preview.returncode, await site.journal_length()) == (1, 3)
    moved = await site.cli("apply", file, "--redefine")
    assert (
        moved.returncode,
        "Moved 1 loop." in moved.stdout,
        "b  invalid_mode" in moved.stdout,
    ) == (1, True, True)
    assert (
        "balanced (claude-sonnet-4-6) → spare (spare-1)"
        in (await site.cli("set", "a", "--model", "spare")).stdout
    )
    assert "assistant@1 → assistant@2" in (await site.cli("history", "a")).stdout
    assert "assistant@1" in (await site.cli("show", "a", "--at", 1)).stdout


async def test_a_changed_catalog_moves_its_loops(site, tmp_path):
    await site.serve()
    text = (ROOT / "examples/workers.toml").read_text()
    (file := tmp_path / "workers.toml").write_text(text)
    await site.cli("apply", file)
    await site.cli(
        "start", "w", "--definition", "worker", "--catalog", "workers", "--model", "fast"
    )
    file.write_text(
        text.replace('target = "fast"', 'target = { provider = "other", name = "quick" }')
    )
    assert "Would move 1 loop" in (await site.cli("apply", file, "--redefine", "--dry-run")).stdout
    assert "Moved 1 loop" in (await site.cli("apply", file, "--redefine")).stdout
    assert "fast (quick)" in (await site.cli("show", "w")).stdout


async def test_apply_takes_no_loop_out_from_under_an_override(site, tmp_path):
    await site.serve()
    await site.cli("apply", SAMPLE)
    await site.cli("start", "a", "--definition", "assistant")
    await site.cli("override", "lockdown", "--all", "--mode", "review")
    (file := tmp_path / "fleet.toml").write_text(
        SAMPLE.read_text().replace('name = "review"', 'name = "audit"')
    )
    for options in (["--dry-run"], []):
        done = await site.cli("apply", file, "--redefine", *options)
        assert (done.returncode, "would lose the override lockdown" in done.stdout) == (1, True)
    file.write_text(SAMPLE.read_text() + NEW_MODEL)
    assert "Moved 1 loop" in (await site.cli("apply", file, "--redefine")).stdout
    handle = json.loads((await site.cli("show", "a", "--json")).stdout)["handle"]
    assert (handle["definition"]["revision"], handle["mode"]) == (3, "review")


async def test_wanted_is_told_from_running_until_the_change_is_adopted(site, loop):
    turn = await stuck(loop)
    waited = await site.cli("set", "a", "--mode", "review", "--wait", "200ms")
    one_line(waited, 3, "committed, not yet adopted")
    assert "work → review" in waited.stdout
    assert "not yet adopted: mode work" in (await site.cli("show", "a")).stdout
    assert "1 turn, still on v1" in (await site.cli("ls")).stdout
    assert (
        "Adopted"
        in (await site.cli("set", "a", "--mode", "review", "--interrupt", "--wait", "30s")).stdout
    )
    assert type(turn.exception()).__name__ == "TurnInterrupted"


async def test_override_says_what_it_did_and_fails_if_any_loop_is_left_out(site, steer, loop):
    failover = ("override", "inc", "-l", "env=prod", "--model", "backup")
    preview = (await site.cli(*failover, "--dry-run")).stdout
    assert "effort adjusted, smaller context window" in preview
    assert "applied 1, adopted 1" in (await site.cli(*failover, "--wait", "30s")).stdout
    assert "hidden by the override inc" in (await site.cli("set", "a", "--mode", "triage")).stdout
    assert (
        "env=prod → all" in (await site.cli("override", "inc", "--all", "--model", "backup")).stdout
    )
    for options, said in (
        (("--all", "--model", "nope"), "[invalid_model]: a"),
        (("-l", "env=x", "--base-mode"), "No running loop"),
    ):
        done = await site.cli("override", "other", *options)
        assert (done.returncode, said in done.stdout) == (1, True)
        done = await site.cli("override", "other", *options, "--json")
        assert (done.returncode, json.loads(done.stdout)["ok"]) == (1, False)
    assert "Removed from 1 loop" in (await site.cli("revert", "inc")).stdout


async def test_a_slip_in_new_terms_does_not_undo_a_failover(site, steer, loop):
    await site.cli("override", "inc", "--all", "--model", "backup")
    length = await site.journal_length()
    one_line(await site.cli("override", "inc", "--all", "--model", "bakup"), 1, '"bakup"')
    assert await site.journal_length() == length


async def test_an_override_with_a_duration_can_be_resent(site, steer, loop):
    command = ["override", "inc", "--all", "--model", "backup", "--for", "2h", "--command-id", "x"]
    first, again = [json.loads((await site.cli(*command, "--json")).stdout) for _ in range(2)]
    assert first["override"] == again["override"]
    assert {"field": "set", "from": None, "to": "model backup"} in first["changes"]
    report = (await steer.override_status("inc")).override
    assert round((report.expires_at - report.updated_at).total_seconds() / 60) == 120
    await steer.revert("inc", wait=30)
    assert "has since been reverted" in (await site.cli(*command)).stdout


def test_an_export_that_came_out_empty_is_neither_verified_nor_restored(tmp_path):
    (empty := tmp_path / "journal.jsonl").touch()
    for command in ("verify", "restore"):
        one_line(loopsteer(command, empty), 1, "no records")


def test_a_missing_file_is_told_in_json_too(tmp_path):
    done = loopsteer("verify", tmp_path / "nope", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (2, "bad_request")


async def test_a_terminal_that_is_not_utf_8_is_no_error(site, loop):
    done = await site.cli("set", "a", "--mode", "review", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "review" in done.stdout) == (0, True)


async def test_users_text_reaches_the_terminal_as_text(site, steer):
    nasty = "[bold]\x1b[2J\n:smile:"
    loop = await steer.start("a", definition="assistant", labels={"k": nasty})
    await loop.set_mode("review", reason="[bold]\u202e\n:smile:")
    for command in (["ls"], ["show", "a"], ["history", "a"]):
        assert r"[bold]\x1b[2J\n:smile:" in (await site.cli(*command)).stdout
    for command in ("history", "explain"):
        assert r"[bold]\u202e\n:smile:" in (await site.cli(command, "a")).stdout


@pytest.mark.parametrize(
    ("command", "first", "then"),
    [
        (["watch", "a", "--after", "0"], "started", "mode_changed"),
        (["ls", "--watch"], "work", "review"),
    ],
)
async def test_watching_goes_on_until_ctrl_c(site, loop, tmp_path, command, first, then):
    watcher = Process(
        [*LOOPSTEER, *command, "--server", site.url, "--prefix", site.prefix],
        tmp_path / "log",
        first,
    ).launch()
    try:
        await until(lambda: first in watcher.output)
        await loop.set_mode("review")
        await until(lambda: then in watcher.output)
    finally:
        watcher.stop(signal.SIGINT)
    assert "Traceback" not in watcher.output


def test_on_a_terminal_export_shows_progress_and_keeps_its_output_clean(loopsteer_server):
    loopsteer_server.run("apply", SAMPLE)
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    exported = subprocess.run(
        [*LOOPSTEER, "export"], stdout=subprocess.PIPE, stderr=terminal, env=env, check=True
    )
    assert "Exporting" in all_shown(screen, terminal)
    assert json.loads(exported.stdout)["version"] == 1


def test_a_table_keeps_within_a_narrow_terminal(loopsteer_server):
    loopsteer_server.run("apply", SAMPLE)
    loopsteer_server.run(
        "start", "billing-7", "--definition", "assistant", "-l", "team=refunds-emea"
    )
    screen, terminal = pty.openpty()
    subprocess.run(
        [*LOOPSTEER, "ls"],
        stdout=terminal,
        env=os.environ | {"COLUMNS": "70", "TERM": "xterm"},
        check=True,
    )
    lines = re.sub(r"\x1b\[\d*m", "", all_shown(screen, terminal)).splitlines()
    assert max(map(len, lines)) <= 70
    assert lines[-1].endswith("labels: team=refunds-emea")


def test_looking_at_a_loop_imports_neither_the_rules_nor_the_service():
    check = (
        "import sys, loopsteer.cli.app, loopsteer.cli.commands.views; "
        "sys.exit(bool({'eventsourcing', "
        "'faststream'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
