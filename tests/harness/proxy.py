"""A TCP proxy before a test's own NATS, which can hold back or drop chosen messages."""

import asyncio


class Proxy:
    def __init__(self, url):
        self._host, port = url.removeprefix("nats://").split(":")
        self._port = int(port)
        self.hold = self.drop = lambda line: False  # given a message's first line
        self.edit = lambda message: message
        self.held = []
        self._pumps = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connected, "127.0.0.1", 0)
        self.url = f"nats://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for pump in self._pumps:
            pump.cancel()

    def release(self):
        self.hold = lambda line: False
        for writer, message in self.held:
            writer.write(message)

    async def _connected(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(self._host, self._port)
        for ends in ((from_client, to_server), (from_server, to_client)):
            self._pumps.append(asyncio.create_task(self._pump(*ends)))

    async def _pump(self, reader, writer):
        try:
            while line := await reader.readline():
                message = line
                if line.split()[0] in (b"PUB", b"HPUB", b"MSG", b"HMSG"):
                    message += await reader.readexactly(int(line.split()[-1]) + 2)
                if self.hold(line):
                    self.held.append((writer, message))
                elif not self.drop(line):
                    writer.write(self.edit(message))
        except (ConnectionError, EOFError):
            pass
        finally:
            writer.close()
