"""Reads a stream in order through short-lived pull consumers.

nats-py's ordered consumer can lose, repeat and stall, so we keep our own cursor, check every
message against it, and replace the consumer at the first sign of trouble.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import nats.errors

from ...events import limits
from ...events.errors import ChangeError
from ...events.record import encode
from ...events.value import EMPTY
from ...transport.link import NoAnswer
from ...transport.nats_internals import status_of
from .stream import NANOSECONDS, PAUSE, TRANSIENT, WAIT, ApiError, ApiReply, Stored, Stream

BATCH, BATCH_BYTES = 4096, 4 * limits.MESSAGE
_PAGE_BYTES = limits.MESSAGE + 4096  # one message of any size, with its subject and headers
_FEW = 64
_IDLE = 10 * NANOSECONDS  # after which NATS removes a consumer that we left behind

Sink = Callable[[int, str, bytes], None]  # position, subject, data
_Receiver = Callable[[int, str, bytes, bytes], None]  # the same, and the headers


class _Created(ApiReply):
    config: Mapping[str, Any] = EMPTY


class Consumer:
    def __init__(self, stream: Stream, sink: _Receiver) -> None:
        self.name = f"loopsteer-{secrets.token_hex(8)}"
        self.inbox = stream.link.new_inbox()
        self.largest_pull = BATCH
        self._stream = stream
        self._sink = sink
        self._delivered = self._wanted = 0
        self._batch: asyncio.Future[None] = asyncio.Future()

    async def pull(self, count: int, size: int, linger: float) -> int:
        """Feeds the sink up to `count` messages, within `linger` s. Returns how many came."""
        before, count = self._delivered, min(count, self.largest_pull)
        self._wanted, self._batch = before + count, asyncio.Future()
        wait = {"expires": int(linger * NANOSECONDS)} if linger else {"no_wait": True}
        subject = self._stream.api(f"CONSUMER.MSG.NEXT.{{}}.{self.name}")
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

    def on_message(self, subject: bytes, reply: bytes, headers: bytes, data: bytes) -> None:
        if self._batch.done():
            return
        if not reply:
            status = status_of(headers)
            full = b"MaxBytes" in status or b"Batch Completed" in status
            if full or status.startswith((b"404", b"408")):
                self._batch.set_result(None)
            else:
                self._batch.set_exception(NoAnswer())
            return
        # $JS.ACK.….<stream sequence>.<consumer sequence>.<time>.<pending>
        _, position, number, _, _ = reply.rsplit(b".", 4)
        if int(number) != self._delivered + 1:
            self._batch.set_exception(NoAnswer())
            return
        try:
            self._sink(int(position), subject.decode(errors="replace"), data, headers)
        except Exception as error:
            self._batch.set_exception(error)  # nats-py would swallow it, and skip the record
            return
        self._delivered += 1
        if self._delivered == self._wanted:
            self._batch.set_result(None)


@asynccontextmanager
async def consuming(
    stream: Stream, subject: str, after: int, sink: _Receiver
) -> AsyncIterator[Consumer]:
    """Creates a consumer of `subject` that begins after a position, and deletes it afterwards."""
    consumer, connection = Consumer(stream, sink), stream.link.nats
    idle = stream.config.get("consumer_limits", {}).get("inactive_threshold", _IDLE)
    config = {
        "name": consumer.name,
        "filter_subject": subject,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": min(idle, _IDLE),
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
    }
    # With a node down, creation often gets no answer; a new name then lands elsewhere.
    request = {"stream_name": stream.name, "config": config}
    created = await stream.call(
        f"CONSUMER.CREATE.{{}}.{consumer.name}", request, _Created, WAIT / 2
    )
    consumer.largest_pull = created.config.get("max_batch", BATCH)
    subscription = await connection.listen(consumer.inbox, consumer.on_message)
    try:
        yield consumer
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()
            delete = stream.api(f"CONSUMER.DELETE.{{}}.{consumer.name}")
            await connection.publish(delete, b"", consumer.inbox)


async def read(
    stream: Stream, subject: str, after: int, until: int, batch: int = BATCH
) -> AsyncGenerator[Stored, None]:
    """Yields the messages of `subject` after one position, up to another. Retries for ever."""
    # On a cluster a consumer costs a round of consensus, too much for a few records.
    use_consumer = min(batch, until - after) > _FEW
    while after < until:
        try:
            if use_consumer:
                use_consumer = False  # set again below if the consumer only timed out
                with suppress(ApiError, ChangeError):
                    async with aclosing(_pulled(stream, subject, after, until, batch)) as pulled:
                        async for stored in pulled:
                            if stored.position > until:
                                return
                            yield stored
                            after = stored.position
                continue
            # Ask the leader for the rest, since a consumer may be on a node that lags.
            following = await stream.following(subject, after)
            if following is None or following.position > until:
                return
            yield following
            after = following.position
        except TRANSIENT:
            use_consumer = min(batch, until - after) > _FEW
            await asyncio.sleep(PAUSE)


async def read_at(
    stream: Stream, subject: str, positions: Sequence[int], batch: int
) -> AsyncGenerator[Stored, None]:
    """Yields the messages at these positions. Any that a consumer misses come from the leader."""
    if not positions:
        return
    async with aclosing(read(stream, subject, positions[0] - 1, positions[-1], batch)) as found:
        stored = None
        for position in positions:
            if stored is None or stored.position < position:
                stored = await anext(found, None)
            yield stored if stored and stored.position == position else await stream.get(position)


async def _pulled(
    stream: Stream, subject: str, after: int, until: int, batch: int
) -> AsyncGenerator[Stored, None]:
    pulled: list[Stored] = []
    async with (
        stream.readers,
        consuming(stream, subject, after, lambda *m: pulled.append(Stored(*m))) as consumer,
    ):
        while after < until and await consumer.pull(min(batch, until - after), _PAGE_BYTES, 0):
            for stored in pulled:
                if stored.position > after:
                    yield stored
                    after = stored.position
            pulled.clear()
