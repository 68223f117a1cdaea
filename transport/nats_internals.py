"""Every reach into nats-py's private parts. Most mend a fault that would cost us a message."""

import asyncio
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal

from nats.aio import transport
from nats.aio.client import PING_PROTO, Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.protocol import parser
from nats.protocol.command import hpub_cmd

Listener = Callable[[bytes, bytes, bytes, bytes], None]  # subject, reply subject, headers, data


def enable_websockets() -> None:
    """The command line imports nats-py without aiohttp, which would double its start-up time."""
    for name in ("aiohttp", "multidict"):
        setattr(transport, name, import_module(name))


class NatsClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Listener] = {}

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

    # An exception in any of the next three ends nats-py's read loop, for good and in silence,
    # and anyone who may publish chooses the bytes that they parse.

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if (listener := self._listeners.get(sid)) is None:
            return await super()._process_msg(sid, subject, reply, data, headers)
        try:
            return listener(subject, reply, headers or b"", data)
        except Exception as error:
            return await self._error_cb(error)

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

    async def _send_publish(
        self,
        subject: str,
        reply: str,
        payload: bytes,
        payload_size: int,
        headers: dict[str, Any] | None,
    ) -> None:
        # nats-py checks and encodes each header by itself, and a record in a batch has four.
        if not headers:
            await super()._send_publish(subject, reply, payload, payload_size, headers)
            return
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if not lines.count("\n") == lines.count("\r") == len(headers):
            raise ValueError("a header has a line break")
        self.stats["out_msgs"] += 1
        await self._send_command(
            hpub_cmd(subject, reply, f"NATS/1.0\r\n{lines}\r\n".encode(), payload)
        )
        if self._flush_queue and self._flush_queue.empty():
            await self._flush_pending()

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        # nats-py lets a ping overtake buffered commands, so that `flush` and `drain` return
        # before the server has seen a subscribe or an unsubscribe.
        self._pongs.append(future or asyncio.Future())
        await self._send_command(PING_PROTO)
        await self._flush_pending()


def status_of(headers: bytes) -> bytes:
    """Such as `404 No Messages`, in a notice from the server."""
    return headers.partition(b"\r\n")[0].removeprefix(b"NATS/1.0").strip()


def parse_subjects_as_the_server_does() -> None:
    """nats-py takes a form feed in a subject for a separator, and then drops the connection."""
    word, gap = rb"([^ \t\r\n]+)", rb"[ \t]+"
    fields = gap + word + gap + word + gap + b"(" + word + gap + rb")?(\d+)"
    parser.MSG_RE = re.compile(rb"\AMSG" + fields + rb"\r\n")
    parser.HMSG_RE = re.compile(rb"\AHMSG" + fields + gap + rb"(\d+)\r\n")
