"""Runs every command and Python block in the docs, page by page, as a reader would."""

import ast
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.cluster import Cluster
from tests.harness.processes import (
    LOOPSTEER,
    ROOT,
    Process,
    clean_environment,
    forking_programs,
    free_port,
)

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED_APART = "production", "tutorial", "kubernetes"  # below, in test_tutorial.py, by test-chart
ONLY_OUR_PLUGINS = "--disable-plugin-autoload", "-p", "loopsteer", "-p", "asyncio"
RUN_ASYNC = (
    "import ast, asyncio, sys\n"
    "done = eval(compile(sys.argv[1], 'page', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))\n"
    "done and asyncio.run(done)"
)


def blocks(page):
    return re.findall(
        r"^```(sh|python|toml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


class Reader:
    def __init__(self, folder, url, spawn):
        self.folder, self.spawn = folder, spawn
        self.ports = {"8400": str(free_port()), "8080": str(free_port())}
        programs = forking_programs(folder / "bin")
        path = f"{programs}:{Path(sys.executable).parent}:{clean_environment()['PATH']}"
        self.env = {
            "NATS_URL": url,
            "PATH": path,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }
        self.preamble = []
        for name in ("examples", "cli", "deploy"):
            (folder / name).symlink_to(ROOT / name)

    def run(self, *command, code=0):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=clean_environment(**self.env),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == code, f"{command[-1]}\n{done.stdout}{done.stderr}"

    def sh(self, line):
        line = re.sub("|".join(self.ports), lambda port: self.ports[port[0]], line)
        words = shlex.split(line, comments=True)
        if words[0] == "make":  # each of these would run the tests, or for minutes
            self.run("make", "-C", ROOT, "--dry-run", *words[1:])
        elif words[0] == "docker" or words == [".", ".venv/bin/activate"]:
            pass  # Cluster stands in for the one, and PATH for the other
        elif words[0] in (".", "export"):
            self.preamble.append(line)
        elif "# until Ctrl-C" in line:
            script = "\n".join([*self.preamble, f"exec {line}"])
            running = self.spawn(
                Process(["sh", "-c", script], self.folder / "log", "\n", self.env, self.folder)
            )
            assert running.stop(signal.SIGINT) in (0, 130), running.output
        else:
            self.run("sh", "-ec", "\n".join([*self.preamble, line]), code=int("exits 1" in line))

    def python(self, source):
        if any(getattr(node, "name", "").startswith("test_") for node in ast.parse(source).body):
            (self.folder / "test_page.py").write_text(source)
            self.run(sys.executable, "-m", "pytest", *ONLY_OUR_PLUGINS, "test_page.py")
        else:
            self.run("python", "-c", RUN_ASYNC, source)

    def read(self, page):
        for language, text in blocks(page):
            if language == "toml":
                (self.folder / "fleet.toml").write_text(text)
            elif language == "python":
                self.python(text)
            else:
                # A comment on a line of its own is about the next command.
                for line in re.sub(
                    r"^(#.*)\n(.*)", r"\2 \1", text, flags=re.MULTILINE
                ).splitlines():
                    self.sh(line)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p) and p.stem not in TESTED_APART],
    ids=lambda page: page.stem,
)
def test_a_page_works_under_dev(page, spawn, tmp_path):
    port = free_port()
    dev = spawn(
        Process([*LOOPSTEER, "dev", "--port", port], tmp_path / "dev.log", "ready", cwd=tmp_path)
    )
    reader = Reader(tmp_path, f"nats://127.0.0.1:{port}", spawn)
    if page.stem in ("adapters", "agents", "overrides"):
        command = [sys.executable, ROOT / "examples/outage/run.py", reader.ports["8400"]]
        spawn(Process(command, tmp_path / "example.log", "refunded", reader.env))
    reader.read(page)
    assert dev.stop() == 0


def test_the_production_page_works_on_the_shipped_cluster(spawn, tmp_path):
    with Cluster(tmp_path) as cluster:
        Reader(tmp_path, cluster.url, spawn).read(ROOT / "docs/production.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
