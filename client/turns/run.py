"""A run: turns that follow one another in one block, by a handover or a fallback."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from ...domain.choices import Choice, Choices, KeyLabels, place_of
from ...domain.diversion import is_handed_over
from ...domain.retries import Try, next_try
from ...events.commands import TurnStart
from ...events.errors import LoopsteerError
from ...events.health import Place
from ...events.loop import Handle, Interrupted, Selection, hands_over
from ...events.record import Record
from ...events.turn import Ending, Failure
from ..records.feed import Feed
from .allowance import Allowance
from .cancel_scope import CancelScope
from .keeper import TurnKeeper
from .purse import Purse
from .reporter import TIMEOUT
from .request import Request
from .tracing import new_trace
from .turn import PresentTurn, Turn, TurnInterrupted

T = TypeVar("T")

_OUTDATED_CHOICE = ("version_conflict", "invalid_model", "loop_shutting_down", "loop_exited")


@asynccontextmanager
async def running(make: Callable[[], "Run"], give: Callable[["Run"], T]) -> AsyncIterator[T]:
    run = make()
    run.feed.listeners.add(run.listen)  # before the start: an interrupt can overtake its reply
    run.feed.failovers.listeners.add(run.hear_of_failover)
    try:
        with run.trace.current():
            await run.begin()
            try:
                with run.scope:
                    if run.turn.watched:  # so that the program is shown a model that it can call
                        await run.leave_unfit_model()
                    yield give(run)
            finally:
                await run.end()
    finally:
        run.feed.listeners.discard(run.listen)
        run.feed.failovers.listeners.discard(run.hear_of_failover)


class Run(PresentTurn):
    """An adapter gives `key_labels`, and so promises to tell of every request."""

    def __init__(
        self,
        keeper: TurnKeeper,
        feed: Feed,
        wanted: TurnStart,
        max_stale: float,
        key_labels: KeyLabels | None = None,
    ) -> None:
        self.feed = feed
        self.scope = CancelScope()
        self.trace = new_trace()
        self._keeper = keeper
        self._reporter = keeper.reporter
        self._allowance = Allowance(keeper.purse)
        # No method of ours, or each run would be a cycle, and wait for the collector.
        labels = partial(_key_label, keeper.purse, feed, key_labels)
        self._choices = Choices(keeper.reporter.watchdog, labels)
        self._is_watched = key_labels is not None
        self._wanted = wanted
        if self.trace.id and not wanted.trace_id:
            self._wanted = replace(wanted, trace_id=self.trace.id)
        self._max_stale = max_stale
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._requests: set[Request] = set()  # under way
        self._open: dict[Turn, Ending | None] = {}  # an earlier one ends with its last request
        self._interrupts: list[tuple[Interrupted, Handle]] = []
        self._handover_version = 0
        self._pausing: asyncio.Event | None = None  # set to end the pauses before retries
        self._going_on: asyncio.Task[bool] | None = None
        self._over = False

    @property
    def turn(self) -> Turn:
        return self._turn

    def on_interrupt(self, callback: Callable[[], None]) -> None:
        self.scope.on_interrupt.append(callback)

    def request(self) -> Future[Request]:
        """Call it before each request to a model. If a handover is due, that comes first."""
        if not self._should_leave() and (request := self._new_request(())):
            return _done(request)
        return self._schedule(self._first_try())

    def listen(self, record: Record[Any], handle: Handle) -> None:
        if isinstance(record.data, Interrupted):
            self._interrupts.append((record.data, handle))
            self._obey()
        elif hands_over(record.data):
            self._handover_version = record.version
            self._obey()

    def hear_of_failover(self) -> None:
        """Every run of the client hears this at once, so one with nothing to cancel does little."""
        self._stir()
        if any(request.is_cancellable for request in [*self._requests]):
            self._obey()

    async def begin(self) -> None:
        self._take(await self._keeper.begin(self.feed, self._wanted, self._max_stale))

    async def end(self) -> None:
        self._over = True
        self._stir()
        self.turn.budget.close()
        if self._going_on:
            self._going_on.cancel()
        ends = [self._end_turn(t, ending or self.scope.outcome) for t, ending in self._open.items()]
        self._open.clear()
        with self._lock:
            left = [*self._requests]
        for request in left:
            self._reporter.ended(request)
        self._allowance.close()
        try:
            for end in ends:
                if self._keeper.outbox.flowing:
                    await self._keeper.outbox.wait_for(end)
        finally:
            self._keeper.purse.owe(ends)

    # What a request tells its run, from any thread.

    def request_answered(self, request: Request) -> None:
        if request in self._requests:
            self._reporter.good(request, "first token")

    def request_succeeded(self, request: Request) -> None:
        self.trace.request_ended(request, True, None)
        if self.request_ended(request):
            self._reporter.good(request, "whole" if request.answered_at is None else "rest")
            if not request.sent.is_late:
                self._choices.note_success(request.turn.place)
            request.turn.recovered()

    def request_ended(self, request: Request) -> bool:
        """False if the request had ended before."""
        self.trace.request_ended(request, False, None)
        with self._lock:
            known = request in self._requests
            self._requests.discard(request)
            if known:
                self._allowance.request_ended()
        self._reporter.ended(request)
        if request.turn is not self.turn:
            with suppress(RuntimeError):  # the event loop has closed
                self._event_loop.call_soon_threadsafe(self._end_earlier_turns)
        return known

    def request_failed(
        self, request: Request, failure: Failure, retry_after: float | None
    ) -> Future[Request | None]:
        turn = request.turn
        turn.note(failure=failure)
        self.trace.request_ended(request, False, failure)
        if not self.request_ended(request):
            return _done(None)
        self._reporter.failed(request, failure)
        this = Try(turn.place, failure, monotonic(), retry_after, turn.stands_in)
        is_final = not (this.may_go_elsewhere or request.tries) and retry_after is None
        if is_final or request.answered_at is not None or self._over:
            return _done(None)
        return self._schedule(self._try_again((*request.tries, this)))

    def request_overdue(self, request: Request) -> None:
        turn, now = request.turn, monotonic()
        waited = now - (request.waiting_since or now)
        if not self._choices.gives_up(turn.id, turn.place, self._allowed, now, waited):
            return
        if request.answered_at is None:
            turn.note(failure=TIMEOUT)
            self._reporter.late(request)
            request.hand_over()
        elif request.on_stall:
            request.on_stall()

    # Interrupts and handovers, which may also come while a turn is still starting.

    def _take(self, turn: Turn, handed_over: bool = False) -> None:
        turn.budget.follow(turn.mode, turn.tools, turn.tool_limits)
        turn.watched, turn.in_trace = self._is_watched, self.trace.current
        self.trace.turn_began(turn, handed_over)
        self._turn, self._open[turn] = turn, None
        self._obey()

    def _obey(self) -> None:
        self._stir()
        for turn in self._open if self._interrupts else ():
            if any(_is_meant(turn, *interrupt) for interrupt in self._interrupts):
                self._interrupt(turn)
        with self._lock:
            requests = [*self._requests]
        for request in requests:
            if self.is_outdated(request.turn):
                request.hand_over()

    def _interrupt(self, turn: Turn) -> None:
        turn.budget.close()  # first, for a thread that sees the flag and then asks for a tool
        turn.interrupted = self.turn.interrupted = True
        self.scope.interrupt(turn.id)

    def is_outdated(self, turn: Turn) -> bool:
        wanted = self.feed.handle
        # The service knew at least as much as we did when the turn began, and may have known more.
        is_news = wanted.diverted_by != turn.heard_of
        if is_news and is_handed_over(turn.handle, turn.fallback is not None, self._allowed):
            return True
        began_offline = turn.version == 0  # and its loop may turn out to be in a stricter mode
        if self._handover_version <= turn.version and not (began_offline and wanted.version):
            return False
        if self._choices.has_failed(place_of(wanted, wanted.model)):  # so the run stays off it
            with suppress(LoopsteerError):
                wanted = wanted.on_fallback(turn.fallback)
        return not wanted.runs_like(turn.handle)

    # Requests, and the turns that they go on in.

    def _should_leave(self) -> bool:
        turn = self.turn
        is_unfit = self._choices.is_unfit(turn.id, turn.handle, turn.stands_in, monotonic())
        return is_unfit and not self._over and self._ranked()[0].place != turn.place

    def _ranked(self) -> list[Choice]:
        return self._choices.of(self._allowed, monotonic())

    @property
    def _allowed(self) -> Handle:
        return self._allowance.over(self.feed.handle)

    def _new_request(self, tries: tuple[Try, ...]) -> Request | None:
        """None if the run must first go on in another turn, or see to its spend limits."""
        with self._lock:
            turn = self.turn
            if not self._over and (self._going_on or self.is_outdated(turn)):
                return None
            if not (self._over or self._allowance.admits(turn, self.feed.handle)):
                return None
            request = Request(self, turn, self._choices.key_label(turn.handle) or "", tries)
            self._requests.add(request)
        if not self._over:
            self._reporter.began(request)
            self.trace.request_began(request)
        return request

    async def _first_try(self) -> Request:
        await self.leave_unfit_model()
        return await self._next_request(())

    async def leave_unfit_model(self) -> None:
        """Goes on with another model if this one has hung, is avoided, or cannot be called."""
        if self._should_leave():
            has_failed = self._choices.has_failed(self.turn.place)
            with suppress(LoopsteerError):
                await self._go_on("failed" if has_failed else "interrupted")

    async def _next_request(self, tries: tuple[Try, ...]) -> Request:
        began = monotonic()
        while (request := self._new_request(tries)) is None:
            limits = self._keeper.purse.limits
            is_unpriced = limits.bar_as_unpriced(self.feed.handle, self.turn.model)
            is_unfit = is_unpriced and self._should_leave()
            is_moving = is_unfit or self._going_on or self.is_outdated(self.turn)
            if not (is_moving or self._allowance.should_move(self.turn, self.feed.handle)):
                await self._allowance.make_room(self.turn, monotonic() - began)
            elif not await self._go_on("interrupted") and self.feed.handle.status != "running":
                self._interrupt(self.turn)  # so the run just ends
                raise TurnInterrupted(f"turn {self.turn.id} was interrupted")
        return request

    async def _try_again(self, tries: tuple[Try, ...]) -> Request | None:
        failed, out_of_reach = tries[-1].model, set[Place]()
        while not (self._over or self.turn.interrupted):
            places = [choice.place for choice in self._ranked()]
            if self.turn.place not in places:  # its loop has moved, and it has not
                places.append(self.turn.place)
            if (chosen := next_try(tries, [p for p in places if p not in out_of_reach])) is None:
                return None
            if chosen.not_before > monotonic():
                await self._pause(chosen.not_before - monotonic())
                continue
            has_moved = False
            if chosen.model != self.turn.place:
                self._choices.note_failure(failed, monotonic())
                with suppress(LoopsteerError):
                    has_moved = await self._go_on("failed", chosen.model)
            if chosen.model == self.turn.place and not (self._over or self.turn.interrupted):
                return await self._next_request(tries)
            if not has_moved:
                out_of_reach.add(chosen.model)
        return None

    async def _pause(self, seconds: float) -> None:
        stirred = self._pausing = self._pausing or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await stirred.wait()

    def _stir(self) -> None:
        if self._pausing:
            self._pausing.set()
            self._pausing = None

    async def _go_on(self, ending: Ending, place: Place | None = None) -> bool:
        """In a turn on that model, or else the best. Requests that do so at once share one turn."""
        if self._going_on is None:
            self._going_on = asyncio.create_task(self._begin_next(ending, place))
        return await asyncio.shield(self._going_on)

    async def _begin_next(self, ending: Ending, place: Place | None) -> bool:
        old, feed = self.turn, self.feed
        try:
            while (wanted := self._next_start(place)) and feed.handle.status == "running":
                known = feed.handle.version, feed.handle.diverted_by
                try:
                    # However old the Handle is, the run would otherwise be on an older one.
                    new = await self._keeper.begin(feed, wanted, inf, old)
                except LoopsteerError as refusal:
                    if refusal.kind in _OUTDATED_CHOICE and feed.handle.version == known[0]:
                        await self._keeper.feeds.open(old.handle.id)
                    has_learned = (feed.handle.version, feed.handle.diverted_by) != known
                    if refusal.field == "continues" and (has_learned or place is None):
                        old.heard_of = feed.handle.diverted_by
                        return True  # it has what the service would give it, so choose again
                    if not has_learned:
                        raise
                else:
                    self._open[old] = ending
                    self._take(new, handed_over=ending == "interrupted")
                    self._end_earlier_turns()
                    return True
            return False
        finally:
            self._going_on = None

    def _next_start(self, place: Place | None) -> TurnStart | None:
        handle, purse = self.feed.handle, self._keeper.purse
        for choice in self._ranked():
            if place in (None, choice.place):
                return replace(
                    self._wanted,
                    continues=self.turn.id,
                    reached=purse.cover(handle).reached if purse.limits.digest else (),
                    fallback=choice.fallback,
                    if_version=handle.version if choice.fallback else None,
                )
        return None

    def _end_earlier_turns(self) -> None:
        with self._lock:
            busy = {request.turn for request in self._requests}
        for turn, ending in [*self._open.items()]:
            if ending and turn not in busy:
                del self._open[turn]
                self._end_turn(turn, ending)

    def _end_turn(self, turn: Turn, outcome: Ending) -> asyncio.Future[None]:
        recorded = self._keeper.end(turn, outcome)
        self.trace.turn_ended(turn)
        return recorded

    def _schedule(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._event_loop)


def _key_label(
    purse: Purse, feed: Feed, key_labels: KeyLabels | None, setting: Handle | Selection
) -> str | None:
    """A model that spend limits could not count is passed over, like one with no key."""
    if purse.limits.bar_as_unpriced(feed.latest, setting.model):
        return None
    return key_labels(setting) if key_labels else ""


def _is_meant(turn: Turn, interrupt: Interrupted, then: Handle) -> bool:
    """The service could not name a stale turn that it had not heard of."""
    missed = turn.stale and turn.version < then.version
    return turn.id in interrupt.turns or (
        missed and not (interrupt.outdated and then.runs_like(turn.handle))
    )


def _done(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future
