"""Follows docs/tutorial.md block by block, and compares what is printed with what it shows."""

import difflib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness.processes import (
    LOOPSTEER,
    ROOT,
    Process,
    clean_environment,
    forking_programs,
    free_port,
)

PAGE = (ROOT / "docs/tutorial.md").read_text()
APP = ROOT / "examples/tutorial"


def shows(output, shown):
    """Whether it has those lines in that order, where … stands for anything."""
    parts = [part.strip() for part in re.split("[…\n]", shown)]
    return re.search(".*".join(map(re.escape, parts)), output, re.DOTALL)


class Terminals:
    """All are in the copy of the app, whose ports are moved to free ones."""

    def __init__(self, folder, nats_url, spawn):
        self._folder, self._spawn, self._app = folder, spawn, None
        self._ports = {"8000": str(free_port()), "8410": str(free_port())}
        programs = forking_programs(folder / "bin"), Path(sys.executable).parent
        path = ":".join([*map(str, programs), clean_environment()["PATH"]])
        self._env = {"NATS_URL": nats_url, "PATH": path, "NO_PROXY": "*", "PYTHONUNBUFFERED": "1"}
        self._env["UVICORN_PORT"] = self._ports["8000"]
        for file in APP.glob("*.py"):
            (folder / file.name).write_text(self._moved(file.read_text()))

    def run(self, block):
        script = ""
        for line in self._moved(block).splitlines(keepends=True):
            if line.endswith("&\n"):
                self._start(line.removesuffix("&\n"), "provider", "Running on")
            elif "# leave it running" in line:
                if self._app:
                    assert self._app.stop(signal.SIGINT) in (0, 130), self._app.output
                self._app = self._start(line, "app", "running on")
            elif not line.startswith((". .venv", "pip install", "cp -R")):
                script += line
        env = clean_environment(**self._env)
        done = subprocess.run(
            ["sh", "-ec", script], cwd=self._folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block}{done.stdout}{done.stderr}"
        return done.stdout

    def _start(self, line, name, ready):
        command, log = ["sh", "-c", f"exec {line}"], self._folder / f"{name}.log"
        return self._spawn(Process(command, log, ready, self._env, self._folder))

    def _moved(self, text):
        return re.sub("|".join(self._ports), lambda port: self._ports[port[0]], text)


@pytest.mark.timeout(600)
def test_the_tutorial_prints_what_it_shows(spawn, tmp_path):
    port = free_port()
    dev = [*LOOPSTEER, "dev", "--port", port, "--web-port", 0]
    spawn(Process(dev, tmp_path / "dev.log", "ready", cwd=tmp_path))
    terminals = Terminals(tmp_path, f"nats://127.0.0.1:{port}", spawn)
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE, re.DOTALL | re.M)
    assert sum(bool(shown) for _, shown in steps) == PAGE.count("```text") > 0
    for block, shown in steps:
        give_up = time.monotonic() + 240
        while not shows(output := terminals.run(block), shown):
            # The page says to send customers again until the fleet has come that far.
            assert "customers.py" in block and time.monotonic() < give_up, f"{block}\n{output}"
            time.sleep(2)  # the tutorial's `hold`


def test_the_diff_is_all_that_differs_between_the_apps_but_for_imports():
    def changes(lines):
        return sorted(line for line in lines if re.match(r"[+-](?![+-]|from |$)", line))

    apps = [(APP / name).read_text().splitlines() for name in ("before.py", "after.py")]
    shown = PAGE.partition("```diff\n")[2].partition("```")[0]
    assert changes(shown.splitlines()) == changes(difflib.unified_diff(*apps))
