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
from .limiter import SpendLimiter
from .reporter import TIMEOUT
from .request import Request
from .tracing import new_trace
from .turn import PresentTurn, Turn, TurnInterrupted

T = TypeVar("T")

_OUTDATED_CHOICE = ("version_conflict", "invalid_model", "loop_shutting_down", "loop_exited")


@asynccontextmanager
async def running(make: Callable[[], "Run"], give: Callable[["Run"], T]) -> AsyncIterator[T]:
    """The block of a run: begins its first turn, yields `give(run)`, and ends its turns."""
    run = make()
    run.feed.listeners.add(run.listen)  # first, since an interrupt can overtake the start's reply
    run.feed.failovers.listeners.add(run.hear_of_failover)
    try:
        with run.trace.current():
            await run.begin()
            try:
                with run.scope:
                    if run.turn.watched:  # show the program a model that it can call
                        await run.leave_unfit_model()
                    yield give(run)
            finally:
                await run.end()
    finally:
        run.feed.listeners.discard(run.listen)
        run.feed.failovers.listeners.discard(run.hear_of_failover)


class Run(PresentTurn):
    """One piece of an agent's work. It has the attributes of its present turn.

    An adapter gives `key_labels`, and thereby promises to report every request.
    """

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
        self._allowance = Allowance(keeper.limiter)
        # A bound method here would put each run in a reference cycle, and delay freeing it.
        labels = partial(_key_label, keeper.limiter, feed, key_labels)
        self._choices = Choices(keeper.reporter.watchdog, labels)
        self._is_watched = key_labels is not None
        self._wanted = wanted
        if self.trace.id and not wanted.trace_id:
            self._wanted = replace(wanted, trace_id=self.trace.id)
        self._max_stale = max_stale
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._requests: set[Request] = set()  # under way
        self._open: dict[Turn, Ending | None] = {}  # an old turn ends with its last request
        self._interrupts: list[tuple[Interrupted, Handle]] = []
        self._handover_version = 0
        self._pausing: asyncio.Event | None = None  # set to end the pauses before retries
        self._moving: asyncio.Task[bool] | None = None
        self._over = False

    @property
    def turn(self) -> Turn:
        return self._turn

    def on_interrupt(self, callback: Callable[[], None]) -> None:
        self.scope.on_interrupt.append(callback)

    def request(self) -> Future[Request]:
        """Gives the next request to a model, after any handover that is due. Call it each time."""
        if not self._should_leave() and (request := self._new_request(())):
            return _done(request)
        return self._schedule(self._first_try())

    def listen(self, record: Record[Any], handle: Handle) -> None:
        """Acts on a record of the run's loop that interrupts or hands over."""
        if isinstance(record.data, Interrupted):
            self._interrupts.append((record.data, handle))
            self._interrupt_or_hand_over()
        elif hands_over(record.data):
            self._handover_version = record.version
            self._interrupt_or_hand_over()

    def hear_of_failover(self) -> None:
        """Acts on a changed failover. Keep this cheap: it runs for every open run at once."""
        self._end_pauses()
        if any(request.is_cancellable for request in [*self._requests]):
            self._interrupt_or_hand_over()

    async def begin(self) -> None:
        self._enter_turn(await self._keeper.begin(self.feed, self._wanted, self._max_stale))

    async def end(self) -> None:
        self._over = True
        self._end_pauses()
        self.turn.budget.close()
        if self._moving:
            self._moving.cancel()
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
            self._keeper.limiter.owe(ends)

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
        """Releases what the request holds. Returns False if it had already ended."""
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

    def _enter_turn(self, turn: Turn, handed_over: bool = False) -> None:
        turn.budget.follow(turn.mode, turn.tools, turn.tool_limits)
        turn.watched, turn.in_trace = self._is_watched, self.trace.current
        self.trace.turn_began(turn, handed_over)
        self._turn, self._open[turn] = turn, None
        self._interrupt_or_hand_over()

    def _interrupt_or_hand_over(self) -> None:
        self._end_pauses()
        for turn in self._open if self._interrupts else ():
            if any(_is_interrupted(turn, *interrupt) for interrupt in self._interrupts):
                self._interrupt(turn)
        with self._lock:
            requests = [*self._requests]
        for request in requests:
            if self.is_outdated(request.turn):
                request.hand_over()

    def _interrupt(self, turn: Turn) -> None:
        turn.budget.close()  # first: a thread may see the flag and then ask for a tool
        turn.interrupted = self.turn.interrupted = True
        self.scope.interrupt(turn.id)

    def is_outdated(self, turn: Turn) -> bool:
        """Whether a handover or a failover has replaced the turn's setting."""
        wanted = self.feed.handle
        # A diversion that we knew of at the turn's start is no news: the service knew it too.
        is_news = wanted.diverted_by != turn.known_diversion
        if is_news and is_handed_over(turn.handle, turn.fallback is not None, self._allowed):
            return True
        began_offline = turn.version == 0  # its loop may turn out to be in a stricter mode
        if self._handover_version <= turn.version and not (began_offline and wanted.version):
            return False
        if self._choices.has_failed(place_of(wanted, wanted.model)):  # stay on the fallback
            with suppress(LoopsteerError):
                wanted = wanted.on_fallback(turn.fallback)
        return not wanted.runs_like(turn.handle)

    # Requests, and moving them to new turns.

    def _should_leave(self) -> bool:
        turn = self.turn
        is_unfit = self._choices.is_unfit(turn.id, turn.handle, turn.stands_in, monotonic())
        return is_unfit and not self._over and self._ranked()[0].place != turn.place

    def _ranked(self) -> list[Choice]:
        """The models that the run may use, best first."""
        return self._choices.of(self._allowed, monotonic())

    @property
    def _allowed(self) -> Handle:
        """The loop's latest Handle, as the spend limits leave it."""
        return self._allowance.over(self.feed.handle)

    def _new_request(self, tries: tuple[Try, ...]) -> Request | None:
        """Begins a request, or returns None if the run must first move or get a grant."""
        with self._lock:
            turn = self.turn
            if not self._over and (self._moving or self.is_outdated(turn)):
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
        """Moves to another model if this one has hung, is avoided, or cannot be called."""
        if self._should_leave():
            has_failed = self._choices.has_failed(self.turn.place)
            with suppress(LoopsteerError):
                await self._move("failed" if has_failed else "interrupted")

    async def _next_request(self, tries: tuple[Try, ...]) -> Request:
        """Begins a request, after any moves and grants that it needs."""
        began = monotonic()
        while (request := self._new_request(tries)) is None:
            limits = self._keeper.limiter.limits
            is_unpriced = limits.bar_as_unpriced(self.feed.handle, self.turn.model)
            is_unfit = is_unpriced and self._should_leave()
            is_moving = is_unfit or self._moving or self.is_outdated(self.turn)
            if not (is_moving or self._allowance.should_move(self.turn, self.feed.handle)):
                await self._allowance.make_room(self.turn, monotonic() - began)
            elif not await self._move("interrupted") and self.feed.handle.status != "running":
                self._interrupt(self.turn)  # the loop is stopping, so no new turn can begin
                raise TurnInterrupted(f"turn {self.turn.id} was interrupted")
        return request

    async def _try_again(self, tries: tuple[Try, ...]) -> Request | None:
        """Gives the retry of a failed request, on any model, or None if no try is left."""
        failed, out_of_reach = tries[-1].model, set[Place]()
        while not (self._over or self.turn.interrupted):
            places = [choice.place for choice in self._ranked()]
            if self.turn.place not in places:  # the loop has changed since the turn began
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
                    has_moved = await self._move("failed", chosen.model)
            if chosen.model == self.turn.place and not (self._over or self.turn.interrupted):
                return await self._next_request(tries)
            if not has_moved:
                out_of_reach.add(chosen.model)
        return None

    async def _pause(self, seconds: float) -> None:
        ended = self._pausing = self._pausing or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await ended.wait()

    def _end_pauses(self) -> None:
        if self._pausing:
            self._pausing.set()
            self._pausing = None

    async def _move(self, ending: Ending, place: Place | None = None) -> bool:
        """Moves to a new turn on `place`, or the best model. Concurrent calls share one move."""
        if self._moving is None:
            self._moving = asyncio.create_task(self._begin_next(ending, place))
        return await asyncio.shield(self._moving)

    async def _begin_next(self, ending: Ending, place: Place | None) -> bool:
        old, feed = self.turn, self.feed
        try:
            while (wanted := self._next_start(place)) and feed.handle.status == "running":
                known = feed.handle.version, feed.handle.diverted_by
                try:
                    # No `max_stale` here: refusing would leave the run on an even older Handle.
                    new = await self._keeper.begin(feed, wanted, inf, old)
                except LoopsteerError as refusal:
                    if refusal.kind in _OUTDATED_CHOICE and feed.handle.version == known[0]:
                        await self._keeper.feeds.open(old.handle.id)
                    has_learned = (feed.handle.version, feed.handle.diverted_by) != known
                    if refusal.field == "continues" and (has_learned or place is None):
                        old.known_diversion = feed.handle.diverted_by
                        return True  # the run has the right setting already, so choose again
                    if not has_learned:
                        raise
                else:
                    self._open[old] = ending
                    self._enter_turn(new, handed_over=ending == "interrupted")
                    self._end_earlier_turns()
                    return True
            return False
        finally:
            self._moving = None

    def _next_start(self, place: Place | None) -> TurnStart | None:
        handle, limiter = self.feed.handle, self._keeper.limiter
        for choice in self._ranked():
            if place in (None, choice.place):
                return replace(
                    self._wanted,
                    continues=self.turn.id,
                    reached=limiter.cover(handle).reached if limiter.limits.digest else (),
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
    limiter: SpendLimiter, feed: Feed, key_labels: KeyLabels | None, setting: Handle | Selection
) -> str | None:
    """Labels the key for a setting. None if there is no key, or limits cannot price the model."""
    if limiter.limits.bar_as_unpriced(feed.latest, setting.model):
        return None
    return key_labels(setting) if key_labels else ""


def _is_interrupted(turn: Turn, interrupt: Interrupted, then: Handle) -> bool:
    """Whether an interrupt names the turn, or would have, had the service known of it."""
    missed = turn.stale and turn.version < then.version
    return turn.id in interrupt.turns or (
        missed and not (interrupt.outdated and then.runs_like(turn.handle))
    )


def _done(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future
