"""Each receiver's durable consumer on the mirror. It holds all the state that notices have."""

import asyncio
from datetime import datetime
from time import monotonic
from typing import Any, Self

import msgspec

from ...events.errors import ChangeError, Unavailable
from ...events.record import encode
from ...events.subjects import Subjects
from ...transport.link import Link
from ...transport.retry import retry
from ..jetstream.setup import mirror_config, open_stream
from ..jetstream.stream import (
    NANOSECONDS,
    NOT_FOUND,
    PAUSE,
    TRANSIENT,
    ApiError,
    ApiReply,
    Stream,
    code_of,
)
from .incidents import Incident

CONSUMER_PREFIX = "notify-"
ACK_WAIT = 20  # seconds of silence from one notifier, after which another takes its notice
_RETRY_FOR = 20.0  # seconds, since a cluster may be electing a leader
_WAIT = 5.0
_NO_CONSUMER = 10014
_METADATA = "loopsteer"


class GivenUp(msgspec.Struct, frozen=True):
    """How many notices a receiver never took, and the last of them."""

    count: int
    position: int
    why: str
    at: datetime


class Notes(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is known of a receiver. It is kept in its consumer's metadata."""

    scheme: str = ""
    incidents: dict[str, Incident] = {}  # the open ones, by override
    failing: str | None = None  # why its oldest notice has not been taken yet
    given_up: GivenUp | None = None

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        return msgspec.json.decode(config.get("metadata", {}).get(_METADATA, "{}"), type=cls)


class ConsumerInfo(ApiReply):
    name: str = ""
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    num_pending: int = 0
    num_ack_pending: int = 0
    num_waiting: int = 0  # requests for the next record


class Consumer:
    def __init__(self, link: Link, subjects: Subjects, name: str, filters: list[str]) -> None:
        self._subjects, self._name = subjects, name
        self._mirror = Stream(link, subjects.mirror_stream)
        self._config = {
            "durable_name": name,
            "deliver_policy": "new",
            "filter_subjects": filters,
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT * NANOSECONDS,
            "max_ack_pending": 1,  # which keeps the order, among several notifiers too
        }

    async def declare(self) -> None:
        """Creates the consumer at the mirror's end. An existing one keeps its place and notes."""
        name, began = self._mirror.name, monotonic()
        try:
            await retry(self._declare, TRANSIENT, lambda _: monotonic() - began > _RETRY_FOR)
        except TRANSIENT as error:
            why = "run `loopsteer serve` first" if code_of(error) == NOT_FOUND else str(error)
            message = f"cannot read {name}: {why or 'JetStream does not answer'}"
            raise Unavailable("unavailable", message) from None
        except ChangeError as refusal:
            if refusal.kind != "forbidden":
                raise
            message = (
                f"this user may not read {name}, or there is none; in the shipped deployment, "
                "log in as notifier and pass --js-domain mirror"
            )
            raise ChangeError("forbidden", message) from None

    async def notes(self) -> Notes:
        return Notes.of(await self._stored_config())

    async def keep(self, notes: Notes) -> None:
        """Stores the notes. Only the notifier that holds the receiver's oldest notice may."""
        began = monotonic()
        await retry(
            lambda: self._store(notes), TRANSIENT, lambda _: monotonic() - began > _RETRY_FOR
        )

    async def _declare(self) -> None:
        try:
            stored = await self._stored_config()
            if stored.get("filter_subjects") != self._config["filter_subjects"]:
                await self._store(Notes.of(stored))
        except ApiError as error:
            if error.code == NOT_FOUND:
                await _make_mirror(self._mirror.link, self._subjects)
            raise

    async def _stored_config(self) -> dict[str, Any]:
        try:
            api = f"CONSUMER.INFO.{{}}.{self._name}"
            return (await self._mirror.call(api, None, ConsumerInfo, _WAIT)).config
        except ApiError as error:
            if error.code == _NO_CONSUMER:
                return {}
            raise

    async def _store(self, notes: Notes) -> None:
        config = self._config | {"metadata": {_METADATA: encode(notes).decode()}}
        request = {"stream_name": self._mirror.name, "config": config}
        await self._mirror.call(f"CONSUMER.CREATE.{{}}.{self._name}", request, ApiReply, _WAIT)


async def _make_mirror(link: Link, subjects: Subjects) -> None:
    """Creates the mirror, and waits until it has caught up, so that no old record is sent."""
    journal = await Stream(link, subjects.journal_stream).info()
    config = mirror_config(subjects, journal.config["num_replicas"], across_accounts=False)
    mirror, _ = await open_stream(link, config)
    while (await retry(mirror.info, TRANSIENT)).state.last_seq < journal.state.last_seq:
        await asyncio.sleep(PAUSE)
