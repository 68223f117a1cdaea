"""Brings loops into line with the active overrides.

The work to do is read from the journal, so it survives any crash. The replica that accepted an
override sweeps at once; the others stand by, and take over when the records stop coming.
"""

import asyncio
import logging
import random
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from ..events.errors import ChangeError
from .clock import now
from .journal import Journal
from .steward import Steward
from .stream import StoreFailed
from .turn_log import TurnLog
from .writer import Writer

log = logging.getLogger("loopsteer")

_TICK = 0.1
_SILENCE = 1.0, 1.5  # a range, so that two replicas do not take over at the same instant
_BUSY = 5  # records a tick. Fewer may be only loops that their own commands aligned.
_WORKERS = 64


class Sweeper:
    def __init__(self, journal: Journal, turns: TurnLog, writer: Writer, steward: Steward) -> None:
        self._journal = journal
        self._turns = turns
        self._writer = writer
        self._steward = steward
        self._claimed = asyncio.Event()

    def claim(self) -> None:
        """Call it once the view holds an override record that this replica appended."""
        self._claimed.set()

    async def run(self) -> None:
        journal = self._journal
        noticed, scanned, steps, quiet_at = journal.overrides_changed, 0, 0, 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK):
                    await self._claimed.wait()
            if journal.overrides_changed != noticed or journal.override_steps - steps >= _BUSY:
                quiet_at = monotonic() + random.uniform(*_SILENCE)
            noticed, steps = journal.overrides_changed, journal.override_steps
            if self._claimed.is_set() or monotonic() >= quiet_at:
                self._claimed.clear()
                if scanned != noticed:
                    journal.unswept.update(journal.names("loop"))
                    scanned = noticed
                await self._sweep()
                steps, quiet_at = journal.override_steps, 0.0

    async def _sweep(self) -> None:
        journal = self._journal
        loops, journal.unswept = journal.unswept, set()
        in_turn = []
        if loops or any(override.terms.interrupt for override in journal.fleet.overrides.values()):
            # Agents in a turn go first. A set's order differs from replica to replica, which
            # keeps two that sweep at once out of each other's way.
            in_turn = [loop for loop, _ in self._turns.book.all_open(now())]
        if loops or in_turn:
            await journal.follower.caught_up()
            queue = iter([*in_turn, *loops.difference(in_turn)])
            await asyncio.gather(*(self._work(queue) for _ in range(_WORKERS)))

    async def _work(self, queue: Iterator[str]) -> None:
        for number, name in enumerate(queue, 1):
            if self._claimed.is_set():  # the terms have changed: begin again, with those in a turn
                self._journal.unswept.update([name], queue)
                return
            if number % 100 == 0:
                await asyncio.sleep(0)  # let single commands through
            trail = self._journal.sound_loop(name)
            if trail is None or not (
                self._steward.due_step(trail) or self._steward.has_older_turns(trail)
            ):
                continue
            try:
                async with self._writer.lane(f"loop.{name}") as lane:
                    await self._steward.align(lane, trail)
                    await self._steward.interrupt_for_overrides(lane, trail)
            except StoreFailed:
                self._journal.unswept.add(name)
                await asyncio.sleep(1)
            except ChangeError as error:
                log.error("cannot sweep", extra={"fields": {"loop": name, "detail": error.message}})
                if error.kind == "durable_append_failed":
                    self._journal.unswept.add(name)
                    await asyncio.sleep(1)
