"""Runs a Python program in a fork that has done its imports, which take seconds.

Run as a script, this file stands in for `python`, so that a shell's commands are forks too.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle

SOCKETS = "TESTS_FORK_SERVERS"  # the variable that names the folder of the servers' sockets
COMMAND_LINE = "-m", "loopsteer.cli"
_for_replicas = cycle(["cli", "other-cli"])  # forks of one server would hash strings alike


@contextmanager
def fork_servers(folder, root, eager):
    """Runs the servers, for this process and all that it starts.

    Unless `eager`, each does its imports at its first use, which holds up that test for seconds.
    """
    env = os.environ | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    with ExitStack() as stack:
        for kind in "cli", "other-cli", "agents":
            with socket.create_server(f"{folder}/{kind}", family=socket.AF_UNIX) as listener:
                number = listener.fileno()
                command = [sys.executable, "-m", "tests.harness.fork_server", kind, str(number)]
                command += ["eager"] * eager
                options = {"stdin": subprocess.PIPE, "pass_fds": [number], "cwd": root, "env": env}
                stack.enter_context(subprocess.Popen(command, **options))  # it ends with its input
        os.environ[SOCKETS] = folder
        yield


def _server_for(arguments):
    if tuple(arguments[:2]) != COMMAND_LINE:
        return "agents"
    return next(_for_replicas) if arguments[2:3] == ["serve"] else "cli"


class Fork:
    """As `subprocess.Popen` for `python` with these arguments. `streams` are three descriptors."""

    def __init__(self, arguments, streams, env, cwd=None):
        self.arguments, self.returncode, self._lock = arguments, None, threading.Lock()
        order = {"arguments": arguments, "env": env, "cwd": os.path.realpath(cwd or ".")}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(f"{os.environ[SOCKETS]}/{_server_for(arguments)}")
        socket.send_fds(self._server, [b" "], streams)
        self._server.sendall(f"{json.dumps(order)}\n".encode())
        self.pid = self._next_number()

    def poll(self):
        with self._lock:
            if self.returncode is None and self._has_ended(0):
                self.returncode = self._next_number()
        return self.returncode

    def wait(self, timeout=None):
        self._has_ended(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def __del__(self):
        self._server.close()

    def _has_ended(self, timeout):
        (watched := select.poll()).register(self._server, select.POLLIN)
        return watched.poll(timeout and timeout * 1000)

    def _next_number(self):
        return int(self._server.recv(8, socket.MSG_WAITALL))


if __name__ == "__main__":
    fork = Fork(sys.argv[1:], [0, 1, 2], dict(os.environ))
    for each in signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda number, _: os.kill(fork.pid, number))
    code = fork.wait()
    sys.exit(code if code >= 0 else 128 - code)
