"""Reads from and appends to one JetStream stream."""

import asyncio
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import msgspec

from ...events.errors import ChangeError
from ...events.record import CONTENT_TYPE, encode
from ...events.value import EMPTY
from ...transport.link import Link, NoAnswer, NoResponders, NotSent
from ...transport.retry import retry
from .batches import COMMIT, Batches, Message, NotStored
from .precedence import Precedence

T = TypeVar("T", bound="ApiReply")

NOT_FOUND = 10059
NAME_IN_USE = 10058
_NO_MESSAGE = 10037
_CONFLICTS = (10071, 10164)
# Sealed, too large, or past the account's limit: checked before a leader passes a record on.
_REJECTIONS = (10002, 10054, 10097, 10109)
_BAD_BATCH = (10174, 10176, 10199, 10210)  # not allowed, incomplete, too large, or one too many
_SERVER_FULL, _STORE_FAILED = 10023, 10077

WAIT = 1.0  # for an answer from JetStream, before asking again
PAUSE = 0.05
IN_ORDER = "Nats-Expected-Last-Sequence"  # a header that only a batch's first message may have
NANOSECONDS = 1_000_000_000  # in a second; the API gives durations in them
_APPEND_WAIT = 2.0
_READERS = 8  # each takes a subscription and a consumer, and an account limits both


class Conflict(Exception):
    """The stream or the subject was not at the expected sequence, so nothing was stored."""


class StoreFailed(Exception):
    """The leader could not store the record. Its followers may have: the outcome is unknown."""


class ApiError(Exception):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(description)
        self.code = code


TRANSIENT = (NotSent, NoAnswer, ApiError)


def code_of(error: Exception) -> int | None:
    return error.code if isinstance(error, ApiError) else None


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class ApiReply(msgspec.Struct):
    error: _Error | None = None


class _Ack(ApiReply):
    seq: int = 0


class Stored(msgspec.Struct):
    position: int = msgspec.field(default=0, name="seq")
    subject: str = ""
    data: bytes = b""
    headers: bytes = msgspec.field(default=b"", name="hdrs")
    time: datetime = datetime.min


class _Got(ApiReply):
    message: Stored = msgspec.field(default_factory=Stored)


class State(msgspec.Struct):
    messages: int = 0
    bytes: int = 0
    first_seq: int = 0
    last_seq: int = 0
    last_ts: datetime = datetime.min


class Peer(msgspec.Struct):
    name: str
    offline: bool = False
    active: int = 0  # nanoseconds since the leader heard from it
    lag: int = 0

    def was_heard_within(self, seconds: float) -> bool:
        return not self.offline and 0 < self.active < seconds * NANOSECONDS

    @property
    def is_down(self) -> bool:
        """Whether the peer is silent or far behind. Under load, NATS's `current` is often false."""
        return not self.was_heard_within(3) or self.lag > 10_000


class Cluster(msgspec.Struct):
    name: str = ""
    leader: str = ""
    replicas: tuple[Peer, ...] = ()


class StreamInfo(ApiReply):
    config: dict[str, Any] = {}
    created: str = ""
    ts: datetime | None = None  # the server's clock; 2.9 does not give it
    state: State = msgspec.field(default_factory=State)
    cluster: Cluster = msgspec.field(default_factory=Cluster)


