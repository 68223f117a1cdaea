"""The user's `async with` block of a turn, which an interrupt cancels."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from ..events.loop import Handle, Interrupted
from ..events.record import Record
from ..events.turn import Ending
from .turn import TurnInterrupted


class Block:
    def __init__(self) -> None:
        self.outcome: Ending = "failed"
        self._interrupted: set[str] = set()
        self._running: tuple[str, asyncio.Timeout] | None = None

    def listen(self, record: Record[Any], _: Handle) -> None:
        if isinstance(record.data, Interrupted):
            self.interrupt(record.data.turns)

    def interrupt(self, turns: Iterable[str]) -> None:
        self._interrupted.update(turns)
        if self._running:
            name, scope = self._running
            if name in self._interrupted and not scope.expired():
                scope.reschedule(0)

    @asynccontextmanager
    async def running(self, name: str) -> AsyncIterator[None]:
        # A timeout scope tells its own cancellation from anyone else's, so we borrow one.
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._running = name, scope
                self.interrupt([])
                yield
            self.outcome = "done"
        except Exception:
            if not scope.expired():
                raise
        finally:
            self._running = None
        if scope.expired():
            self.outcome = "interrupted"
            raise TurnInterrupted(f"turn {name} was interrupted")
