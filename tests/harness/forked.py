"""Runs the command line in a fork that has done its imports, which are most of a short run."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["__main__", __name__, "loopsteer.cli.arguments"])


def run_forked(arguments, env, text, timeout):
    """As `subprocess.run`, with its output captured."""
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        child = _forks.Process(target=_run, args=(arguments, env, outputs))
        child.start()
        child.join(timeout)
        if child.exitcode is None:
            child.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        said = [path.read_text() if text else path.read_bytes() for path in outputs]
    return subprocess.CompletedProcess(arguments, child.exitcode, *said)


def _run(arguments, env, outputs):
    from loopsteer.cli.app import main

    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["loopsteer", *arguments]
    main()
