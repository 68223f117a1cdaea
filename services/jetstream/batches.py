"""Sends appends that wait together as one atomic batch, which NATS stores under one sync."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from ...events import limits
from ...transport.link import Link, NotSent
from .precedence import Precedence

COMMIT = "Nats-Batch-Commit"  # the header of a batch's last message
_MOST, _MOST_BYTES = 512, 2 * limits.MESSAGE
_FEWEST = 8  # a batch costs NATS as much as this many single appends
_BULK = 128  # messages in a bulk batch. Few, since a command waits behind it
_WOKEN_AT_ONCE = 8  # of a bulk batch's callers, in one pass of the event loop
_LULL = 0.002  # seconds with no new append, after which a bulk batch is sent as it is


class Message(NamedTuple):
    subject: str
    data: bytes
    headers: dict[str, str]


class NotStored(Exception):
    """NATS refused a whole batch, perhaps because of one of its messages."""


class Batches:
    def __init__(
        self, link: Link, send: Callable[[Message], Awaitable[int]], after: Precedence | None = None
    ) -> None:
        """`send` appends one message, and returns its position.

        With `after`, these are bulk appends, for which nobody waits. They give way to commands,
        and fill their batches, since many small ones would keep NATS busy all the time.
        """
        self._link = link
        self._send = send
        self._after = after
        self._most = _BULK if after else _MOST
        self._waiting: list[tuple[Message, asyncio.Future[int | None]]] = []
        self._alone = 0  # appends in flight outside any batch
        self._sender: asyncio.Task[None] | None = None

    async def append(self, message: Message) -> int:
        """Returns the message's position. A lone command waits for no batch."""
        if self._after or self._sender or self._alone >= _FEWEST:
            stored = asyncio.get_running_loop().create_future()
            self._waiting.append((message, stored))
            self._sender = self._sender or asyncio.create_task(self._send_waiting())
            position: int | None = await stored
            if position is not None:
                return position
        self._alone += 1
        try:
            return await self._send(message)
        finally:
            self._alone -= 1

    async def _send_waiting(self) -> None:
        try:
            while batch := await self._next_batch():
                try:
                    last = await self._commit([message for message, _ in batch])
                except Exception as error:
                    for _, stored in batch:
                        if not stored.done():
                            stored.set_exception(error)
                else:
                    for place, (_, stored) in enumerate(batch, 1 - len(batch)):
                        if not stored.done():
                            stored.set_result(None if last is None else last + place)
                        if self._after and place % _WOKEN_AT_ONCE == 0:
                            await asyncio.sleep(0)
                await asyncio.sleep(0)  # let the callers queue their next appends
        finally:
            self._sender = None

    async def _next_batch(self) -> list[tuple[Message, asyncio.Future[int | None]]]:
        if self._after:
            before = 0
            while before < len(self._waiting) < _BULK:  # more are coming, and there is room
                before = len(self._waiting)
                await asyncio.sleep(_LULL)
            await self._after.give_way()
        waiting, size, count = [w for w in self._waiting if not w[1].done()], 0, 0
        while count < min(len(waiting), self._most) and size < _MOST_BYTES:
            size, count = size + len(waiting[count][0].data), count + 1
        self._waiting = waiting[count:]
        return waiting[:count]

    async def _commit(self, messages: list[Message]) -> int | None:
        """Stores a batch and returns its last position, or None if each must be sent singly."""
        largest = max(len(message.data) for message in messages)
        if len(messages) < _FEWEST or largest + limits.KIB > self._link.nats.max_payload:
            return None
        id, (*earlier, last) = secrets.token_hex(8), messages
        if not self._link.nats.is_connected:
            raise NotSent
        for number, (subject, data, headers) in enumerate(earlier, 1):
            await self._link.nats.publish(subject, data, headers=headers | _in_batch(id, number))
        headers = last.headers | _in_batch(id, len(messages)) | {COMMIT: "1"}
        with suppress(NotStored):
            return await self._send(last._replace(headers=headers))
        return None


def _in_batch(id: str, number: int) -> dict[str, str]:
    return {"Nats-Batch-Id": id, "Nats-Batch-Sequence": str(number)}
