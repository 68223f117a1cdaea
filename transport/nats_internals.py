"""All our uses of nats-py's private parts. Most mend a fault that would lose a message."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

from nats.aio import transport
from nats.aio.client import PING_PROTO, Client, Srv
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import ProtocolError
from nats.protocol.command import hpub_cmd, pub_cmd
from nats.protocol.parser import Parser

Listener = Callable[[bytes, bytes, bytes, bytes], None]  # subject, reply subject, headers, data

_CONNECT_WITHIN = 4.0  # seconds. nats-py would give a WebSocket's handshake five minutes
_WRITE_AT = 32  # messages
_ADDRESS = rb"([^ ]+) (\d+) +(?:([^ ]+) )?"  # subject, subscription, reply subject
_HMSG = re.compile(rb"HMSG " + _ADDRESS + rb"(\d+) (\d+)\r\n")
_MSG = re.compile(rb"MSG " + _ADDRESS + rb"()(\d+)\r\n")  # with no size of headers


def enable_websockets() -> None:
    """Gives nats-py the modules for WebSockets, which the command line skips to start faster."""
    for name in ("aiohttp", "multidict"):
        setattr(transport, name, import_module(name))


class NatsClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Listener] = {}
        self._ps = _MessageParser(self)

    async def listen(self, subject: str, listener: Listener) -> Subscription:
        """Subscribes, and calls the listener as each message is read, with its headers unparsed.

        A replica reads every record, and nats-py's callbacks would double the CPU of that.
        """
        self._listeners[self._sid + 1] = listener
        return await self.subscribe(subject)

    def send(
        self, subject: str, body: bytes, reply: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        """Publishes without validation, and without the four coroutines of `publish`."""
        if headers:
            lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
            message = hpub_cmd(subject, reply, f"NATS/1.0\r\n{lines}\r\n".encode(), body)
        else:
            message = pub_cmd(subject, reply, body)
        if len(self._pending) >= _WRITE_AT:
            _write_early(self)
        self.stats["out_msgs"] += 1
        self._pending.append(message)
        self._pending_data_size += len(message)
        if self._flush_queue and self._flush_queue.empty() and self.is_connected:
            self._flush_queue.put_nowait(asyncio.Future())

    def server_requires(self, what: Literal["auth", "tls"]) -> bool:
        return bool(self._server_info.get(f"{what}_required"))

    def reconnect_for_ever(self) -> None:
        """Removes the limit on reconnects, and tries the nodes in order: the one just left last."""
        self.options |= {"max_reconnect_attempts": -1, "dont_randomize": True}

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit comes in a later INFO, and a message past it ends the connection.
        self._max_payload = info.get("max_payload", self._max_payload)
        await super()._process_info(info, initial_connection)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._listeners.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    # The next two methods parse bytes that any publisher can choose. An exception in either would
    # end nats-py's read loop, silently and for good.

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg:
        return Msg(
            self,
            subject.decode(errors="replace"),
            reply.decode(errors="replace"),
            data,
            headers,
            _sid=sid,
        )

    async def _process_headers(self, headers: bytes) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers) if headers else None
        except (IndexError, UnicodeDecodeError):
            return None

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        # nats-py lets a ping overtake buffered commands, so that `flush` and `drain` return
        # before the server has seen a subscribe or an unsubscribe.
        self._pongs.append(future or asyncio.Future())
        await self._send_command(PING_PROTO)
        await self._flush_pending()

    # nats-py cuts only the last byte off a line, and so keeps the CR of a file from Windows.

    def _read_creds_user_jwt(self, creds: Any) -> Any:
        return super()._read_creds_user_jwt(creds).strip()

    def _read_creds_user_nkey(self, creds: Any) -> bytearray:
        return super()._read_creds_user_nkey(creds).strip()

    # A hung node keeps its sockets open and reads nothing. The methods below never wait for it.

    async def _flush_pending(self, force_flush: bool = False) -> None:
        """Wakes the writer without waiting for it, so that pings and timeouts keep their times.

        The backlog is bounded all the same: if a ping is stuck behind it, the node is left.
        """
        if self._flush_queue and self._flush_queue.empty():
            await super()._flush_pending()

    async def _connect_to_server(self, s: Srv) -> None:
        _abort(self._transport)  # of an attempt that failed
        async with asyncio.timeout(_CONNECT_WITHIN):
            await super()._connect_to_server(s)

    async def _attempt_reconnect(self) -> None:
        _hang_up(self)
        await super()._attempt_reconnect()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        _hang_up(self)
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            await super()._close(status, do_cbs)
        except asyncio.CancelledError:
            if task and task.cancelling() > cancels:
                raise
            # nats-py has cancelled its reconnect, and with it a future that `close` waits for too.
            if do_cbs and self._closed_cb:
                await self._closed_cb()


def _write_early(client: Client) -> None:
    """Writes the buffer now, so the receiver starts on a burst while we produce the rest."""
    if client.is_connected and isinstance(client._transport, transport.TcpTransport):
        with suppress(OSError, RuntimeError):  # nats-py's writer gets this error too
            client._transport.writelines(client._pending)  # type: ignore[no-untyped-call]
            client._pending, client._pending_data_size = [], 0


def _hang_up(client: Client) -> None:
    """Drops the connection and its unsent requests. They have failed, so must not go out later."""
    _abort(client._transport)
    client._pending, client._pending_data_size = [], 0


def _abort(connection: Any) -> None:
    """Closes a socket at once. A normal close would wait for the other end to read and answer."""
    with suppress(AttributeError):  # the socket never opened, or is closed already
        is_tcp = isinstance(connection, transport.TcpTransport)
        (connection._bare_io_writer if is_tcp else connection._ws._writer).transport.abort()


class _MessageParser(Parser):
    """Parses incoming messages, and leaves the server's other lines to nats-py.

    nats-py's parser takes a form feed in a subject for a separator, and drops the connection.
    """

    nc: NatsClient

    def reset(self) -> None:
        super().reset()
        self._unread, self._wanted = bytearray(), 0

    async def parse(self, data: bytes = b"") -> None:
        unread = self._unread
        unread += data
        if len(unread) < self._wanted:
            return
        data, nc = bytes(unread), self.nc
        at = self._wanted = 0
        # Losing the connection replaces the buffer, perhaps during an await below.
        while unread is self._unread and (line_end := data.find(b"\n", at) + 1):
            if not (found := _HMSG.match(data, at, line_end) or _MSG.match(data, at, line_end)):
                if data.startswith((b"MSG", b"HMSG"), at):
                    raise ProtocolError
                await super().parse(data[at:line_end])
                at = line_end
                continue
            subject, sid, reply, header_size, size = found.groups(b"")
            body, end = line_end + int(header_size or 0), line_end + int(size)
            if end + 2 > len(data):
                self._wanted = end + 2 - at
                break
            at, headers, payload = end + 2, data[line_end:body], data[body:end]
            if (listener := nc._listeners.get(int(sid))) is None:
                await nc._process_msg(int(sid), subject, reply, payload, headers)
                continue
            try:
                listener(subject, reply, headers, payload)
            except Exception as error:
                await nc._error_cb(error)
        del unread[:at]


def status_of(headers: bytes) -> bytes:
    """Returns the status in a message from the server, such as `404 No Messages`."""
    return headers.partition(b"\r\n")[0].removeprefix(b"NATS/1.0").strip()
