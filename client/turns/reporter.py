"""Tells the service how requests have gone: summed up each second, and faults at once."""

import asyncio
import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from ...events import limits
from ...events.commands import Report
from ...events.errors import LoopsteerError
from ...events.health import Requests
from ...events.model import Model
from ...events.replies import Done, VersionsReply
from ...events.turn import Failure
from ...events.value import now
from ..caller import Caller
from .request import Request
from .turn import Turn

log = logging.getLogger("loopsteer")

_EVERY, _GATHER, _WAIT = 1.0, 0.05, 2.0  # seconds
_SILENT_AFTER, _SILENCE_EVERY = 30.0, 5.0
_FAILING_HOLDS = 10.0  # after the service last said so


@dataclass(slots=True)
class _Sum:
    turn: Turn
    failure: Failure | None
    at: float = 0
    count: int = 0
    seconds: float = 0
    slowest: float = 0
    silent: int = 0


class Reporter:
    """`began` and `ended` are safe from any thread."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._sums: dict[object, _Sum] = {}
        self._under_way: set[Request] = set()
        self._urgent = asyncio.Event()
        self._allowed = True
        self._failing: tuple[object, ...] = ()
        self._heard_at = self._silence_at = monotonic()
        self._were_silent: dict[object, _Sum] = {}

    def heard(self, status: VersionsReply) -> None:
        self._failing, self._heard_at = status.failing, monotonic()

    def is_failing(self, definition: str, model: Model | None) -> bool:
        recent = monotonic() - self._heard_at < _FAILING_HOLDS
        return recent and model is not None and (definition, model.served_at) in self._failing

    def began(self, request: Request) -> None:
        request.turn.reported = self._allowed
        with self._lock:
            self._under_way.add(request)

    def dropped(self, request: Request) -> None:
        with self._lock:
            self._under_way.discard(request)

    def ended(self, request: Request, failure: Failure | None) -> None:
        turn, is_fault = request.turn, failure is not None and failure.is_providers
        if turn.stale or not self._allowed:
            return
        at = monotonic() if failure or request.answered_at is None else request.answered_at
        with self._lock:
            # Faults are told loop by loop, since no one loop may make the case against a model.
            apart = is_fault and len(self._sums) < limits.REPORT // 2
            key = _model_of(turn), failure, turn.handle.id if apart else None
            total = self._sums.setdefault(key, _Sum(turn, failure))
            total.turn, total.at, total.count = turn, max(total.at, at), total.count + 1
            if failure is None:
                total.seconds += at - request.began
                total.slowest = max(total.slowest, at - request.began)
        if is_fault and not self._urgent.is_set():
            with suppress(RuntimeError):  # the event loop has closed
                self._event_loop.call_soon_threadsafe(self._urgent.set)

    async def run(self) -> None:
        while not self._caller.link.closed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_EVERY):
                    await self._urgent.wait()
                await asyncio.sleep(_GATHER)
            self._urgent.clear()
            await self.send()

    async def send(self) -> None:
        """What cannot be sent is dropped: by the time that it could be, it would prove nothing."""
        with self._lock:
            sums, self._sums = [*self._sums.values()], {}
        sums += self._silences()
        for start in range(0, len(sums), limits.REPORT):
            moment = monotonic()
            requests = [
                _as_requests(total, moment) for total in sums[start : start + limits.REPORT]
            ]
            report = Report(
                requests=requests, deadline=now() + timedelta(seconds=self._caller.timeout)
            )
            try:
                await self._caller.attempt(requests[0].loop, report, Done, _WAIT)
            except LoopsteerError as error:
                if error.kind == "forbidden":
                    self._allowed = False
                    log.warning("only the ends of turns will count for a model's health: %s", error)
                return

    def _silences(self) -> list[_Sum]:
        moment = monotonic()
        if moment - self._silence_at < _SILENCE_EVERY or not self._allowed:
            return []
        self._silence_at, silent = moment, dict[object, _Sum]()
        with self._lock:
            under_way = [*self._under_way]
        for request in under_way:
            turn, waited = request.turn, moment - request.began
            if request.answered_at is None and waited > min(_SILENT_AFTER, turn.timeout / 2):
                silent.setdefault(_model_of(turn), _Sum(turn, None, moment)).silent += 1
        over = {key: _Sum(total.turn, None, moment) for key, total in self._were_silent.items()}
        self._were_silent = silent
        return [*(over | silent).values()]


def _model_of(turn: Turn) -> object:
    return turn.handle.definition, turn.model and turn.model.served_at


def _as_requests(total: _Sum, moment: float) -> Requests:
    return Requests(
        loop=total.turn.handle.id,
        turn=total.turn.id,
        count=total.count,
        failure=total.failure,
        ago=round(moment - total.at, 4),
        seconds=round(total.seconds, 4),
        slowest=round(total.slowest, 4),
        silent=total.silent,
    )
