"""A run: turns that follow one another in one block, by a handover or a fallback."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import Any, TypeVar

from msgspec.structs import replace

from ...events.commands import TurnStart
from ...events.errors import LoopsteerError
from ...events.loop import Handle, Interrupted, Selection, hands_over
from ...events.model import Model
from ...events.record import Record
from ...events.turn import Ending, Failure
from ..records.feed import Feed
from .block import Block
from .keeper import TurnKeeper
from .request import Request
from .turn import Turn, TurnInterrupted

T = TypeVar("T")

_END_WAIT = 2.0
_PAUSES = {"server": 0.05, "connection": 0.05, "rate_limit": 1.0}  # before the one retry
_OUTDATED_CHOICE = ("version_conflict", "invalid_model", "loop_shutting_down", "loop_exited")


@asynccontextmanager
async def running(make: Callable[[], "Run"], give: Callable[["Run"], T]) -> AsyncIterator[T]:
    run = make()
    run.feed.listeners.add(run.listen)  # before the start: an interrupt can overtake its reply
    try:
        await run.begin()
        try:
            async with run.block.running():
                yield give(run)
        finally:
            await run.end()
    finally:
        run.feed.listeners.discard(run.listen)


class Run:
    """Its other attributes are its present turn's: `model`, `budget`, `record` and so on."""

    turn: Turn

    def __init__(self, keeper: TurnKeeper, feed: Feed, wanted: TurnStart, max_stale: float) -> None:
        self.feed = feed
        self.block = Block()
        self.lock = threading.Lock()
        self.can_call: Callable[[Selection], bool] = lambda fallback: True  # else it is passed over
        self._keeper = keeper
        self._wanted = wanted
        self._max_stale = max_stale
        self._event_loop = asyncio.get_running_loop()
        self._requests: set[Request] = set()  # under way
        self._open: dict[Turn, Ending | None] = {}  # an earlier one ends with its last request
        self._interrupts: list[tuple[Interrupted, Handle]] = []
        self._handover_version = 0
        self._failed: set[object] = set()  # the models that have failed this run
        self._going_on: asyncio.Task[bool] | None = None
        self._over = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "turn"), name)

    def __repr__(self) -> str:
        return f"<Run in {self.turn!r}>"

    def on_interrupt(self, callback: Callable[[], None]) -> None:
        self.block.on_interrupt.append(callback)

    def request(self) -> Future[Request]:
        """Call it before each request to a model. If a handover is due, that comes first."""
        if request := self._new_request():
            return _done(request)
        return self._schedule(self._next_request())

    def finish(self, request: Request, failure: Failure | None) -> bool:
        """Notes how a request ended. False if it had ended before."""
        if known := self.forget(request):
            self._keeper.reporter.ended(request, failure)
        return known

    def forget(self, request: Request) -> bool:
        with self.lock:
            known = request in self._requests
            self._requests.discard(request)
        self._keeper.reporter.dropped(request)
        if request.turn is not self.turn:
            with suppress(RuntimeError):  # the event loop has closed
                self._event_loop.call_soon_threadsafe(self._end_earlier_turns)
        return known

    def after_failure(self, request: Request, failure: Failure) -> Future[Request | None]:
        request.turn.record(failure=failure)
        counted = self.finish(request, failure)
        if counted and failure.is_providers and request.answered_at is None and not self._over:
            return self._schedule(self._in_place_of(request, failure))
        return _done(None)

    def listen(self, record: Record[Any], handle: Handle) -> None:
        if isinstance(record.data, Interrupted):
            self._interrupts.append((record.data, handle))
            self._obey()
        elif hands_over(record.data):
            self._handover_version = record.version
            self._obey()

    async def begin(self) -> None:
        self._take(await self._keeper.begin(self.feed, self._wanted, self._max_stale))

    async def end(self) -> None:
        self._over = True
        self.turn.budget.close()
        if self._going_on:
            self._going_on.cancel()
        ends = [
            self._keeper.end(t, ending or self.block.outcome) for t, ending in self._open.items()
        ]
        self._open.clear()
        with self.lock:
            left = [*self._requests]
        for request in left:
            self._keeper.reporter.dropped(request)
        if self._keeper.outbox.flowing:
            await asyncio.wait(ends, timeout=_END_WAIT)

    def _take(self, turn: Turn) -> None:
        turn.budget.follow(turn.mode, turn.tools, turn.tool_limits)
        self.turn, self._open[turn] = turn, None
        self._obey()

    def _obey(self) -> None:
        """Interrupts and handovers, which may have come while a turn was still starting."""
        for turn in self._open:
            if any(_is_meant(turn, *interrupt) for interrupt in self._interrupts):
                self._interrupt(turn)
        with self.lock:
            requests = [*self._requests]
        for request in requests:
            if self._is_outdated(request.turn):
                request.hand_over()

    def _interrupt(self, turn: Turn) -> None:
        turn.budget.close()  # first, for a thread that sees the flag and then asks for a tool
        turn.interrupted = self.turn.interrupted = True
        self.block.interrupt(turn.id)

    def _is_outdated(self, turn: Turn) -> bool:
        began_offline = turn.version == 0  # and its loop may turn out to be in a stricter mode
        if self._handover_version <= turn.version and not (
            began_offline and self.feed.handle.version
        ):
            return False
        wanted = self.feed.handle
        if _place(wanted.model) in self._failed:  # a run does not go back to what has failed it
            with suppress(LoopsteerError):
                wanted = wanted.on_fallback(turn.fallback)
        return not wanted.runs_like(turn.handle)

    def _new_request(self, is_retry: bool = False) -> Request | None:
        """None if the run must first go on in another turn."""
        with self.lock:
            if not self._over and (self._going_on or self._is_outdated(self.turn)):
                return None
            self._requests.add(request := Request(self, self.turn, is_retry))
        if not self._over:
            self._keeper.reporter.began(request)
        return request

    async def _next_request(self, is_retry: bool = False) -> Request:
        turn = self.turn
        while (request := self._new_request(is_retry and self.turn is turn)) is None:
            if not await self._go_on("interrupted") and self.feed.handle.status != "running":
                self._interrupt(self.turn)  # so the run just ends
                raise TurnInterrupted(f"turn {self.turn.id} was interrupted")
        return request

    async def _in_place_of(self, request: Request, failure: Failure) -> Request | None:
        turn = request.turn
        # A provider that says "slow down" is asked again only if there is no other.
        waits = failure.kind != "rate_limit" or not turn.handle.fallbacks
        if failure.kind in _PAUSES and waits and not request.is_retry and turn is self.turn:
            await asyncio.sleep(_PAUSES[failure.kind])
            if _place(self.feed.handle.model) == _place(turn.model) or turn.fallback:
                return await self._next_request(is_retry=True)
        self._failed.add(_place(turn.model))
        while _place(self.turn.model) in self._failed and not self._over:
            with suppress(LoopsteerError):
                if await self._go_on("failed"):
                    continue
            if _place(self.turn.model) in self._failed:
                self._failed.discard(_place(self.turn.model))  # the run stays there
                return None
        return await self._next_request()

    async def _go_on(self, ending: Ending) -> bool:
        """Requests that find the same reason at once share one new turn."""
        if self._going_on is None:
            self._going_on = asyncio.create_task(self._begin_next(ending))
        return await asyncio.shield(self._going_on)

    async def _begin_next(self, ending: Ending) -> bool:
        old, feed = self.turn, self.feed
        try:
            while (wanted := self._next_start(ending)) and feed.handle.status == "running":
                version = feed.handle.version
                try:
                    # However old the Handle is, the run would otherwise be on an older one.
                    new = await self._keeper.begin(feed, wanted, inf, old)
                except LoopsteerError as refusal:
                    if refusal.kind in _OUTDATED_CHOICE and feed.handle.version == version:
                        await self._keeper.feeds.open(old.handle.id)
                    if feed.handle.version == version:
                        raise
                else:
                    self._open[old] = ending
                    self._take(new)
                    self._end_earlier_turns()
                    return True
            return False
        finally:
            self._going_on = None

    def _next_start(self, ending: Ending) -> TurnStart | None:
        """On the loop's present model, unless that has failed the run; else on a fallback."""
        handle, start = self.feed.handle, replace(self._wanted, continues=self.turn.id)
        if _place(handle.model) not in self._failed:
            return start
        for it in handle.fallbacks:
            failing = self._keeper.reporter.is_failing(handle.definition.name, it.model)
            if _place(it.model) not in self._failed and not failing and self.can_call(it):
                return replace(start, fallback=it.model_alias, if_version=handle.version)
        return None if ending == "failed" else start

    def _end_earlier_turns(self) -> None:
        with self.lock:
            busy = {request.turn for request in self._requests}
        for turn, ending in [*self._open.items()]:
            if ending and turn not in busy:
                del self._open[turn]
                self._keeper.end(turn, ending)

    def _schedule(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._event_loop)


def _is_meant(turn: Turn, interrupt: Interrupted, then: Handle) -> bool:
    """The service could not name a stale turn that it had not heard of."""
    missed = turn.stale and turn.version < then.version
    return turn.id in interrupt.turns or (
        missed and not (interrupt.outdated and then.runs_like(turn.handle))
    )


def _place(model: Model | None) -> object:
    return model and model.served_at


def _done(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future
