"""Every reach into nats-py's private parts. Most mend a fault that would cost us a message."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

from nats.aio import transport
from nats.aio.client import PING_PROTO, Client, Srv
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import ProtocolError
from nats.protocol.parser import Parser

Listener = Callable[[bytes, bytes, bytes, bytes], None]  # subject, reply subject, headers, data

_CONNECT_WITHIN = 4.0  # seconds. nats-py would give a WebSocket's handshake five minutes
_ADDRESS = rb"([^ ]+) (\d+) +(?:([^ ]+) )?"  # subject, subscription, reply subject
_HMSG = re.compile(rb"HMSG " + _ADDRESS + rb"(\d+) (\d+)\r\n")
_MSG = re.compile(rb"MSG " + _ADDRESS + rb"()(\d+)\r\n")  # with no size of headers


def enable_websockets() -> None:
    """The command line imports nats-py without aiohttp, which would double its start-up time."""
    for name in ("aiohttp", "multidict"):
        setattr(transport, name, import_module(name))


class NatsClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Listener] = {}
        self._ps = _Frames(self)

    async def listen(self, subject: str, listener: Listener) -> Subscription:
        """Subscribes, and has each message handed over as it is read, unparsed and with no queue.

        That costs a third of what a callback does, and a fleet's client hears every event.
        """
        self._listeners[self._sid + 1] = listener
        return await self.subscribe(subject)

    def server_requires(self, what: Literal["auth", "tls"]) -> bool:
        return bool(self._server_info.get(f"{what}_required"))

    def reconnect_for_ever(self) -> None:
        """The nodes are tried in turn from now on, so the one that we left comes last."""
        self.options |= {"max_reconnect_attempts": -1, "dont_randomize": True}

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit comes in a later INFO, and a message past it ends the connection.
        self._max_payload = info.get("max_payload", self._max_payload)
        await super()._process_info(info, initial_connection)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._listeners.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    # An exception in either of the next two ends nats-py's read loop, for good and in silence,
    # and anyone who may publish chooses the bytes that they parse.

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

    # nats-py takes a line's last byte for its end, and so keeps the CR of a file from Windows.

    def _read_creds_user_jwt(self, creds: Any) -> Any:
        return super()._read_creds_user_jwt(creds).strip()

    def _read_creds_user_nkey(self, creds: Any) -> bytearray:
        return super()._read_creds_user_nkey(creds).strip()

    # A node that hangs keeps its sockets open and reads nothing. None of the rest waits for it.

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
        await super()._close(status, do_cbs)


def _hang_up(client: Client) -> None:
    """The requests in the backlog fail with the connection, so no other node may get them."""
    _abort(client._transport)
    client._pending, client._pending_data_size = [], 0


def _abort(connection: Any) -> None:
    """A polite close would wait for the other end to read what is buffered, and to answer."""
    with suppress(AttributeError):  # it never opened, or is closed already
        is_tcp = isinstance(connection, transport.TcpTransport)
        (connection._bare_io_writer if is_tcp else connection._ws._writer).transport.abort()


class _Frames(Parser):
    """Cuts messages out of what is read, and leaves the server's other lines to nats-py.

    Its own parser takes a form feed in a subject for a separator, and then drops the connection.
    It also takes twice as long.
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
        # A lost connection resets us, perhaps while we wait in here.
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
    """Such as `404 No Messages`, in a notice from the server."""
    return headers.partition(b"\r\n")[0].removeprefix(b"NATS/1.0").strip()
