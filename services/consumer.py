"""Reads a stream in order through short-lived pull consumers.

nats-py's ordered consumer can lose, repeat and stall, so we keep our own cursor, check every
message against it, and replace the consumer at the first sign of trouble.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

import msgspec
import nats.errors
from nats.aio.msg import Msg

from ..client.link import NoAnswer
from ..events import limits
from ..events.record import encode
from .stream import NANOSECONDS, PAUSE, TRANSIENT, WAIT, ApiReply, Stored, Stream

BATCH, BATCH_BYTES = 4096, 4 * limits.MESSAGE
_PAGE_BYTES = limits.MESSAGE + 4096  # one message of any size, with its subject and headers
_FEW = 64

Sink = Callable[[int, str, bytes], None]  # position, subject, data


class _Sequences(msgspec.Struct):
    stream_seq: int = 0


class _Created(ApiReply):
    delivered: _Sequences = msgspec.field(default_factory=_Sequences)


class Consumer:
    def __init__(self, stream: Stream, sink: Sink) -> None:
        self.name = f"loopsteer-{secrets.token_hex(8)}"
        self.inbox = stream.link.new_inbox()
        self.starts_after = 0
        self._stream = stream
        self._sink = sink
        self._delivered = self._wanted = 0
        self._batch: asyncio.Future[None] = asyncio.Future()

    async def pull(self, count: int, size: int, linger: float) -> int:
        """Feeds the sink up to `count` messages, within `linger` s. Returns how many came."""
        before = self._delivered
        self._wanted, self._batch = before + count, asyncio.Future()
        wait = {"expires": int(linger * NANOSECONDS)} if linger else {"no_wait": True}
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream.name}.{self.name}"
        if not self._stream.link.nats.is_connected:
            raise NoAnswer
        request = encode({"batch": count, "max_bytes": size, **wait})
        await self._stream.link.nats.publish(subject, request, self.inbox)
        while not self._batch.done():
            heard = self._delivered
            await asyncio.wait([self._batch], timeout=linger + WAIT / 2)
            if heard == self._delivered and not self._batch.done():
                if heard == before:
                    raise NoAnswer
                # The server sends no status when the messages fill `size` to the byte.
                self._batch.set_result(None)
        self._batch.result()
        return self._delivered - before

    async def on_message(self, message: Msg) -> None:
        if self._batch.done():
            return
        if not message.reply:
            status = message.headers or {}
            why = status.get("Description", "")
            full = "MaxBytes" in why or "Batch Completed" in why
            if full or status.get("Status") in ("404", "408"):
                self._batch.set_result(None)
            else:
                self._batch.set_exception(NoAnswer())
            return
        # $JS.ACK.….<stream sequence>.<consumer sequence>.<time>.<pending>
        _, position, number, _, _ = message.reply.rsplit(".", 4)
        if int(number) != self._delivered + 1:
            self._batch.set_exception(NoAnswer())
            return
        try:
            self._sink(int(position), message.subject, message.data)
        except Exception as error:
            self._batch.set_exception(error)  # nats-py would swallow it, and go on past the record
            return
        self._delivered += 1
        if self._delivered == self._wanted:
            self._batch.set_result(None)


@asynccontextmanager
async def consuming(
    stream: Stream, subject: str, start: int | datetime, sink: Sink
) -> AsyncIterator[Consumer]:
    """A consumer of `subject` that begins after a position, or at a time."""
    consumer, connection = Consumer(stream, sink), stream.link.nats
    config: dict[str, Any] = {
        "name": consumer.name,
        "filter_subject": subject,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": 10 * NANOSECONDS,
    }
    if isinstance(start, int):
        config |= {"deliver_policy": "by_start_sequence", "opt_start_seq": start + 1}
    else:
        config |= {"deliver_policy": "by_start_time", "opt_start_time": start}
    # With a node down, creation often gets no answer; a new name then lands elsewhere.
    request = {"stream_name": stream.name, "config": config}
    created = await stream.call(
        f"CONSUMER.CREATE.{{}}.{consumer.name}", request, _Created, WAIT / 2
    )
    consumer.starts_after = created.delivered.stream_seq
    subscription = await connection.subscribe(consumer.inbox, cb=consumer.on_message)
    try:
        yield consumer
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()
            delete = f"$JS.API.CONSUMER.DELETE.{stream.name}.{consumer.name}"
            await connection.publish(delete, b"", consumer.inbox)


async def read(
    stream: Stream, subject: str, after: int, until: int, batch: int = BATCH
) -> AsyncGenerator[Stored, None]:
    """The messages of `subject` after one position, up to another. Tries until cancelled."""
    pulled: list[Stored] = []
    while after < until:
        try:
            # On a cluster a consumer costs a round of consensus, too much for a few records.
            if min(batch, until - after) > _FEW:
                async with consuming(
                    stream, subject, after, lambda *m: pulled.append(Stored(*m))
                ) as consumer:
                    while after < until and await consumer.pull(
                        min(batch, until - after), _PAGE_BYTES, 0
                    ):
                        for stored in pulled:
                            if stored.position > until:
                                return
                            if stored.position > after:
                                yield stored
                                after = stored.position
                        pulled.clear()
            # The leader has the last word, since a consumer may sit on a replica that lags.
            if after < until:
                following = await stream.following(subject, after)
                if following is None or following.position > until:
                    return
                yield following
                after = following.position
        except TRANSIENT:
            pulled.clear()
            await asyncio.sleep(PAUSE)
