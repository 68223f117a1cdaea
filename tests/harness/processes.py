"""Real nats-server and loopsteer processes, on loopback."""

import itertools
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from loopsteer.services.admin.local_server import find_program
from tests.harness import forked

ROOT = Path(__file__).parents[2]
NEWEST_NATS = ROOT / "build/nats-sid/nats-server"  # `make test` and `make bench` fetch it
LOOPSTEER = (sys.executable, *forked.COMMAND_LINE)
FORKING_PYTHON = (sys.executable, "-IS", forked.__file__)
# For a program that must do its own imports, of which the garbage collector would take a third.
NO_COLLECTOR = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"
_FORKED = ("-m loopsteer.cli", "-m tests.harness.fleet_worker", "-m tests.harness.racer")
_READ_AT_START = ("LANG", "LC_ALL", "LC_CTYPE", "PYTHONIOENCODING", "PYTHONPATH", "PYTHONUTF8")


def _bind_first_free(holder, ports):
    for port in ports:
        with suppress(OSError):
            holder.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def _own_ports():
    """Below those of outgoing connections. Holding a block's first port keeps other workers out."""
    with socket.socket() as claim:
        first = _bind_first_free(claim, range(12000, 32000, 500))
        yield from itertools.cycle(range(first + 1, first + 500))


_ports = _own_ports()


def free_port():
    with socket.socket() as probe:
        return _bind_first_free(probe, _ports)


def clean_environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("NATS_")}
    return inherited | {"XDG_CONFIG_HOME": os.devnull} | variables  # and no context of `nats`


def _may_fork(command, env):
    """Under pytest, the command line and the agents do. A benchmark times their imports too."""
    return (
        forked.SOCKETS in os.environ
        and command[0] == sys.executable
        and " ".join(command[1:]).startswith((*_FORKED, f"{ROOT}/examples/"))
        and all(env.get(name) == os.environ.get(name) for name in _READ_AT_START)
    )


def _launch(command, stdout, stderr, env, cwd):
    if not _may_fork(command, env):
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
    with Path(os.devnull).open() as stdin:
        return forked.Fork(command[1:], [it.fileno() for it in (stdin, stdout, stderr)], env, cwd)


def forking_programs(folder):
    """Fills a folder for a shell's PATH with a `python` and a `loopsteer` that start in a fork."""
    folder.mkdir()
    for name, words in ("python", ()), ("loopsteer", forked.COMMAND_LINE):
        command = shlex.join([*FORKING_PYTHON, *words])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


class Process:
    """Started again and again with the same command, and ready once its output says so."""

    def __init__(self, command, log, ready, env=None, cwd=None):
        self.command, self.log, self.ready = [*map(str, command)], log, ready
        self.env, self.cwd = clean_environment(**env or {}), cwd
        self.process = None

    def launch(self):
        self._offset = self.log.stat().st_size if self.log.exists() else 0
        with self.log.open("ab") as out:
            self.process = _launch(self.command, out, out, self.env, self.cwd)
        return self

    def wait_for(self, text, timeout=90):
        give_up = time.monotonic() + timeout
        while True:
            alive = self.running
            if text in self.output:
                return self
            assert alive and time.monotonic() < give_up, f"no {text!r} in:\n{self.output[-3000:]}"
            time.sleep(0.02)

    def start(self):
        return self.launch().wait_for(self.ready)

    @property
    def output(self):
        return self.log.read_bytes()[self._offset :].decode(errors="replace")

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    def send(self, number):
        self.process.send_signal(number)

    def pause(self):
        self.send(signal.SIGSTOP)

    def resume(self):
        self.send(signal.SIGCONT)

    def stop(self, number=signal.SIGTERM):
        self.send(number)
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.stop(signal.SIGKILL)


def start_together(processes):
    for process in processes:
        process.launch()
    for process in processes:
        process.wait_for(process.ready)


class Nats(Process):
    def __init__(self, folder, extra="", jetstream=True, program=None, sync=False, limits=""):
        folder.mkdir(parents=True, exist_ok=True)
        self.store = folder
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        store = f'jetstream {{ store_dir: "{folder}", {"sync_interval: always" * sync}\n{limits} }}'
        config = folder / "nats.conf"
        config.write_text(f"listen: 127.0.0.1:{self.port}\n{store * jetstream}\n{extra}")
        super().__init__(
            [program or find_program(), "-c", config], folder / "nats.log", "Server is ready"
        )


def lose_tail(store, stream="LOOPSTEER", size=700):
    """Cuts the end off a stopped server's last block of a stream, as a lying disk would."""
    blocks = store.glob(f"jetstream/*/streams/{stream}/msgs/*.blk")
    last = max((b for b in blocks if b.stat().st_size), key=lambda block: int(block.stem))
    os.truncate(last, max(last.stat().st_size - size, 0))


def skewed(seconds):
    """The command line, with its clock off."""
    return sys.executable, "-m", "tests.harness.skewed", str(seconds)


class Service(Process):
    _numbers = itertools.count()

    def __init__(self, folder, url, *options, env=None, program=LOOPSTEER):
        log = folder / f"service-{next(self._numbers)}.log"
        super().__init__([*program, "serve", "--server", url, *options], log, '"ready"', env, ROOT)


def loopsteer(*arguments, **options):
    return python(*forked.COMMAND_LINE, *arguments, **options)


def python(*arguments, url=None, env=None, cwd=None, text=True, timeout=120, check=False):
    """Runs a program to its end, as `subprocess.run` with its output captured."""
    variables = clean_environment(**({"NATS_URL": url} if url else {}) | (env or {}))
    command = [sys.executable, *map(str, arguments)]
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        with outputs[0].open("wb") as out, outputs[1].open("wb") as errors:
            process = _launch(command, out, errors, variables, cwd)
        try:
            code = process.wait(timeout)
        finally:
            process.send_signal(signal.SIGKILL)
        said = [path.read_text() if text else path.read_bytes() for path in outputs]
    assert not (check and code), said
    return subprocess.CompletedProcess(command, code, *said)
