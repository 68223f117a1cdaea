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
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.mark.timeout(400)
@pytest.mark.xdist_group("install")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_dev_and_set_work_in_a_clean_venv(spawn, tmp_path, venv, source):
    copy = shutil.copytree(
        ROOT,
        tmp_path / "copy",
        ignore=shutil.ignore_patterns(".*", "build", "node_modules", "*.egg-info"),
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", copy)
        [package] = (copy / "dist").iterdir()
    else:
        for git in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "t"],
        ):
            run("git", *git, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(venv / "bin/pip", "uninstall", "--yes", "loopsteer")
    run(venv / "bin/pip", "install", "-c", ROOT / "constraints.txt", package)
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
