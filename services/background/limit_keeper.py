"""Records the marks that spend passes, and ends a raise when its time is up.

Every replica tries, and compare-and-swap lets one act.
"""

import asyncio
from dataclasses import dataclass

from ...domain.grants import marks_passed
from ...domain.spend_limit import SpendMarks
from ...events.errors import ChangeError
from ...events.spend_limit import LIMITS, SpendLimit, SpendMark
from ..jetstream.clock import now
from ..jetstream.stream import StoreFailed
from ..state.spend_view import SpendView
from ..state.ticks import until_the_next_tick
from ..state.view_reader import ViewReader
from ..telemetry.logs import log
from ..writing.command_context import CommandContext
from ..writing.writer import Writer


@dataclass
class LimitKeeper(ViewReader):
    writer: Writer
    spend: SpendView

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(until_the_next_tick())
                try:
                    await self._look()
                except (ChangeError, StoreFailed, TimeoutError) as error:
                    log.error("a spend limit's record was not written", detail=str(error))
                    await asyncio.sleep(1)
        finally:
            self.spend.close()

    async def _look(self) -> None:
        spend = self.spend
        await spend.settled()
        spend.forget_old_grants()
        for limit in spend.limits.by_name.values():
            if limit.until and limit.until <= now():
                await self._expire(limit)
            if not limit.each_loop:  # a lapse or new terms can take it past a mark, with no spend
                spend.stirred.add((limit.name, ""))
        while spend.stirred:
            name, loop = spend.stirred.pop()
            try:
                while self._mark_due(name, loop):
                    await self._record(name, loop)
            except BaseException:
                spend.stirred.add((name, loop))
                raise

    def _mark_due(self, name: str, loop: str) -> SpendMark | None:
        limit = self.spend.limits.by_name.get(name)
        if limit is None or limit.each_loop != bool(loop):
            return None
        standing = self.spend.standing(limit, loop)
        marks = () if standing.counting else marks_passed(limit, standing)
        return next((mark for mark in marks if not self.journal.limits.has(mark)), None)

    async def _record(self, name: str, loop: str) -> None:
        """The mark is looked for again in the decision, since another replica may be first."""

        def add(marks: SpendMarks) -> None:
            if mark := self._mark_due(name, loop):
                marks.add(mark)

        def begin() -> SpendMarks | None:
            return SpendMarks.begin(mark) if (mark := self._mark_due(name, loop)) else None

        await self.spend.caught_up()
        await self.writer.transact(f"spend.{name}", CommandContext.of_service(LIMITS), add, begin)

    async def _expire(self, limit: SpendLimit) -> None:
        aggregate = f"spend_limit.{limit.name}"
        context = CommandContext.following(self.journal.replayed[aggregate].latest)
        context.reason = f"expired: {context.reason}" if context.reason else "expired"
        await self.writer.transact(aggregate, context, lambda it: it.expire(now()))
