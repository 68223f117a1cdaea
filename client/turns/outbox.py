"""Delivers turn records to the service, and holds a bounded number through an outage."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Awaitable
from functools import partial
from itertools import starmap
from typing import NamedTuple, cast

from msgspec.structs import replace

from ...events import limits
from ...events.commands import Command, OtherEnd, Report, TurnCommand, TurnEnd, TurnStart
from ...events.errors import LoopsteerError
from ...events.replies import Reply
from ...transport.batcher import Batcher
from ...transport.retry import retry
from ...transport.timeouts import Timeouts
from ..caller import FULL_WAIT, UNANSWERED, Caller, trace_context
from ..records.cache import Cache

log = logging.getLogger("loopsteer")

CAPACITY = 10_000  # turns
_AT_ONCE = 256  # commands of one type that are sent singly
_UNANSWERED_BATCHES = 2  # more would only add to an overload
_SHORTEST_WAIT, _END_WAIT = 1.0, 2.0  # seconds


class UnrecordedTurn(NamedTuple):
    loop: str
    turn: str


class _Pending(NamedTuple):
    """A command in the outbox."""

    loop: str
    command: Command
    cache_id: int | None
    recorded: asyncio.Future[None]  # also resolves if the command is refused for good


class Outbox:
    def __init__(self, caller: Caller, cache: Cache | None) -> None:
        self.unrecorded: list[UnrecordedTurn] = []
        self.starts_waiting = 0
        self._ends = Batcher(_next_batch, self._send_ends, _UNANSWERED_BATCHES)
        self._caller = caller
        self._sending: dict[tuple[str, str], asyncio.Future[None]] = {}
        self._retrying: set[asyncio.Task[None]] = set()  # each retries one command
        self._slots = defaultdict[type, asyncio.Semaphore](partial(asyncio.Semaphore, _AT_ONCE))
        self._timeouts = Timeouts(_resolve)
        self.store_is_full = False
        self._cache = cache
        self._set_aside: dict[str, tuple[Report, int | None]] = {}  # by turn, with its cached id
        for id, loop, command in cache.undelivered() if cache else ():
            self._send(loop, command, id)

    @property
    def full(self) -> bool:
        return len(self._sending) >= CAPACITY and not self.flowing

    @property
    def flowing(self) -> bool:
        """Whether a command that is sent now is likely to be recorded at once."""
        caller = self._caller
        return caller.reachable and caller.link.nats.is_connected and not self.store_is_full

    def holds(self, loop: str, turn: str) -> bool:
        return (loop, turn) in self._sending

    def sending(self, loop: str, turn: str) -> asyncio.Future[None] | None:
        """A future that resolves once the turn's queued commands are recorded, if it has any."""
        return self._sending.get((loop, turn))

    def refused(self, refusal: LoopsteerError) -> None:
        """Notes that the store has no room for turn records."""
        if not self.store_is_full:
            log.warning("turns are stale, and wait here to be recorded: %s", refusal)
        self.store_is_full = True

    def send(self, loop: str, command: Command) -> asyncio.Future[None]:
        """Queues a command behind its turn's earlier ones and its loop's start, and retries it."""
        cached = self._cache.keep(loop, command) if self._cache else None
        return self._send(loop, command, cached)

    def set_aside(self, turn: str, report: Report | None) -> None:
        """Caches a turn's latest report of spend, for the next process to send if this one dies."""
        before, id = self._set_aside.get(turn, (None, None))
        if not self._cache or report == before:
            return
        if report:
            self._set_aside[turn] = report, self._cache.keep(report.turns[0].loop, report)
        else:
            del self._set_aside[turn]
        if before:
            self._cache.delivered(id)

    def _send(self, loop: str, command: Command, cached: int | None) -> asyncio.Future[None]:
        key = loop, _turn_of(command)
        earlier = self._sending.get(key) or self._sending.get((loop, ""))
        pending = _Pending(loop, command, cached, asyncio.Future())
        self._sending[key] = pending.recorded
        self.starts_waiting += isinstance(command, TurnStart)
        is_plain_end = isinstance(command, TurnEnd) and command.outcome != "withdrawn"
        if is_plain_end and self.flowing and not (earlier or trace_context()):
            self._ends.add(pending)
        else:
            self._send_alone(pending, earlier)
        return pending.recorded

    async def wait_for(self, sending: asyncio.Future[None]) -> None:
        """Waits briefly for a command to be recorded. Delivery goes on after the timeout."""
        over: asyncio.Future[None] = asyncio.Future()
        sending.add_done_callback(lambda _: _resolve(over))
        self._timeouts.start(over, _END_WAIT)
        try:
            await over
        finally:
            self._timeouts.stop(over)

    async def delivered(self) -> None:
        """Returns once every command that is queued now has been recorded, or refused."""
        if self._sending:
            await asyncio.wait(self._sending.values())

    async def close(self, timeout: float) -> None:
        if self._sending and (self.flowing or not self._cache):
            await asyncio.wait(self._sending.values(), timeout=timeout)
        left, self._sending = self._sending, {}
        await self._ends.close()
        for waiting in (*self._retrying, *left.values()):
            waiting.cancel()
        await asyncio.gather(*self._retrying, return_exceptions=True)
        if left and self._cache:
            log.warning(
                "closed with %d turns in the cache, for the next process to record",
                sum(bool(turn) for _, turn in left),
            )
        elif left:
            self.unrecorded += map(UnrecordedTurn._make, left)
            turns = ", ".join(f"{loop}/{turn}" for loop, turn in left)
            log.error("closed with %d turns that could not be recorded: %s", len(left), turns)

    async def _send_ends(self, batch: list[_Pending]) -> None:
        """Sends the ends of many turns in one request. If that fails, each is retried alone."""
        (loop, end), *others = [(it.loop, cast(TurnEnd, it.command)) for it in batch]
        try:
            together = replace(end, others=(*starmap(OtherEnd, others),)) if others else end
            await self._caller.attempt(loop, together, Reply)
        except LoopsteerError:
            for pending in batch:
                self._send_alone(pending)
        else:
            for pending in batch:
                self._finish(pending)

    def _send_alone(self, pending: _Pending, earlier: asyncio.Future[None] | None = None) -> None:
        self._retrying.add(task := asyncio.create_task(self._deliver(pending, earlier)))
        task.add_done_callback(self._retrying.discard)

    async def _deliver(self, pending: _Pending, earlier: asyncio.Future[None] | None) -> None:
        loop, command, *_ = pending
        if earlier:
            await earlier

        def send() -> Awaitable[Reply]:
            return self._caller.attempt(loop, command, Reply, self._timeout_of(command))

        try:
            # A full store refuses starts and still takes ends, so those must not wait behind them.
            async with self._slots[type(command)]:
                await retry(send, LoopsteerError, self._is_final)
        except LoopsteerError as refusal:
            log.error("turn %s of %s could not be recorded: %s", _turn_of(command), loop, refusal)
            self.unrecorded.append(UnrecordedTurn(loop, _turn_of(command)))
        self._finish(pending)

    def _finish(self, pending: _Pending) -> None:
        if self._cache:
            self._cache.delivered(pending.cache_id)
        self.starts_waiting -= isinstance(pending.command, TurnStart)
        if self._sending.get(key := (pending.loop, _turn_of(pending.command))) is pending.recorded:
            del self._sending[key]
        _resolve(pending.recorded)
        if self.store_is_full and not self._sending:
            self.store_is_full = False
            log.warning("turns are being recorded again")

    def _timeout_of(self, command: Command) -> float:
        """Returns one attempt's timeout. It is short for a start, which is due within a lease."""
        if not isinstance(command, TurnStart):
            return FULL_WAIT
        wait = min(command.lease / 4, FULL_WAIT) if self._caller.reachable else 0
        return max(wait, _SHORTEST_WAIT)

    def _is_final(self, error: LoopsteerError) -> bool:
        if error.kind == "durable_append_failed":
            self.refused(error)
        return not (isinstance(error, UNANSWERED) or error.kind == "durable_append_failed")


def _next_batch(waiting: deque[_Pending]) -> list[_Pending]:
    """Takes as many ends as fit one request, unless their `usage` is unusually large."""
    return [waiting.popleft() for _ in range(min(len(waiting), limits.REPORT))]


def _turn_of(command: Command) -> str:
    if isinstance(command, Report):
        return command.turns[0].turn
    return command.turn if isinstance(command, TurnCommand) else ""


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
