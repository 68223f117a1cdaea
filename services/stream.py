"""One JetStream stream, in the few verbs that we need of it."""

import asyncio
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import msgspec

from ..client.link import Link, NoAnswer, NoResponders, NotSent
from ..events.errors import ChangeError
from ..events.record import encode

T = TypeVar("T", bound="ApiReply")

NOT_FOUND = 10059
NAME_IN_USE = 10058
_NO_MESSAGE = 10037
_CONFLICTS = (10071, 10164)
# Full, sealed or too large: errors that the stream gives before it stores anything.
_REJECTIONS = (10002, 10023, 10028, 10047, 10054, 10077, 10097, 10109)

WAIT = 1.0  # for an answer from JetStream, before asking again
PAUSE = 0.05
NANOSECONDS = 1_000_000_000  # in a second; the API gives durations in them
_APPEND_WAIT = 2.0


class Conflict(Exception):
    """The stream or the subject was not at the expected sequence, so nothing was stored."""


class ApiError(Exception):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(description)
        self.code = code


TRANSIENT = (NotSent, NoAnswer, ApiError)


class Stored(NamedTuple):
    position: int
    subject: str
    data: bytes


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class ApiReply(msgspec.Struct):
    error: _Error | None = None


class _Ack(ApiReply):
    seq: int = 0


class Message(msgspec.Struct):
    seq: int = 0
    subject: str = ""
    data: bytes = b""
    time: datetime = datetime.min


class _Got(ApiReply):
    message: Message = msgspec.field(default_factory=Message)


class State(msgspec.Struct):
    messages: int = 0
    first_seq: int = 0
    last_seq: int = 0


class Peer(msgspec.Struct):
    name: str
    offline: bool = False
    active: int = 0  # nanoseconds since the leader heard from it
    lag: int = 0

    @property
    def is_down(self) -> bool:
        """Under load a healthy replica is always a little behind, so "current" says nothing."""
        return self.offline or self.active > 3e9 or self.lag > 10_000


class Cluster(msgspec.Struct):
    name: str = ""
    leader: str = ""
    replicas: tuple[Peer, ...] = ()


class StreamInfo(ApiReply):
    config: dict[str, Any] = {}
    created: str = ""
    state: State = msgspec.field(default_factory=State)
    cluster: Cluster = msgspec.field(default_factory=Cluster)


class Stream:
    def __init__(self, link: Link, name: str) -> None:
        self.link = link
        self.name = name

    async def call(self, api: str, request: object, reply: type[T], wait: float = WAIT) -> T:
        """One request to the JetStream API. `{}` in `api` stands for the stream's name."""
        body = b"" if request is None else encode(request)
        answer = await self.link.request(f"$JS.API.{api.format(self.name)}", body, wait)
        decoded = msgspec.json.decode(answer, type=reply)
        if decoded.error:
            raise ApiError(decoded.error.err_code, decoded.error.description)
        return decoded

    async def info(self) -> StreamInfo:
        """From the leader. Direct gets and replicas can be stale."""
        return await self.call("STREAM.INFO.{}", None, StreamInfo)

    async def get(self, position: int) -> Message:
        """Tries until it is cancelled."""
        while True:
            try:
                return (await self.call("STREAM.MSG.GET.{}", {"seq": position}, _Got)).message
            except TRANSIENT as error:
                if isinstance(error, ApiError) and error.code == _NO_MESSAGE:
                    message = f"the record at position {position} is gone from {self.name}"
                    raise ChangeError("journal_corrupt", message, position=position) from None
                await asyncio.sleep(PAUSE)

    async def following(self, subject: str, after: int) -> Stored | None:
        """The subject's first message after a position, as the leader has it."""
        try:
            request = {"seq": after + 1, "next_by_subj": subject}
            found = (await self.call("STREAM.MSG.GET.{}", request, _Got)).message
        except ApiError as error:
            if error.code == _NO_MESSAGE:
                return None
            raise
        return Stored(found.seq, found.subject, found.data)

    async def append(self, subject: str, data: bytes, expect: dict[str, str] | None = None) -> int:
        """The new position. Raises NoAnswer if the message may be stored, now or later.

        Conflict, NotSent and `durable_append_failed` are certain. There is no Nats-Msg-Id: on a
        replicated stream a refused publish can poison its id, and the retry is lost.
        """
        try:
            answer = await self.link.request(subject, data, _APPEND_WAIT, expect)
        except NoResponders:
            raise NoAnswer from None  # during an election this proves nothing
        ack = msgspec.json.decode(answer, type=_Ack)
        if ack.error is None:
            return ack.seq
        if ack.error.err_code in _CONFLICTS:
            raise Conflict
        if ack.error.err_code in _REJECTIONS:
            message = f"the stream {self.name} did not take the record: {ack.error.description}"
            raise ChangeError("durable_append_failed", message)
        raise NoAnswer
