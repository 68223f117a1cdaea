"""The client's reads of the records: a loop's history, its explanation, and the whole journal."""

from collections.abc import AsyncIterator
from typing import Any

from ..events import queries, replies
from ..events.diversion import Diversion
from ..events.loop import Basis
from ..events.override import FailoverSet, Terms
from ..events.record import TYPES, Record, decode_record
from ..events.spend_limit import KIND, SpendTerms
from ..events.value import recast
from ..projections.explanation import Decision, Explanation
from .caller import Caller
from .records import reading
from .records.feeds import Feeds
from .records.reading import Entry
from .records.watch import follow


class Audit:
    _caller: Caller
    _feeds: Feeds

    async def history(self, loop: str, *, after: int = 0) -> AsyncIterator[Record[Any]]:
        """A loop's records after a version."""
        async for record, _ in reading.history(self._caller, loop, after):
            yield record

    async def explain(
        self, loop: str, *, at_version: int | None = None, diverted_by: Diversion | None = None
    ) -> Explanation:
        """Which record set each part of what the loop runs on.

        A version is undiverted, unless you add the `diverted_by` of a turn or a Handle.
        """
        query = queries.GetHandle(at_version=at_version)
        handle = (await self._caller.query(query, replies.HandleReply, loop)).handle
        explanation = Explanation()
        async for record, _ in reading.history(self._caller, loop, 0, explaining=handle.version):
            if isinstance(record.data, Basis):
                definition = await self._feeds.definition(record.data.definition)
            explanation.add(record, definition)
        if by := diverted_by or handle.diverted_by:
            explanation.divert(by, *await self.diversion(by))
        return explanation

    async def diversion(self, by: Diversion) -> tuple[Decision, Terms | SpendTerms]:
        """The record that diverts a Handle or a turn: who made it and why, and its terms."""
        if by.kind == KIND:
            asked = queries.GetSpendLimit(at_version=by.version)
            record = decode_record(
                bytes((await self._caller.query(asked, replies.RecordReply, by.name)).record)
            )
            return recast(record, Decision), record.data
        query = queries.GetOverride(at_version=by.version)
        it = (await self._caller.query(query, replies.OverridePage, by.name)).override
        made = {"actor": it.updated_by, "time": it.updated_at, "type": TYPES[FailoverSet]}
        return recast(it, Decision, **made), it

    def journal(
        self, *, after: int = 0, turns: bool = False, salvage: bool = False
    ) -> AsyncIterator[Entry]:
        """Yields the journal as it is now, or the turn records, holding one page at a time.

        A journal that has lost records is refused, unless you `salvage` what is left of it.
        """
        stream = queries.GetTurnJournal if turns else queries.GetJournal
        return reading.journal(self._caller, stream(after=after, salvage=salvage))

    def watch(
        self, *, after: int | None = None, journal_id: str | None = None
    ) -> AsyncIterator[Entry]:
        """Yields each record after a position, or from now: once, in order, through any outage.

        With the `journal_id` saved beside the position, a restored journal is `journal_replaced`.
        """
        return follow(self._caller, after, journal_id)
