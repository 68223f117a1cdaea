"""Every reach into nats-py's private parts. Most mend a fault that would cost us a message."""

import asyncio
import re
from importlib import import_module
from typing import Any, Literal

from nats.aio import transport
from nats.aio.client import PING_PROTO, Client
from nats.aio.msg import Msg
from nats.protocol import parser

_HEADER = re.compile(r"(?:^|\r\n)[ \t]*([!-9;-~]+)[ \t]*:([^\r]*)")


def enable_websockets() -> None:
    """The command line imports nats-py without aiohttp, which would double its start-up time."""
    for name in ("aiohttp", "multidict"):
        setattr(transport, name, import_module(name))


class NatsClient(Client):
    def server_requires(self, what: Literal["auth", "tls"]) -> bool:
        return bool(self._server_info.get(f"{what}_required"))

    def reconnect_for_ever(self) -> None:
        """The nodes are tried in turn from now on, so the one that we left comes last."""
        self.options |= {"max_reconnect_attempts": -1, "dont_randomize": True}

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit comes in a later INFO, and a message past it ends the connection.
        self._max_payload = info.get("max_payload", self._max_payload)
        await super()._process_info(info, initial_connection)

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

    @staticmethod
    def _parse_header_lines(raw: bytes) -> dict[str, str]:
        # nats-py looks at each letter by itself, which is most of what an event costs a client.
        return {
            name: value.strip() for name, value in _HEADER.findall(raw.decode(errors="replace"))
        }

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        # nats-py lets a ping overtake buffered commands, so that `flush` and `drain` return
        # before the server has seen a subscribe or an unsubscribe.
        self._pongs.append(future or asyncio.Future())
        await self._send_command(PING_PROTO)
        await self._flush_pending()


def parse_subjects_as_the_server_does() -> None:
    """nats-py takes a form feed in a subject for a separator, and then drops the connection."""
    word, gap = rb"([^ \t\r\n]+)", rb"[ \t]+"
    fields = gap + word + gap + word + gap + b"(" + word + gap + rb")?(\d+)"
    parser.MSG_RE = re.compile(rb"\AMSG" + fields + rb"\r\n")
    parser.HMSG_RE = re.compile(rb"\AHMSG" + fields + gap + rb"(\d+)\r\n")
