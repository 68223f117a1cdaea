"""Answers how the spend limits stand, and gives a limit's record at any version."""

from dataclasses import dataclass

from msgspec import Raw

from ...domain.spend_terms import unknown_limit
from ...events.queries import GetSpendLimit, ListSpendLimits
from ...events.record import encode
from ...events.replies import RecordReply, SpendLimitsPage
from ..state.limit_reports import LimitReports
from ..state.paging import fitting


@dataclass
class SpendQueries:
    reports: LimitReports

    async def listing(self, _: str, query: ListSpendLimits) -> SpendLimitsPage:
        spend = self.reports.spend
        await spend.caught_up()
        if query.wait:
            await spend.counted((*spend.limits.by_name.values(),))
        limits = (*spend.limits.by_name.values(),)
        if query.loop is not None:
            basis = self.reports.journal.loop(query.loop).aggregate.basis
            limits = spend.limits.covering(basis.definition, basis.labels)
        reports = (
            self.reports.of(it, query.loop) for it in limits if it.name > (query.after or "")
        )
        page, more = fitting(reports, query.limit)
        return SpendLimitsPage(limits=page, next=page[-1].name if more else None)

    async def record(self, name: str, query: GetSpendLimit) -> RecordReply:
        journal = self.reports.journal
        if (replayed := journal.find(f"spend_limit.{name}")) is None:
            raise unknown_limit(name)
        record = await journal.past.record_at(replayed, query.at_version or replayed.latest.version)
        return RecordReply(record=Raw(encode(record)))
