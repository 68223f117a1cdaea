"""Expires overrides, and finishes stops. Every replica tries, and compare-and-swap lets one act."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import timedelta

from ...domain.loop import Loop
from ...domain.override import Override, is_due
from ...events.errors import ChangeError
from ...projections.live.replayed import Replayed
from ..jetstream.clock import now
from ..jetstream.stream import StoreFailed
from ..state.ticks import until_the_next_tick
from ..state.view_reader import ViewReader
from ..telemetry.logs import log
from ..writing.command_context import CommandContext
from ..writing.follow_ups import FollowUps
from ..writing.writer import Writer

_LEFT_TO_ITS_COMMAND = timedelta(seconds=0.5)  # `stop` finishes an idle loop itself


@dataclass
class Timers(ViewReader):
    writer: Writer
    follow_ups: FollowUps

    async def run(self) -> None:
        journal = self.journal
        while True:
            await asyncio.sleep(until_the_next_tick())
            moment = now()
            due = [
                name
                for name, active in journal.fleet.overrides.items()
                if is_due(active.terms, moment)
            ]
            stopping = journal.stops.stopping
            drained = [
                self._finish_stopping(replayed)
                for name in (stopping if stopping and not self.turns.awaited else ())
                if (replayed := journal.sound_loop(name))
                and replayed.latest.time < moment - _LEFT_TO_ITS_COMMAND
                and not self.turns.book.open(name)
            ]
            await asyncio.gather(*map(_logging_failure, [*map(self._expire, due), *drained]))

    async def _expire(self, name: str) -> None:
        if f"override.{name}" in self.journal.corrupt:
            # A corrupt override takes no more records, but must still end on time.
            self.journal.fleet.drop_override(name)
            self.journal.sweep_news.causes.append(name)
            return
        replayed = self.journal.override(name)
        cause = replayed.latest

        def decide(override: Override) -> None:
            if override.version == cause.version:  # else the next tick looks at its new terms
                override.expire(now())

        if await self.writer.transact(f"override.{name}", CommandContext.expiring(cause), decide):
            self.writer.sweep_due.set()

    async def _finish_stopping(self, replayed: Replayed[Loop]) -> None:
        async with self.writer.lock(f"loop.{replayed.latest.subject}", is_bulk=True) as lock:
            await self.follow_ups.finish_stopping(lock, replayed)
            await lock.wait_until_folded()


async def _logging_failure(job: Awaitable[None]) -> None:
    try:
        await job
    except (ChangeError, StoreFailed) as error:
        log.error("a timer failed", detail=str(error))
        await asyncio.sleep(1)
