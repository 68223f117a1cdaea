"""Installed as a user would, outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from loopsteer.services.admin.local_server import find_program
from tests.harness.processes import ROOT, Process, clean_environment, free_port

UV, PINNED = (sys.executable, "-m", "uv"), ("-c", ROOT / "constraints.txt")


def run(*command, **options):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Holds only what loopsteer's own requirements have brought."""
    folder = tmp_path_factory.mktemp("venv")
    run(*UV, "venv", "--python", sys.executable, folder)
    return folder


@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_dev_and_set_work_in_a_clean_venv(spawn, tmp_path, venv, source):
    copy = shutil.copytree(
        ROOT,
        tmp_path / "copy",
        ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "node_modules", "*.egg-info"),
    )
    python = "--python", venv / "bin/python"
    run(*UV, "pip", "uninstall", *python, "loopsteer")
    if source == "wheel":  # first, since uv brings the requirements much sooner than pip
        run(*UV, "build", "--wheel", "--python", sys.executable, copy)
        run(*UV, "pip", "install", *python, *PINNED, *(copy / "dist").glob("*.whl"))
    else:
        for git in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "t"],
        ):
            run("git", *git, cwd=copy)
        run(sys.executable, "-m", "pip", *python, "install", *PINNED, f"git+{copy.as_uri()}")
    shutil.rmtree(copy)

    program, port = venv / "bin/loopsteer", free_port()
    env = {
        "PATH": f"{Path(find_program()).parent}{os.pathsep}{os.defpath}",
        "NATS_URL": f"nats://127.0.0.1:{port}",
    }
    dev = spawn(
        Process([program, "dev", "--port", port], tmp_path / "dev.log", "ready", env, tmp_path)
    )
    said = run(
        program, "set", "billing-7", "--mode", "review", env=clean_environment(**env), cwd=tmp_path
    )
    assert "work → review" in said
    assert dev.stop() == 0


def test_the_image_is_built_from_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {name.split(".")[1] for name in project["tool"]["setuptools"]["packages"]}
    assert {f"!{folder}" for folder in folders} <= {*(ROOT / ".dockerignore").read_text().split()}
