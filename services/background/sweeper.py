"""Applies the active overrides and rollouts to every loop that is behind.

The work to do is read from the journal, so it survives any crash. The replica that accepted an
override sweeps at once; the others stand by, and take over when the records stop coming.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from time import monotonic

from ...domain.loop import Loop
from ...events.errors import ChangeError
from ...projections.live.replayed import Replayed
from ..jetstream.stream import StoreFailed
from ..state.override_progress import OverrideProgress
from ..state.ticks import until_the_next_tick, yielding
from ..state.view_reader import ViewReader
from ..telemetry.logs import log
from ..writing.follow_ups import FollowUps
from ..writing.writer import AggregateLock, Writer

_SILENCE = 1.0, 1.5  # seconds, at random, so two replicas do not take over at once
_BUSY = 12  # records a tick. Fewer may come from single commands, and not from a sweep.
_WAVE = 1024  # loops that are swept together, and then interrupted
_IN_FLIGHT, _BESIDE_COMMANDS = 384, 32  # loops
_AT_LEAST = 400  # loops a second, however busy the replica is

Step = Callable[[AggregateLock, Replayed[Loop]], Awaitable[None]]


@dataclass
class Sweeper(ViewReader):
    progress: OverrideProgress
    writer: Writer
    follow_ups: FollowUps
    _in_flight: int = 0
    _done: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> None:
        news, ours = self.journal.sweep_news, self.writer.sweep_due
        noticed, swept, quiet_at = len(news.causes), 0, 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(until_the_next_tick()):
                    await ours.wait()
            if len(news.causes) != noticed or news.records - swept >= _BUSY:
                quiet_at = monotonic() + random.uniform(*_SILENCE)
            noticed, swept = len(news.causes), news.records
            if ours.is_set() or monotonic() >= quiet_at:
                ours.clear()
                await self.progress.recount()
                await self._sweep()
                swept, quiet_at = news.records, 0.0

    async def _sweep(self) -> None:
        loops, self.progress.behind = self.progress.behind, set()
        if not loops:
            return
        await self.journal.tail.caught_up()
        # Agents in a turn go first. A set's order differs from replica to replica, which keeps
        # two that sweep at once out of each other's way.
        in_turn = [name async for name in yielding(loops) if self.turns.book.unended(name)]
        queue = chain(in_turn, loops.difference(in_turn))
        while wave := [*islice(queue, _WAVE)]:
            await self._on_each(wave, self.follow_ups.sweep)
            if any(override.terms.interrupt for override in self.journal.fleet.overrides.values()):
                await self._on_each(wave, self.follow_ups.interrupt_for_overrides)
            if self.writer.sweep_due.is_set():  # begin again, with those in a turn
                self.progress.behind.update(queue)

    async def _on_each(self, loops: list[str], step: Step) -> None:
        """Runs a step on each loop, starting only a few in each pass of the event loop.

        A command needs some 15 passes, so short passes keep commands fast.
        """
        share = 1
        async with asyncio.TaskGroup() as jobs:
            for name in loops:
                await self._room_for_one()
                jobs.create_task(self._on_one(name, step))
                if (share := share - 1) == 0:
                    paused_at = monotonic()
                    await asyncio.sleep(0)
                    owed = int((monotonic() - paused_at) * _AT_LEAST)
                    share = max(owed, 8 if self._is_alone else 1)

    @property
    def _is_alone(self) -> bool:
        return not self.journal.stream.precedence.expects_commands

    async def _room_for_one(self) -> None:
        """Waits for a free slot. Without batches there are few, as commands queue behind them."""
        is_harmless = self._is_alone or self.journal.stream.has_batches
        while self._in_flight >= (_IN_FLIGHT if is_harmless else _BESIDE_COMMANDS):
            self._done.clear()
            await self._done.wait()
        self._in_flight += 1

    async def _on_one(self, name: str, step: Step) -> None:
        try:
            if loop := self.journal.sound_loop(name):
                async with self.writer.lock(f"loop.{name}", is_bulk=True) as lock:
                    await step(lock, loop)
        except (ChangeError, StoreFailed) as error:
            log.error("cannot sweep", loop=name, detail=str(error))
            if getattr(error, "kind", None) != "too_large":
                self.progress.behind.add(name)
                await asyncio.sleep(1)
        self._in_flight -= 1
        self._done.set()
