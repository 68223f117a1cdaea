"""Collects items while a send is under way, and sends them as the next batch."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from math import inf
from typing import Generic, TypeVar

from .timeouts import Timeouts

T = TypeVar("T")

_PREVIOUS_WAIT = 0.05  # seconds to wait for the previous batch, whose answer may be lost


class Batcher(Generic[T]):
    """Sends one batch at a time, so that a slower receiver gets larger ones."""

    def __init__(
        self,
        take: Callable[[deque[T]], list[T]],
        send: Callable[[list[T]], Awaitable[None]],
        most_unanswered: float = inf,
    ) -> None:
        """`take` removes the next batch from those that wait. `send` must not raise."""
        self._senders: set[asyncio.Task[None]] = set()
        self._take, self._send, self._most_unanswered = take, send, most_unanswered
        self._waiting: deque[T] = deque()
        self._leader: asyncio.Task[None] | None = None  # the sender that takes the next batch
        self._timeouts = Timeouts[asyncio.Task[None]](self._start_next)

    @property
    def is_idle(self) -> bool:
        return self._leader is None

    def add(self, item: T) -> None:
        self._waiting.append(item)
        if self._leader is None:
            self._start_next(None)

    async def close(self) -> None:
        """Drops the waiting items, and cancels the sends under way."""
        self._waiting.clear()
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    def _start_next(self, sender: asyncio.Task[None] | None) -> None:
        """Starts the next sender, unless a later one than `sender` has the lead already."""
        if self._leader in (sender, None):
            may_send = self._waiting and len(self._senders) < self._most_unanswered
            self._leader = asyncio.create_task(self._send_next()) if may_send else None
            if self._leader:
                self._senders.add(self._leader)

    async def _send_next(self) -> None:
        sender, batch = self._leader, self._take(self._waiting)
        assert sender is not None
        self._timeouts.start(sender, 0 if self._waiting else _PREVIOUS_WAIT)
        if batch:
            await self._send(batch)
        self._timeouts.stop(sender)
        self._senders.remove(sender)
        self._start_next(sender)
