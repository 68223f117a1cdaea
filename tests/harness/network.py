"""The routes between a test's NATS nodes, through a process on loopback that can cut them."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import uvloop


class Network:
    """`routes` lists (from, to, the port that `from` dials, the port that `to` listens on)."""

    def __init__(self, routes):
        self._process = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._tell(routes)

    def cut(self, directions, reset=False):
        """Nothing passes in these (from, to) directions: in silence, or by resets."""
        self._tell([directions, reset])

    def heal(self):
        self.cut([])

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _tell(self, order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n"


class _Switch:
    def __init__(self):
        self.cut, self.reset, self.ends = set(), False, set()

    def apply(self, directions, reset):
        self.cut, self.reset = {*map(tuple, directions)}, reset
        for end in [*self.ends]:
            end.obey()


class _End(asyncio.Protocol):
    """What a cut holds back arrives once it heals, as TCP would have it."""

    def __init__(self, switch, direction, port=None, peer=None):
        self.switch, self.direction, self.port, self.peer = switch, direction, port, peer
        self.held, self.lost, self.transport = [], False, None

    def connection_made(self, transport):
        self.transport = transport
        self.switch.ends.add(self)
        if self.peer:
            self.peer.peer = self
            self.peer.obey()
        else:
            self.dialling = asyncio.create_task(self._dial())

    async def _dial(self):
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: _End(self.switch, self.direction[::-1], peer=self), "127.0.0.1", self.port
            )
        except OSError:
            self.transport.abort()
            self.switch.ends.discard(self)

    def data_received(self, data):
        self.held.append(data)
        self.obey()

    def connection_lost(self, error):
        self.lost = True
        self.obey()

    def obey(self):
        if self.direction in self.switch.cut and self.switch.reset:
            self.held, self.lost = [], True
            self.transport.abort()
        elif self.direction in self.switch.cut:
            return
        if self.peer:
            with suppress(RuntimeError):  # closed meanwhile
                self.peer.transport.writelines(self.held)
            self.held = []
            if self.lost:
                self.peer.transport.close()
                self.switch.ends.discard(self)


async def _main():
    loop, switch = asyncio.get_running_loop(), _Switch()
    for source, target, dialled, port in json.loads(sys.stdin.readline()):
        await loop.create_server(
            lambda way=(source, target), port=port: _End(switch, way, port), "127.0.0.1", dialled
        )
    print("done", flush=True)
    while order := await asyncio.to_thread(sys.stdin.readline):
        switch.apply(*json.loads(order))
        print("done", flush=True)


if __name__ == "__main__":
    uvloop.run(_main())
