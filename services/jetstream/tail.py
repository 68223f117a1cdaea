"""Feeds a stream to a replica's view, and tells a request when that view is fresh enough for it."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count
from time import monotonic

from ...events.errors import ChangeError
from ...transport.link import NoAnswer, NotSent
from .consumer import BATCH, BATCH_BYTES, Sink, consuming
from .leader import Leader
from .setup import CannotServe, identity_of
from .stream import PAUSE, TRANSIENT, ApiError, Stream, StreamInfo

_POLL = 0.5
_MOST_WAITING = 64
_LONGEST_REST = 0.02
_LOST_AFTER = 2.0  # seconds. Until then, a new leader may only be applying its log


class Tail(ABC):
    is_journal = False  # the journal has no gaps, and its leader sets our clock

    def __init__(self, stream: Stream, subject: str, sink: Sink) -> None:
        self.stream = stream
        self.leader = Leader(stream, self._recheck, keeps_time=self.is_journal)
        self.info = StreamInfo()  # as the leader last gave it
        self.position = 0  # of the last message folded
        self.identity = ""
        self.fresh_at = float("-inf")
        self.refusal: str | None = None  # why NATS gives us no consumer
        # The type of a record that only a later release can fold. The view is never fresh again.
        self.newer_type: str | None = None
        self.subject = subject
        self._sink = sink
        self._last = 0, b""  # the last message that we know of, and its position
        self._checked = asyncio.Event()  # set while the stream is known to hold that message
        self._missing_since: float | None = None
        self._asking: list[asyncio.Future[None]] = []
        self._asked, self._behind = asyncio.Event(), asyncio.Event()
        self._waiting: list[tuple[int, int, list[asyncio.Future[None]]]] = []
        self._order = count()

    @property
    def head(self) -> int:
        return self.info.state.last_seq

    def caught_up(self, can_wait: bool = False) -> asyncio.Future[None]:
        """Resolves once the view holds everything that was acknowledged before this call.

        Calls that come together share one request to the leader. With `can_wait`, a call causes no
        request, and waits for the next routine one.
        """
        ticket: asyncio.Future[None] = asyncio.Future()
        self._asking.append(ticket)
        if not can_wait or len(self._asking) >= _MOST_WAITING:
            self._asked.set()
        return ticket

    async def reached(self, position: int) -> None:
        if position > self.position:
            ticket: asyncio.Future[None] = asyncio.Future()
            self._release_at(position, [ticket])
            await ticket

    def appended(self, position: int, stored: bytes) -> None:
        """Notes a stored message, so that its loss is detected even before it is folded."""
        if position > self._last[0]:
            self._last = position, stored

    def resume(self, position: int, stored: bytes) -> None:
        """Starts after this message, which a snapshot has covered. Call it before `run`."""
        self.position, self._last = position, (position, stored)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._answer())
            while True:
                asked_at, ticket = monotonic(), self.caught_up()
                while not (await asyncio.wait([ticket], timeout=_POLL))[0]:
                    self._asked.set()  # keep asking the leader during a long catch-up
                self.fresh_at = asked_at
                await asyncio.sleep(_POLL)

    @abstractmethod
    async def _is_whole(self, info: StreamInfo) -> bool:
        """Whether the stream is fit to be read. Called on each answer from the leader."""

    @abstractmethod
    async def _lost(self, info: StreamInfo, position: int, stored: bytes) -> None:
        """Called for as long as the stream lacks the last message that we know of."""

    async def _follow(self) -> None:
        while True:
            await self._checked.wait()
            try:
                async with consuming(self.stream, self.subject, self.position, self._take) as pulls:
                    self.refusal = None
                    while True:
                        behind = self.head > self.position
                        if not await pulls.pull(BATCH, BATCH_BYTES, _POLL) and behind:
                            break  # the consumer is on a node that is cut off
            except (ApiError, ChangeError) as refusal:
                self.refusal = str(refusal)
            except (NoAnswer, NotSent):
                pass
            self._recheck()  # a restart, which may have swapped the store, ends every consumer
            with suppress(TimeoutError, *TRANSIENT):
                async with asyncio.timeout(_POLL):
                    await self._read_from_the_leader()

    async def _read_from_the_leader(self) -> None:
        """Reads messages one by one while there is no consumer. Only the leader knows of gaps."""
        while True:
            if not self._waiting:
                self._behind.clear()
                await self._behind.wait()
            await self._checked.wait()
            head, found = self.head, await self.stream.following(self.subject, self.position)
            if found and (found.position == self.position + 1 or not self.is_journal):
                self._fold(found.position, found.subject, found.data)
            elif head > self.position and not self.is_journal:
                self._advance(head)
            else:
                await asyncio.sleep(PAUSE)

    def _take(self, position: int, subject: str, data: bytes, headers: bytes) -> None:
        if position > self.position + 1:
            raise NoAnswer  # the consumer's node may have lost what lies between
        self._fold(position, subject, data)

    def _fold(self, position: int, subject: str, data: bytes) -> None:
        if position > self.position:
            self._sink(position, subject, data)
            self.appended(position, data)
            self._advance(position)

    def _advance(self, position: int) -> None:
        self.position = max(self.position, position)
        if self.newer_type:
            self._waiting.clear()
        while self._waiting and self._waiting[0][0] <= self.position:
            for ticket in heappop(self._waiting)[2]:
                if not ticket.done():
                    ticket.set_result(None)

    def _release_at(self, position: int, tickets: list[asyncio.Future[None]]) -> None:
        heappush(self._waiting, (position, next(self._order), tickets))
        self._advance(self.position)
        self._behind.set()

    def _recheck(self) -> None:
        self._checked.clear()
        self._asked.set()

    async def _answer(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            tickets, self._asking = self._asking, []
            asked_at = monotonic()
            if await self._ask():
                self._release_at(self.head, tickets)
                if len(tickets) > 1 and self.info.config["num_replicas"] > 1:
                    # A question is costly for a busy cluster, so let more requests share the next.
                    await asyncio.sleep(min(2 * (monotonic() - asked_at), _LONGEST_REST))
            else:
                self._asking[:0] = [ticket for ticket in tickets if not ticket.done()]
                self._recheck()

    async def _ask(self) -> bool:
        position, (at, stored) = self.position, self._last
        if (info := await self.leader.ask()) is None:
            self._missing_since = None
            return False
        self._check_identity(info)
        self.info = info
        with suppress(*TRANSIENT):
            if max(position, at) > self.head or not await self._holds(at, stored):
                self._missing_since = self._missing_since or monotonic()
                if monotonic() - self._missing_since > _LOST_AFTER:
                    await self._lost(info, at, stored)
            elif await self._is_whole(info):
                self._missing_since = None
                self._checked.set()
                return True
        await asyncio.sleep(PAUSE)
        return False

    async def _holds(self, position: int, stored: bytes) -> bool:
        """Whether the stream still has this message. A restored copy may have another there."""
        if self._checked.is_set() or position < max(self.info.state.first_seq, 1):
            return True
        found = await self.stream.following(self.subject, position - 1)
        return found is not None and found.data == stored

    def _check_identity(self, info: StreamInfo) -> None:
        identity = identity_of(info)
        if identity != self.identity and self.identity and self.position:
            raise CannotServe(
                f"the stream {self.stream.name} was replaced by another; start the service again"
            )
        self.identity = identity
