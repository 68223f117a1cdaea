"""Reports the spend of open turns to the service. A short turn's goes only with its end."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from time import monotonic

from ...events import limits
from ...events.commands import Report
from ...events.errors import LoopsteerError
from ...events.record import encode
from ...events.replies import Done
from ...events.spend import Spend, TurnSpend
from ..caller import Caller
from .outbox import Outbox
from .turn import Turn

log = logging.getLogger("loopsteer")

_EVERY, _DUE_AFTER, _FORBIDDEN_PAUSE = 1.0, 2.0, 60.0  # seconds

Batch = dict[Turn, TurnSpend]


class SpendReporter:
    def __init__(self, caller: Caller, outbox: Outbox) -> None:
        self.listeners: list[Callable[[Turn, Spend], None]] = []  # called on any thread
        self._caller = caller
        self._outbox = outbox
        self._lock = threading.Lock()
        self._unsent_since: dict[Turn, float] = {}

    def watch(self, turn: Turn) -> None:
        turn.on_charge = self._charged

    def forget(self, turn: Turn) -> None:
        with self._lock:
            self._unsent_since.pop(turn, None)
        self._outbox.set_aside(turn.id, None)

    async def run(self) -> None:
        while not self._caller.link.closed.is_set():
            await asyncio.sleep(_EVERY)
            try:
                if self._outbox.flowing:
                    await self.send(_DUE_AFTER)
            except LoopsteerError as error:
                if error.kind == "forbidden":
                    log.warning("spend will show only when a turn ends: %s", error)
                    await asyncio.sleep(_FORBIDDEN_PAUSE)
            for turn in self._due(_DUE_AFTER):
                self._outbox.set_aside(turn.id, Report(turns=[_unsent(turn)]))

    async def send(self, older_than: float = 0) -> None:
        """Reports the totals that have waited this long. After an error they stay unsent."""
        due = self._due(older_than)
        # The service would ignore the spend of a stale turn whose start it lacks.
        known = [turn for turn in due if not self._outbox.holds(turn.handle.id, turn.id)]
        for batch in _batches(known):
            await self._send(batch)

    def _due(self, older_than: float) -> list[Turn]:
        with self._lock:
            before = monotonic() - older_than
            return [turn for turn, since in self._unsent_since.items() if since <= before]

    def _charged(self, turn: Turn, charge: Spend) -> None:
        """Marks the turn's spend as unsent. Called once for each request, on any thread."""
        with self._lock:
            if not turn.ended and turn.meter.unsent:  # a report may have sent it already
                self._unsent_since.setdefault(turn, monotonic())
        for listener in self.listeners:
            listener(turn, charge)

    async def _send(self, batch: Batch) -> None:
        report = Report(turns=[*batch.values()])
        await self._caller.attempt(report.turns[0].loop, report, Done)
        with self._lock:
            for turn, sent in batch.items():
                turn.meter.acknowledged(sent.spend[-1])
                if self._unsent_since.pop(turn, None) and turn.meter.unsent:
                    self._unsent_since[turn] = monotonic()
        for turn in batch:
            self._outbox.set_aside(turn.id, None)


def _unsent(turn: Turn) -> TurnSpend:
    return TurnSpend(loop=turn.handle.id, turn=turn.id, spend=turn.meter.unsent)


def _batches(turns: list[Turn]) -> Iterator[Batch]:
    """Splits the turns' unsent totals into batches that each fit one report."""
    batch, size = Batch(), 0
    for turn in turns:
        if (unsent := _unsent(turn)).spend:
            batch[turn] = unsent
            size += len(encode(unsent))
        if len(batch) == limits.REPORT or size > limits.REQUEST / 2:
            yield batch
            batch, size = Batch(), 0
    if batch:
        yield batch
