"""The servers and callers that the benchmarks share."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from uuid import uuid4

import nats
from nats.aio.client import Client

from benchmarks.measure import rate
from loopsteer.client import Steer, connect
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream.setup import journal_config
from tests.harness.processes import NEWEST_NATS, ROOT, Nats, Process, Service, start_together
from tests.harness.samples import ASSISTANT

P = TypeVar("P", bound=Process)


class Rig:
    """One nats-server with `sync_interval: always`, and whatever is started beside it."""

    connection: Client

    def __init__(self, folder: Path, stack: AsyncExitStack) -> None:
        self.folder, self._stack = folder, stack
        self.enter = stack.enter_async_context
        self.nats = self.start(Nats(folder / "nats", program=NEWEST_NATS, sync=True))
        self._numbers = count()
        self.actor = "bench"

    def start(self, process: P) -> P:
        self._stack.callback(process.kill)
        return process.start()

    def start_together(self, processes: list[Process]) -> None:
        for process in processes:
            self._stack.callback(process.kill)
        start_together(processes)

    def service(self, *options: object) -> Service:
        return self.start(Service(self.folder, self.nats.url, *options))

    def peer(self, name: str, *arguments: object) -> Process:
        command = [sys.executable, "-m", f"benchmarks.peers.{name}", self.nats.url, *arguments]
        return self.start(
            Process(command, self.folder / f"{name}{next(self._numbers)}.log", "ready", cwd=ROOT)
        )

    async def client(self, prefix: str = "loopsteer") -> Steer:
        return await self.enter(connect(self.nats.url, actor="bench", prefix=prefix))

    async def add_stream(self, prefix: str) -> None:
        config = journal_config(Subjects(prefix), 1)
        await self.connection.request(
            f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode(), 10
        )

    async def head(self, stream: str = "LOOPSTEER") -> int:
        return (await self.connection.jsm().stream_info(stream)).state.last_seq

    async def send(self, subject: str, body: bytes) -> None:
        reply = (await self.connection.request(subject, body, 30)).data
        assert reply.startswith(b'{"ok":true,"changed":true'), reply

    async def change(self, loop: int | str, prefix: str = "loopsteer") -> None:
        """Always differs from the last, so that it is always journalled."""
        body = b'{"changes":[{"model":{"provider":"acme","name":"m%d"}}],"command_id":"%s"}'
        await self.send(
            f"{prefix}.cmd.change.l{loop}.{self.actor}",
            body % (next(self._numbers), uuid4().hex.encode()),
        )

    async def start_loops(self, loops: int) -> None:
        await (await self.client()).define(ASSISTANT)
        await rate(
            lambda n: self.send(f"loopsteer.cmd.start.l{n}.bench", b'{"definition":"assistant"}'),
            loops,
            loops,
        )

    async def last_record_size(self) -> int:
        return len(
            (await self.connection.jsm().get_msg("LOOPSTEER", await self.head())).data or b""
        )


@asynccontextmanager
async def new_rig() -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        rig = Rig(Path(stack.enter_context(TemporaryDirectory())), stack)
        rig.connection = await nats.connect(rig.nats.url, error_cb=_ignore, reconnect_time_wait=0.1)
        stack.push_async_callback(rig.connection.close)
        yield rig


async def _ignore(_: Exception) -> None:
    """Some benchmarks restart the server."""
