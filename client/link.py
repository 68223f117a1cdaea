"""A connection to NATS that reconnects for ever, and says what became of each request."""

import asyncio
import logging
import secrets
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import NamedTuple, Self

import nats.errors
from nats.aio.msg import Msg

from ..events.errors import ChangeError, Unavailable
from .endpoint import Endpoint
from .nats_client import NatsClient

log = logging.getLogger("loopsteer")


class NotSent(Exception):
    """Nobody received the request."""


class NoResponders(NotSent):
    """NATS is there, but nobody listens on the subject."""


class NoAnswer(Exception):
    """The request may have been received, or may yet be."""


class _Pending(NamedTuple):
    subject: str
    answer: asyncio.Future[Msg]


class Link:
    def __init__(self, endpoint: Endpoint, identity: str) -> None:
        self.nats = NatsClient()
        self.endpoint = endpoint
        self.closed = asyncio.Event()
        # One token for each identity, so that permissions can keep others from its replies.
        self._inboxes = f"_INBOX.{identity.replace('.', '~')}"
        self._replies = self.new_inbox()
        self._numbers = count()
        self._pending: dict[str, _Pending] = {}
        self._last_error: Exception | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, endpoint: Endpoint, name: str = "loopsteer") -> AsyncIterator[Self]:
        """Replies come under the NATS user's name or, where there is none, under `name`."""
        identity = endpoint.login or name
        link = cls(endpoint, identity)
        try:
            await link._connect(identity)
            yield link
        finally:
            await link._close()

    def new_inbox(self) -> str:
        return f"{self._inboxes}.{secrets.token_hex(8)}"

    async def request(
        self, subject: str, body: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> bytes:
        """Raises NotSent, NoAnswer, or `forbidden` if NATS denies the publish."""
        if not self.nats.is_connected:
            raise NotSent  # nats-py would buffer it, and turn a certain failure into a doubt
        loop = asyncio.get_running_loop()
        inbox, answer = f"{self._replies}.{next(self._numbers)}", loop.create_future()
        self._pending[inbox] = _Pending(subject, answer)
        timer = loop.call_later(timeout, _fail, answer, NoAnswer)
        try:
            await self.nats.publish(subject, body, inbox, headers)
            reply: Msg = await answer
        finally:
            timer.cancel()
            del self._pending[inbox]
        if reply.headers and reply.headers.get("Status") == "503":
            raise NoResponders
        return reply.data

    async def _close(self) -> None:
        if self.nats.is_connected:
            with suppress(nats.errors.Error):
                await self.nats.flush(1)
        if self.nats.options:
            with suppress(OSError, RuntimeError):  # writing the last bytes to a dead socket
                await self.nats.close()
        self.closed.set()

    async def _connect(self, identity: str) -> None:
        options = self.endpoint.connect_options()
        try:
            await self.nats.connect(
                **options,
                name=f"loopsteer {identity}",
                inbox_prefix=self._inboxes,
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnect,
                closed_cb=self._on_close,
                max_reconnect_attempts=1,
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                ping_interval=1,  # a server that hangs is left after 4 s
                max_outstanding_pings=3,
                skip_subject_validation=True,  # names are checked where they come in
            )
            self.nats.options["max_reconnect_attempts"] = -1
            self._last_error = None
            await self.nats.subscribe(f"{self._replies}.*", cb=self._on_reply)
            await self.nats.flush(5)
        except (nats.errors.Error, OSError, ValueError) as error:
            raise self._cannot_connect(self._last_error or error) from None
        if "permissions violation" in str(self._last_error):
            message = (
                f"NATS does not let this user read replies on {self._inboxes}.>; "
                "allow it to subscribe there"
            )
            raise ChangeError("forbidden", message)

    def _cannot_connect(self, error: Exception) -> ChangeError:
        address = self.endpoint.address
        # A server that turns us away may close the socket before we have read why.
        hung_up = isinstance(error, ConnectionResetError | BrokenPipeError | nats.errors.Error)
        if "authorization" in str(error).lower() or (hung_up and self.nats.server_requires("auth")):
            hint = "check --creds, or --user and NATS_PASSWORD"
            return ChangeError("forbidden", f"NATS at {address} refused the login; {hint}")
        tls = isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError)
        if tls or (hung_up and self.nats.server_requires("tls")):
            why = getattr(error, "reason", None) or "the server does not take our settings"
            hint = "check --tls-ca, --tls-cert and --tls-key"
            return Unavailable("unavailable", f"TLS with {address} failed ({why}); {hint}")
        message = (
            f"no NATS server answers at {address}; run `loopsteer dev`, or set --server or NATS_URL"
        )
        return Unavailable("unavailable", message)

    async def _on_reply(self, reply: Msg) -> None:
        pending = self._pending.get(reply.subject)
        if pending and not pending.answer.done():
            pending.answer.set_result(reply)

    async def _on_error(self, error: Exception) -> None:
        """A denied publish would look like a timeout: only this callback hears why."""
        self._last_error = error
        text = str(error)
        log.debug("NATS: %s", type(error).__name__)
        if "permissions violation for publish" in text:
            # nats-py lowers the text. The server denies in order, so it is the oldest such request.
            for subject, answer in self._pending.values():
                if f'"{subject.lower()}"' in text and not answer.done():
                    message = (
                        f"NATS does not let this user publish to {subject}; "
                        "check --actor and its role"
                    )
                    answer.set_exception(ChangeError("forbidden", message))
                    break

    async def _on_disconnect(self) -> None:
        for pending in self._pending.values():
            _fail(pending.answer, NoAnswer)

    async def _on_close(self) -> None:
        self.closed.set()


def _fail(answer: asyncio.Future[Msg], error: type[Exception]) -> None:
    if not answer.done():
        answer.set_exception(error)
