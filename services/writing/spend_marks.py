"""Records that spend has passed a limit's warning, or has reached the limit.

Every replica tries, and compare-and-swap lets one act.
"""

from contextlib import suppress
from dataclasses import dataclass

from ...domain.grants import marks_passed
from ...domain.spend_limit import SpendMarks
from ...events.errors import ChangeError
from ...events.spend_limit import LIMITS, SpendMark
from ..state.spend_view import SpendView
from .command_context import CommandContext
from .writer import Writer


@dataclass
class MarkWriter:
    writer: Writer
    spend: SpendView

    async def record_due(self, only: str | None = None) -> None:
        """Records the new marks of every limit, or of the one that is named."""
        spend = self.spend
        for limit in spend.limits.by_name.values():
            if not limit.each_loop:  # a lapse or new terms can take it past a mark, with no spend
                spend.stirred.add((limit.name, ""))
        for name, loop in [*spend.stirred]:
            if only in (None, name):
                while self._due(name, loop):
                    await self._record(name, loop)
                spend.stirred.discard((name, loop))

    async def before_a_change_of(self, name: str) -> None:
        """Records the marks that are due now, since new terms would hide them for good."""
        with suppress(ChangeError):  # a mark that cannot be written must not keep a limit in force
            await self.spend.caught_up()
            await self.record_due(only=name)

    def _due(self, name: str, loop: str) -> SpendMark | None:
        limit = self.spend.limits.by_name.get(name)
        if limit is None or limit.each_loop != bool(loop):
            return None
        standing = self.spend.standing(limit, loop)
        marks = () if standing.counting else marks_passed(limit, standing)
        return next((mark for mark in marks if not self.writer.journal.limits.has(mark)), None)

    async def _record(self, name: str, loop: str) -> None:
        """Writes a mark, checked again under the lock since another replica may be first."""

        def add(marks: SpendMarks) -> None:
            if mark := self._due(name, loop):
                marks.add(mark)

        def begin() -> SpendMarks | None:
            return SpendMarks.begin(mark) if (mark := self._due(name, loop)) else None

        await self.spend.caught_up()
        await self.writer.transact(f"spend.{name}", CommandContext.of_service(LIMITS), add, begin)