class Stream:
    def __init__(self, link: Link, name: str) -> None:
        self.link = link
        self.name = name
        self.config: dict[str, Any] = {}  # as of the last `info`
        self.bytes = 0
        self.failure: str | None = None  # the store's error, if it failed the last append
        self.readers = asyncio.Semaphore(_READERS)
        self.precedence = Precedence()
        self._batches = Batches(link, self._send)
        self._bulk = Batches(link, self._send, after=self.precedence)

    @property
    def has_batches(self) -> bool:
        """Whether to use atomic batches. A cluster groups its syncs itself, so it needs none."""
        return bool(self.config.get("allow_atomic")) and self.config["num_replicas"] == 1

    def api(self, endpoint: str) -> str:
        """Returns a JetStream API subject. `{}` in `endpoint` stands for the stream's name."""
        return f"{self.link.jetstream_api}.{endpoint.format(self.name)}"

    async def call(self, api: str, request: object, reply: type[T], wait: float = WAIT) -> T:
        """One request to the JetStream API."""
        body = b"" if request is None else encode(request)
        answer = await self.link.request(self.api(api), body, wait)
        decoded = msgspec.json.decode(answer, type=reply)
        if decoded.error:
            raise ApiError(decoded.error.err_code, decoded.error.description)
        return decoded

    async def info(self) -> StreamInfo:
        """Asks the leader for the stream's config and state. Other nodes can be stale."""
        info = await self.call("STREAM.INFO.{}", None, StreamInfo)
        if info.state.bytes < self.bytes or info.config != self.config:
            self.failure = None  # there may be room again
        self.config, self.bytes = info.config, info.state.bytes
        return info

    async def get(self, position: int) -> Stored:
        """Returns the message at a position. Retries until it is cancelled."""
        if stored := await retry(partial(self._find, {"seq": position}), TRANSIENT):
            return stored
        message = f"the leader of {self.name} has no record at position {position}"
        raise ChangeError("unavailable", message, position=position)

    async def following(self, subject: str, after: int) -> Stored | None:
        """The subject's first message after a position, as the leader has it."""
        return await self._find({"seq": after + 1, "next_by_subj": subject})

    async def last(self, subject: str) -> Stored | None:
        return await self._find({"last_by_subj": subject})

    async def _find(self, request: dict[str, Any]) -> Stored | None:
        try:
            return (await self.call("STREAM.MSG.GET.{}", request, _Got)).message
        except ApiError as error:
            if error.code == _NO_MESSAGE:
                return None
            raise

    async def append(
        self, subject: str, data: bytes, expect: Mapping[str, str] = EMPTY, is_bulk: bool = False
    ) -> int:
        """Stores a message, if the headers in `expect` hold, and returns its position.

        After NoAnswer or StoreFailed it may be stored, now or later. After Conflict, NotSent or
        `durable_append_failed` it is not. We send no Nats-Msg-Id: a cluster can remember the id of
        a refused publish, and then drop the retry as a duplicate. Bulk appends have batches of
        their own, so that a command does not queue behind a sweep.
        """
        message = Message(subject, data, {"Content-Type": CONTENT_TYPE, **expect})
        if self.has_batches and IN_ORDER not in expect:
            return await (self._bulk if is_bulk else self._batches).append(message)
        return await self._send(message)

    async def _send(self, message: Message) -> int:
        ends_batch = COMMIT in message.headers
        try:
            answer = await self.link.request(
                message.subject, message.data, _APPEND_WAIT, message.headers
            )
        except NoResponders:
            raise NoAnswer from None  # during an election this proves nothing
        ack = msgspec.json.decode(answer, type=_Ack)
        if ack.error is None:
            self.failure = None
            return ack.seq
        if ends_batch and ack.error.err_code in (*_CONFLICTS, *_REJECTIONS, *_BAD_BATCH):
            raise NotStored
        if ack.error.err_code in _CONFLICTS:
            raise Conflict
        if ack.error.err_code not in (*_REJECTIONS, _SERVER_FULL, _STORE_FAILED):
            raise NoAnswer
        why = "the server's store is full" if ack.error.err_code == _SERVER_FULL else None
        self.failure = (
            f"the stream {self.name} did not take a record: {why or ack.error.description}"
        )
        if self._is_certain(ack.error):
            if ends_batch:
                raise NotStored  # there may be room for some
            raise ChangeError("durable_append_failed", self.failure)
        raise StoreFailed(self.failure)

    def _is_certain(self, error: _Error) -> bool:
        if error.err_code == _SERVER_FULL:
            return self.config.get("num_replicas") == 1  # else other nodes may have room
        if error.err_code == _STORE_FAILED:
            # The stream's own limits hold on every node alike. After a disk error, nobody knows.
            return error.description.startswith("maximum ")
        return True
