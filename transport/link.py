"""A connection to NATS that reconnects for ever, and says what became of each request."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Self

import nats.errors

from ..events.errors import ChangeError, Unavailable
from .connect_errors import cannot_connect, limit_named
from .endpoint import Endpoint
from .nats_internals import NatsClient, enable_websockets, status_of
from .retry import retry
from .timeouts import Timeouts
from .tokens import has_expired

_LOG = logging.getLogger("loopsteer")
_SILENT = logging.Logger("loopsteer", logging.CRITICAL)

# Seconds of failure before we switch to the next node, and the same once all have been tried.
_SWITCH_AFTER, _SWITCH_AGAIN_AFTER = 2.0, 20.0
_HEADERS = 768  # bytes that our headers take at most


class NotSent(Exception):
    """Nobody received the request."""


class NoResponders(NotSent):
    """NATS is there, but nobody listens on the subject."""


class NoAnswer(Exception):
    """The request may have been received, or may yet be."""


def inbox_of(identity: str) -> str:
    """Returns an inbox prefix with the identity as one token, so NATS can keep it private."""
    return f"_INBOX.{identity.replace('.', '~')}"


class Link:
    def __init__(self, endpoint: Endpoint, identity: str, quiet: bool) -> None:
        self.log = _SILENT if quiet else _LOG
        self.nats = NatsClient()
        self.endpoint = endpoint
        self.jetstream_api = endpoint.jetstream_api
        self.closed = asyncio.Event()
        self.losses = 0  # how often the connection was lost
        self._inboxes = endpoint.inbox_prefix or inbox_of(identity)
        self._replies = self.new_inbox()
        self._numbers = count()
        self._pending: dict[str, tuple[str, asyncio.Future[bytes]]] = {}  # subject, answer
        self._timeouts = Timeouts[asyncio.Future[bytes]](partial(_fail, error=NoAnswer))
        self._gathering: dict[str, list[bytes]] = {}
        self._last_error: Exception | None = None
        self._worked_at, self._switches = monotonic(), 0
        self._failing_since: float | None = None
        self._leaving: str | None = None  # why we are dropping the connection ourselves

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        endpoint: Endpoint,
        name: str = "loopsteer",
        *,
        quiet: bool = False,
        keep_trying: bool = False,
    ) -> AsyncIterator[Self]:
        """Connects. The inbox is named after the NATS user or, if there is none, after `name`.

        `quiet` turns logging off, for a second connection whose outages the first one logs.
        With `keep_trying`, an unreachable NATS is retried in the background and raises nothing.
        """
        identity = endpoint.login or name
        link = cls(endpoint, identity, quiet)
        trying = None
        try:
            try:
                await link._connect(identity)
            except Unavailable as error:
                if not keep_trying:
                    raise
                link.log.warning("going on without NATS: %s", error)
                trying = asyncio.create_task(link._keep_trying(identity))
            yield link
        finally:
            if trying:
                link._leaving = "closed"
                trying.cancel()
                await asyncio.wait([trying])
            await link._close()

    def new_inbox(self) -> str:
        return f"{self._inboxes}.{secrets.token_hex(8)}"

    @property
    def why_closed(self) -> str:
        """Says why the connection is closed, and names the account's limit if that is why."""
        if self._token_has_expired:
            return "the connection is closed, since its token has expired"
        said = str(self.nats.last_error or "").removeprefix("nats: ")
        limit = f" ({name})" if (name := limit_named(said)) else ""
        return f"NATS closed the connection: {said}{limit}" if said else "the connection is closed"

    @property
    def _token_has_expired(self) -> bool:
        return isinstance(token := self.endpoint.token, str) and has_expired(token)

    def worked(self) -> None:
        """Notes that a request through this node was answered."""
        self._worked_at, self._failing_since, self._switches = monotonic(), None, 0

    async def failed(self, asked_at: float) -> None:
        """Notes a failed request. If failures go on, switches node: this one may be cut off."""
        if asked_at < self._worked_at or not self.nats.is_connected:
            return
        self._failing_since = self._failing_since or asked_at
        timeout = _SWITCH_AFTER if self._switches < len(self.nats.servers) else _SWITCH_AGAIN_AFTER
        if monotonic() - self._failing_since >= timeout:
            self._worked_at, self._failing_since = monotonic(), None
            self._switches += 1
            await self._switch_node("nothing answers through it")

    async def gather(self, subject: str, wait: float) -> list[bytes]:
        """Sends one request, and returns all the answers that come within `wait` seconds."""
        inbox, answers = f"{self._replies}.{next(self._numbers)}", list[bytes]()
        self._gathering[inbox] = answers
        try:
            if self.nats.is_connected:
                await self.nats.publish(subject, b"", inbox)
            await asyncio.sleep(wait)
        finally:
            del self._gathering[inbox]
        return [answer for answer in answers if answer]

    def publish(self, subject: str, body: bytes) -> None:
        """Sends a message that may be lost. One that NATS would not take is dropped."""
        if len(body) <= self.nats.max_payload:
            self.nats.send(subject, body)

    async def request(
        self, subject: str, body: bytes, timeout: float, headers: dict[str, str] | None = None
    ) -> bytes:
        """Returns the reply. Raises NotSent, NoAnswer, or `forbidden` if NATS denies it."""
        if not self.nats.is_connected:
            raise NotSent  # nats-py would buffer it, and the outcome would be unknown
        if len(body) + _HEADERS * bool(headers) > self.nats.max_payload:
            limit = f"the max_payload of this NATS account, {self.nats.max_payload:,} bytes"
            raise ChangeError("too_large", f"a message of {len(body):,} bytes is past {limit}")
        inbox = f"{self._replies}.{next(self._numbers)}"
        answer: asyncio.Future[bytes] = asyncio.Future()
        self._pending[inbox] = subject, answer
        self._timeouts.start(answer, timeout)
        try:
            self.nats.send(subject, body, inbox, headers)
            return await answer
        finally:
            self._timeouts.stop(answer)
            del self._pending[inbox]

    async def _switch_node(self, why: str) -> None:
        if len(self.nats.servers) > 1:
            self._leaving = why
            await self.nats.force_reconnect()

    async def _close(self) -> None:
        self._leaving = "closed"
        if self.nats.is_connected:
            with suppress(nats.errors.Error, OSError, RuntimeError):  # the socket may be dead
                async with asyncio.timeout(1):
                    await self.nats.flush()
        if self.nats.options:
            await self.nats.close()
        self.closed.set()

    async def _keep_trying(self, identity: str) -> None:
        async def attempt() -> None:
            if self._leaving:  # nats-py can swallow a cancellation
                raise asyncio.CancelledError
            self.nats = NatsClient()
            await self._connect(identity)

        try:
            await retry(attempt, Unavailable)
        except ChangeError as refusal:
            self.log.error("%s", refusal)
            self.closed.set()
        else:
            self.log.warning("connected to the NATS node %s", self._node)

    async def _connect(self, identity: str) -> None:
        options = self.endpoint.connect_options()
        if self.endpoint.is_websocket:
            enable_websockets()
        try:
            await self.nats.connect(
                **options,
                name=f"loopsteer {identity}{' heartbeat' * (self.log is _SILENT)}",
                inbox_prefix=self._inboxes,
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnect,
                reconnected_cb=self._on_reconnect,
                lame_duck_mode_cb=self._on_lame_duck,
                closed_cb=self._on_close,
                max_reconnect_attempts=1,
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                ping_interval=1,  # a server that hangs is left after 4 s
                max_outstanding_pings=3,
                skip_subject_validation=True,  # names are checked where they come in
            )
            self.nats.reconnect_for_ever()
            self._node = self._node_name()
            self._last_error = None
            await self.nats.listen(f"{self._replies}.*", self._on_reply)
            await self.nats.flush(5)
        except (nats.errors.Error, OSError, ValueError) as error:
            cause = self._last_error or self.nats.last_error or error
            raise cannot_connect(cause, self.endpoint, self.nats) from None
        if "permissions violation" in str(self._last_error):
            message = (
                f"NATS does not let this user read replies on {self._inboxes}.>; "
                "allow it to subscribe there"
            )
            raise ChangeError("forbidden", message)

    def _on_reply(self, subject: bytes, _: bytes, headers: bytes, data: bytes) -> None:
        if pending := self._pending.get(inbox := subject.decode()):
            answer = pending[1]
            if headers and status_of(headers).startswith(b"503"):
                _fail(answer, NoResponders)
            elif not answer.done():
                answer.set_result(data)
        elif inbox in self._gathering:
            self._gathering[inbox].append(data)

    async def _on_error(self, error: Exception) -> None:
        """Fails a request that NATS denied, which would otherwise look like a timeout."""
        self._last_error = error
        text = str(error)
        self.log.debug("NATS: %s", type(error).__name__)
        if self.losses and self._token_has_expired:  # no reconnect can succeed
            self._closing = asyncio.create_task(self.nats.close())
        if "permissions violation for publish" in text:
            # nats-py lowercases the text. Denials come in order, so take the oldest request.
            for subject, answer in self._pending.values():
                if f'"{subject.lower()}"' in text and not answer.done():
                    message = (
                        f"NATS does not let this user publish to {subject}; "
                        "check --actor and its role"
                    )
                    answer.set_exception(ChangeError("forbidden", message))
                    break

    async def _on_disconnect(self) -> None:
        for _, answer in self._pending.values():
            _fail(answer, NoAnswer)
        self.losses += 1
        if not self.nats.is_closed:
            why = self._leaving or "it closed the connection, or stopped answering"
            self._log_switch("lost the NATS node %s: %s", self._node, why)

    async def _on_reconnect(self) -> None:
        self._node, self._leaving = self._node_name(), None
        self._log_switch("connected to the NATS node %s", self._node)

    async def _on_lame_duck(self) -> None:
        await self._switch_node("it is shutting down")

    def _log_switch(self, *message: str) -> None:
        """Logs an outage's first switch of node as a warning, and later ones for debugging."""
        self.log.log(logging.DEBUG if self._switches > 1 else logging.WARNING, *message)

    def _node_name(self) -> str:
        url = self.nats.connected_url
        return url.netloc.rpartition("@")[2] if url else ""

    async def _on_close(self) -> None:
        if self._leaving != "closed" and not self.closed.is_set():
            self.log.error("%s", self.why_closed)
        self.closed.set()


def _fail(answer: asyncio.Future[bytes], error: type[Exception]) -> None:
    if not answer.done():
        answer.set_exception(error)
