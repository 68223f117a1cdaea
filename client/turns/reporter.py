"""Reports how requests go, to the client's watchdog and to the service.

The service hears once a second, and of a provider's faults at once.
"""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from math import inf
from time import monotonic
from typing import Any

from ...domain.pace import SHORTEST_HANG, Wait
from ...domain.watchdog import Watchdog
from ...events import limits
from ...events.commands import Report
from ...events.errors import LoopsteerError
from ...events.health import WAITS, Place, Requests, Stage
from ...events.replies import Done, VersionsReply
from ...events.turn import Failure
from ...events.value import now
from ..caller import Caller
from ..threads import call_on
from .request import Request

log = logging.getLogger("loopsteer")

TIMEOUT = Failure("timeout")

_EVERY, _GATHER, _WAIT = 1.0, 0.05, 2.0  # seconds
_SILENT_AFTER, _SILENCE_EVERY = 30.0, 5.0
_WAITS_REPORTED = 12  # requests for each model: enough to show a hang
_KNOWN_FAULTS_REPORTED = 8  # listed by loop, once the service knows that the model fails


@dataclass(slots=True)
class _Sum:
    """Requests with the same setting and result. The latest stands for all of them."""

    request: Request
    stage: Stage
    failure: Failure | None
    at: float = 0
    sent: float = 0
    count: int = 0
    waits: list[float] = field(default_factory=list)

    def as_requests(self, moment: float) -> Requests:
        first_tokens = [] if self.stage == "rest" else self.waits
        return _about(
            self.request,
            stage=self.stage,
            failure=self.failure,
            count=self.count,
            ago=round(moment - self.at, 4),
            sent_ago=round(moment - self.sent, 4),
            seconds=round(sum(first_tokens), 4),
            slowest=round(max(first_tokens, default=0), 4),
            waits=tuple(round(wait, 4) for wait in self.waits[-WAITS:]),
        )


