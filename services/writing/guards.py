"""Writes the guard's decisions. Every replica decides, and compare-and-swap lets one act."""

import asyncio
from dataclasses import dataclass

from ...domain.guard import Decision, decide
from ...domain.rollout import Rollout
from ...events.errors import ChangeError
from ...events.guard import GUARD
from ...wording.canaries import reason
from ..jetstream.clock import now
from ..jetstream.stream import WAIT, StoreFailed
from ..state.canaries import Canaries
from ..telemetry.logs import log
from .command_context import CommandContext
from .writer import Writer

_LOOK_EVERY = 0.5  # seconds


@dataclass
class Guards:
    canaries: Canaries
    writer: Writer

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                for name, comparison in self.canaries.comparisons().items():
                    if decide(comparison, now()):
                        await self._act(name)
        finally:
            self.canaries.close()

    async def _act(self, name: str) -> None:
        try:
            await self.canaries.comparison(name)  # a replica that lags must not widen on old news
            await self._write(name)
        except (ChangeError, StoreFailed) as error:
            log.error("the guard cannot act", definition=name, detail=str(error))
            await asyncio.sleep(WAIT)

    async def _write(self, name: str) -> None:
        """Decides again under the lock, since a person or another replica may have been first."""
        fleet, context = self.writer.journal.fleet, CommandContext.of_service(GUARD)

        def decision() -> Decision | None:
            comparison = self.canaries.comparisons().get(name)
            if made := decide(comparison, now()) if comparison else None:
                context.reason = reason(made)
            return made

        def step(rollout: Rollout) -> None:
            if made := decision():
                rollout.step(fleet, made)

        def begin() -> Rollout | None:
            return Rollout.begin(fleet, name, made) if (made := decision()) else None

        if record := await self.writer.transact(f"rollout.{name}", context, step, begin):
            self.writer.sweep_due.set()
            log.warning("guard", definition=name, detail=record.reason)
