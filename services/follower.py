"""Feeds a stream to a replica's view, and tells a request when that view is fresh enough for it."""

import asyncio
from contextlib import suppress
from datetime import datetime
from heapq import heappop, heappush
from itertools import count
from time import monotonic

from .consumer import BATCH, BATCH_BYTES, Sink, consuming
from .setup import CannotServe, identity_of
from .stream import PAUSE, TRANSIENT, Stream, StreamInfo

_POLL = 0.5
# An election takes 4 s of silence. A leader that answered within the last 2 s still leads; any
# other may be a deposed one that has just woken, and gets a moment to learn so.
_LEASE, _PROBATION = 2.0, 0.5


class Follower:
    def __init__(
        self, stream: Stream, subject: str, sink: Sink, since: datetime | None = None
    ) -> None:
        self.stream = stream
        self.position = 0  # of the last message folded
        self.first = self.head = 0  # as the leader last gave them
        self.identity = ""
        self.heard_at = self.fresh_at = float("-inf")
        self._subject = subject
        self._sink = sink
        self._since = since
        self._leader = ""
        self._asking: list[asyncio.Future[None]] = []
        self._asked = asyncio.Event()
        self._waiting: list[tuple[int, int, list[asyncio.Future[None]]]] = []
        self._order = count()

    def caught_up(self) -> asyncio.Future[None]:
        """Done once the view holds everything that was acknowledged before this call.

        Requests that arrive together share one question to the leader.
        """
        ticket: asyncio.Future[None] = asyncio.Future()
        self._asking.append(ticket)
        self._asked.set()
        return ticket

    async def reached(self, position: int) -> None:
        if position > self.position:
            ticket: asyncio.Future[None] = asyncio.Future()
            self._release_at(position, [ticket])
            await ticket

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._answer())
            while True:
                asked_at = monotonic()
                await self.caught_up()
                self.fresh_at = asked_at
                await asyncio.sleep(_POLL)

    async def _follow(self) -> None:
        while True:
            with suppress(*TRANSIENT):
                start = self._since if self._since and not self.position else self.position
                async with consuming(self.stream, self._subject, start, self._fold) as consumer:
                    if isinstance(start, datetime):
                        self._advance(consumer.starts_after)
                    while True:
                        behind = self.head > self.position
                        if not await consumer.pull(BATCH, BATCH_BYTES, _POLL) and behind:
                            break  # it sits on a node that is cut off
            await asyncio.sleep(PAUSE)

    def _fold(self, position: int, subject: str, data: bytes) -> None:
        if position > self.position:
            self._sink(position, subject, data)
            self.position = position
            if self._waiting and self._waiting[0][0] <= position:
                self._advance(position)

    def _advance(self, position: int) -> None:
        self.position = max(self.position, position)
        while self._waiting and self._waiting[0][0] <= self.position:
            for ticket in heappop(self._waiting)[2]:
                if not ticket.done():
                    ticket.set_result(None)

    def _release_at(self, position: int, tickets: list[asyncio.Future[None]]) -> None:
        heappush(self._waiting, (position, next(self._order), tickets))
        self._advance(self.position)

    async def _answer(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            tickets, self._asking = self._asking, []
            if (info := await self._ask_the_leader()) is None:
                self._asking[:0] = [ticket for ticket in tickets if not ticket.done()]
                self._asked.set()
                continue
            self._check_identity(info)
            self.first, self.head = info.state.first_seq, info.state.last_seq
            self._advance(self.first - 1)  # what has expired will never come
            self._release_at(self.head, tickets)

    async def _ask_the_leader(self) -> StreamInfo | None:
        asked_at = monotonic()
        try:
            info = await self.stream.info()
        except TRANSIENT:
            await asyncio.sleep(PAUSE)
            return None
        trusted = info.cluster.leader == self._leader != "" and monotonic() - self.heard_at < _LEASE
        self._leader, self.heard_at = info.cluster.leader, asked_at
        if trusted or info.config["num_replicas"] == 1:
            return info
        await asyncio.sleep(_PROBATION)
        return None

    def _check_identity(self, info: StreamInfo) -> None:
        identity = identity_of(info)
        if identity != self.identity and self.identity and self.position:
            raise CannotServe(
                f"the stream {self.stream.name} was replaced; start the service again"
            )
        self.identity = identity
