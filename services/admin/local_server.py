"""A nats-server of our own, for `loopsteer dev`: on loopback, with no accounts."""

import asyncio
import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from sys import executable
from typing import NamedTuple

from ..jetstream.setup import OLDEST_SERVER, CannotServe


class LocalServer(NamedTuple):
    url: str
    warning: str | None
    process: asyncio.subprocess.Process


def find_program() -> str:
    """Looks where `make` puts it, then on the PATH, then where Debian does."""
    places = [str(Path(executable).parent), os.environ.get("PATH", ""), "/usr/sbin"]
    program = shutil.which("nats-server", path=os.pathsep.join(places))
    if program is None:
        raise CannotServe(
            "nats-server is not on the PATH; install 2.10.23 or newer, or run `make dev` in a clone"
        )
    return program


@asynccontextmanager
async def local_server(port: int, data: Path) -> AsyncIterator[LocalServer]:
    """Runs nats-server for as long as the block lasts. Port 0 is any that is free."""
    program = find_program()
    _check_free(port)
    with _locked(data):
        warning = _write_config(program, port, data)
        # In a session of its own, so that Ctrl-C lets the service drain before NATS goes.
        with (data / "nats.log").open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                program,
                "-c",
                "nats.conf",
                cwd=data,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        # This shell stops NATS when its input closes, which happens even if we are killed.
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill {process.pid}"],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            port = await _listening(process, data / "nats.log")
            yield LocalServer(f"nats://127.0.0.1:{port}", warning, process)
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()
            watchdog.kill()
            watchdog.communicate()


def _check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        why = os.strerror(error.errno or 0).lower()
        message = f"cannot use port {port} ({why}); stop what has it, or pass --port"
        raise CannotServe(message) from None


@contextmanager
def _locked(data: Path) -> Iterator[None]:
    """Locks the data folder, since two servers on one store would corrupt it."""
    try:
        data.mkdir(parents=True, exist_ok=True)
        lock = (data / "lock").open("w")
    except OSError as error:
        raise CannotServe(
            f"cannot keep data in {data} ({error.strerror}); pass another --data"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CannotServe(
                f"another `loopsteer dev` uses {data}; stop it, or pass another --data"
            ) from None
        yield


def _write_config(program: str, port: int, data: Path) -> str | None:
    """Writes nats.conf. Returns a warning if this version of the server is unsafe."""
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    version = tuple(map(int, re.findall(r"\d+", said)[:3]))
    if version < (2, 9):
        raise CannotServe(f"{program} is too old; install nats-server 2.10.23 or newer")
    jetstream = {"store_dir": "."} | ({"sync_interval": "always"} if version >= (2, 10) else {})
    config = {"listen": f"127.0.0.1:{port or -1}", "jetstream": jetstream}
    (data / "nats.conf").write_text(json.dumps(config, indent=2) + "\n")
    if version >= OLDEST_SERVER:
        return None
    lack = (
        "has no sync_interval, so a power cut can lose changes"
        if version < (2, 10)
        else "can lose data in a crash"
    )
    return (
        f"nats-server {'.'.join(map(str, version))} {lack}; "
        "`loopsteer serve` needs 2.10.23 or newer"
    )


async def _listening(process: asyncio.subprocess.Process, log: Path) -> int:
    while b"Server is ready" not in log.read_bytes():
        if process.returncode is not None:
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CannotServe(f"nats-server did not start: {last} (see {log})")
        await asyncio.sleep(0.02)
    return int(re.findall(rb"client connections on 127.0.0.1:(\d+)", log.read_bytes())[0])
