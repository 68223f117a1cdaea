"""What time alone brings about. Every replica looks; compare-and-swap lets one of them act."""

import asyncio
import logging
from collections.abc import Awaitable
from datetime import timedelta
from itertools import count

from ..domain.override import is_due
from ..events.errors import ChangeError
from ..events.record import Event
from .clock import now
from .journal import Journal
from .stamp import Stamp
from .steward import Steward
from .stream import StoreFailed
from .sweeper import Sweeper
from .trail import Trail
from .turn_log import TurnLog
from .writer import Writer

log = logging.getLogger("loopsteer")

_TICK = 0.1
_LEFT_TO_ITS_COMMAND = timedelta(seconds=0.5)  # `stop` finishes an idle loop itself


class Chores:
    def __init__(
        self, journal: Journal, turns: TurnLog, writer: Writer, steward: Steward, sweeper: Sweeper
    ) -> None:
        self._journal = journal
        self._turns = turns
        self._writer = writer
        self._steward = steward
        self._sweeper = sweeper

    async def run(self) -> None:
        journal = self._journal
        for tick in count():
            await asyncio.sleep(_TICK)
            moment = now()
            due = [
                name
                for name, active in journal.fleet.overrides.items()
                if is_due(active.terms, moment)
            ]
            drained = [
                self._finish_stopping(trail)
                for name in journal.stopping
                if (trail := journal.sound_loop(name))
                and trail.latest.time < moment - _LEFT_TO_ITS_COMMAND
                and not self._turns.book.open(name, moment)
            ]
            await asyncio.gather(*map(_logging_failure, [*map(self._expire, due), *drained]))
            if tick % 50 == 0:
                self._turns.book.close_lapsed(moment)
                journal.forget_old_interrupts()

    async def _expire(self, name: str) -> None:
        if f"override.{name}" in self._journal.corrupt:
            self._journal.expire_corrupt_override(name)
            return
        trail = self._journal.override(name)
        cause = trail.latest

        def decide(_: Trail | None) -> Event | None:
            override = trail.override()
            if trail.latest is cause:  # else its terms were replaced, and the next tick looks again
                override.expire(now())
            return override.collect()

        stamp = Stamp.following(cause)
        stamp.reason = f"expired: {cause.reason}" if cause.reason else "expired"
        async with self._writer.lane(f"override.{name}") as lane:
            if await lane.commit(stamp, decide):
                await lane.settled()
                self._sweeper.claim()

    async def _finish_stopping(self, trail: Trail) -> None:
        async with self._writer.lane(f"loop.{trail.latest.subject}") as lane:
            await self._steward.finish_stopping(lane, trail)
            await lane.settled()


async def _logging_failure(chore: Awaitable[None]) -> None:
    try:
        await chore
    except (ChangeError, StoreFailed) as error:
        log.error("a chore failed", extra={"fields": {"detail": str(error)}})
        await asyncio.sleep(1)