class HealthReporter:
    """Collects the results of requests from any thread, and sends them in batches."""

    def __init__(self, caller: Caller) -> None:
        self.watchdog = Watchdog()
        self._caller = caller
        self._event_loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._sums: dict[object, _Sum] = {}
        self._under_way = defaultdict[Place, dict[Request, None]](dict)  # oldest first
        self._may_be_slow: set[Request] = set()  # under way, for a definition that sets `slow`
        self._urgent = asyncio.Event()
        self._allowed = True
        self._reviewed_at = self._silence_at = monotonic()
        self._were_silent: dict[Place, Request] = {}

    def heard(self, status: VersionsReply) -> None:
        with self._lock:
            self.watchdog.hear(status.failing, status.wait_limits, monotonic())

    def began(self, request: Request) -> None:
        request.turn.reported = self._allowed
        with self._lock:
            self._under_way[request.turn.place][request] = None
            if request.turn.failover.slow:
                self._may_be_slow.add(request)
            self.watchdog.note_request(request.sent)

    def ended(self, request: Request) -> None:
        with self._lock:
            self._under_way[request.turn.place].pop(request, None)
            self._may_be_slow.discard(request)

    def good(self, request: Request, stage: Stage) -> None:
        """Notes that the request has passed this stage."""
        is_rest, slow = stage == "rest", request.turn.failover.slow
        wait = request.longest_gap if is_rest else monotonic() - request.began
        if slow and not is_rest and wait > slow:
            self.late(request)
        kind, finished = request.wait_kind(between_tokens=is_rest), stage != "first token"
        with self._lock:
            self.watchdog.note_wait(request.sent, kind, wait, monotonic(), finished=finished)
        if not request.sent.is_late:
            self._add(request, stage, None, wait)

    def failed(self, request: Request, failure: Failure) -> None:
        if not request.sent.is_late:
            self._add(request, "whole" if request.answered_at is None else "rest", failure)

    def late(self, request: Request) -> None:
        """Counts the request as a timeout now, and not again when it ends."""
        if not request.sent.is_late:
            request.sent.is_late = True
            self._add(request, "whole", TIMEOUT)

    async def run(self) -> None:
        while not self._caller.link.closed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_EVERY):
                    await self._urgent.wait()
                await asyncio.sleep(_GATHER)
            self._urgent.clear()
            await self.send()

    async def send(self) -> None:
        """Sends one round of reports. There is no retry, since old evidence is worthless."""
        items = self._review() if monotonic() - self._reviewed_at > _EVERY / 2 else []
        with self._lock:
            sums, self._sums = self._sums, {}
        moment = monotonic()
        items = [*(total.as_requests(moment) for total in sums.values()), *items]
        for start in range(0, len(items) if self._allowed else 0, limits.REPORT):
            deadline = now() + timedelta(seconds=self._caller.timeout)
            report = Report(requests=items[start : start + limits.REPORT], deadline=deadline)
            try:
                await self._caller.attempt(items[start].loop, report, Done, _WAIT)
            except LoopsteerError as error:
                if error.kind == "forbidden":
                    self._allowed = False
                    log.warning("only the ends of turns will count for a model's health: %s", error)
                return

    def _add(
        self, request: Request, stage: Stage, failure: Failure | None, wait: float | None = None
    ) -> None:
        turn, is_fault = request.turn, failure is not None and failure.is_providers
        with self._lock:
            if failure and is_fault:
                self.watchdog.note_fault(request.sent, failure.kind, monotonic())
            if turn.stale:
                return
            # List faults by loop, since one loop's faults alone must not fail a model.
            is_news = is_fault and not self.watchdog.is_old_news(request.sent)
            most = limits.REPORT // 2 if is_news else _KNOWN_FAULTS_REPORTED
            loop = turn.handle.id if is_fault and len(self._sums) < most else None
            setting = turn.handle.definition, turn.place, turn.effort
            alike = setting, request.sent.key, request.streamed, stage, failure, loop
            if (total := self._sums.get(alike)) is None:
                total = self._sums[alike] = _Sum(request, stage, failure)
            total.request, total.at = request, monotonic()
            total.sent = max(total.sent, request.began)
            total.count += 1
            if wait is not None:
                total.waits.append(wait)
        if is_news and not self._urgent.is_set():
            call_on(self._event_loop, self._urgent.set)

    def _review(self) -> list[Requests]:
        """Acts on the requests that are overdue or slow, and returns the waits to report."""
        moment = self._reviewed_at = monotonic()
        with self._lock:
            under_way = {place: [*requests] for place, requests in self._under_way.items()}
            may_be_slow = [*self._may_be_slow]
            waiting = {
                request: wait
                for place, requests in under_way.items()
                for request in self._candidates(place, requests, moment)
                if (wait := request.wait())
            }
            doubtful = self.watchdog.doubtful({r.sent: wait for r, wait in waiting.items()}, moment)
            overdue = {*self.watchdog.overdue(doubtful, moment)}
        told = {request: wait for request, wait in waiting.items() if request.sent in doubtful}
        items = [*_sample(told, moment), *self._silences(under_way, moment)]
        for request in told:
            if request.sent in overdue:
                request.overdue()
        for request in may_be_slow:
            slow = request.answered_at is None and request.sent.settings.slow
            if slow and moment - (request.waiting_since or moment) > slow:
                self.late(request)
        return items

    def _candidates(self, place: Place, requests: list[Request], moment: float) -> list[Request]:
        """The requests that may be overdue, and a sample of the others that are in doubt."""
        first, due, last = self.watchdog.span_of_doubt(place, moment)
        doubtful = [it for it in requests if first <= (it.waiting_since or inf) < last]
        sample = doubtful[:: 1 + len(doubtful) // (4 * _WAITS_REPORTED)]
        return [it for it in doubtful if (it.waiting_since or inf) < due] + sample

    def _silences(self, under_way: dict[Place, list[Request]], moment: float) -> list[Requests]:
        """Counts each model's long-silent requests. A count of 0 clears an earlier one."""
        if moment - self._silence_at < _SILENCE_EVERY:
            return []
        self._silence_at, silent = moment, defaultdict[Place, list[Request]](list)
        for place, requests in under_way.items():
            for request in requests:
                waited = moment - (request.waiting_since or moment)
                if waited > _SILENT_AFTER or waited > request.sent.settings.timeout / 2:
                    silent[place].append(request)
        before, self._were_silent = self._were_silent, {p: each[0] for p, each in silent.items()}
        return [
            _about(request, count=0, silent=len(silent.get(place, ())))
            for place, request in (before | self._were_silent).items()
        ]


def _sample(waiting: dict[Request, Wait], moment: float) -> Iterator[Requests]:
    """Samples long waits of every age. The service ignores those older than a success."""
    by_place = defaultdict[Place, list[tuple[Request, Wait]]](list)
    for request, wait in sorted(waiting.items(), key=lambda each: each[1].since):
        if moment - wait.since > SHORTEST_HANG and not request.sent.is_late:
            by_place[request.turn.place].append((request, wait))
    for waits in by_place.values():
        for request, wait in waits[:: 1 + (len(waits) - 1) // _WAITS_REPORTED]:
            stage = "rest" if wait.kind.between_tokens else "whole"
            yield _about(request, count=0, stage=stage, waiting=round(moment - wait.since, 4))


def _about(request: Request, **figures: Any) -> Requests:
    loop, turn = request.turn.handle.id, request.turn.id
    return Requests(
        loop=loop, turn=turn, key=request.sent.key, streamed=request.streamed, **figures
    )
