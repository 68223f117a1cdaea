"""Records the marks that spend passes, and ends a raise when its time is up.

Every replica tries, and compare-and-swap lets one act.
"""

import asyncio
from dataclasses import dataclass

from ...events.errors import ChangeError
from ...events.spend_limit import SpendLimit
from ..jetstream.clock import now
from ..jetstream.stream import StoreFailed
from ..state.spend_view import SpendView
from ..state.ticks import until_the_next_tick
from ..state.view_reader import ViewReader
from ..telemetry.logs import log
from ..writing.command_context import CommandContext
from ..writing.spend_marks import MarkWriter
from ..writing.writer import Writer


@dataclass
class LimitKeeper(ViewReader):
    writer: Writer
    spend: SpendView
    marks: MarkWriter

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(until_the_next_tick())
                try:
                    await self._check()
                except (ChangeError, StoreFailed, TimeoutError) as error:
                    log.error("a spend limit's record was not written", detail=str(error))
                    await asyncio.sleep(1)
        finally:
            self.spend.close()

    async def _check(self) -> None:
        spend = self.spend
        await spend.settled()
        spend.forget_old_grants()
        for limit in spend.limits.by_name.values():
            if limit.until and limit.until <= now():
                await self._expire(limit)
        await self.marks.record_due()

    async def _expire(self, limit: SpendLimit) -> None:
        await self.marks.before_a_change_of(limit.name)
        aggregate = f"spend_limit.{limit.name}"
        context = CommandContext.expiring(self.journal.replayed[aggregate].latest)
        await self.writer.transact(aggregate, context, lambda it: it.expire(now()))
