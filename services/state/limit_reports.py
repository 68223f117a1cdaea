"""How each spend limit stands, as `spend-limits`, `doctor` and the metrics give it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from ...domain.grants import state_of
from ...domain.windows import outlasts
from ...events.replies import Finding
from ...events.spend_limit import SpendLimit, SpendLimitReport
from ...events.value import fields_of
from ...wording.spend_limits import findings
from ..jetstream.clock import now
from .spend_view import SpendView
from .view_reader import ViewReader

_NEWS_FOR = timedelta(days=1)  # after the last mark of a limit for each loop


@dataclass
class LimitReports(ViewReader):
    spend: SpendView

    def all(self) -> list[SpendLimitReport]:
        """For `doctor` and the metrics, where a runaway of long ago must not raise an alarm."""
        reports = map(self.of, self.spend.limits.by_name.values())
        return [replace(it, state="ok") if it.old_news else it for it in reports]

    def of(self, limit: SpendLimit, loop: str | None = None) -> SpendLimitReport:
        count = self.spend.counts[limit.name]
        count.move_to(now())
        standing = self.spend.standing(limit, loop or count.dearest)
        reached = self.journal.limits.loops_reached(standing) if loop is None else 0
        record = self.journal.replayed[f"spend_limit.{limit.name}"].latest
        return SpendLimitReport(
            **fields_of(limit, SpendLimit),
            updated_at=record.time,
            updated_by=record.actor,
            reason=record.reason,
            state=state_of(limit, standing),
            spent=standing.spent,
            lapsed=standing.lapsed,
            held=standing.held,
            resets_at=standing.resets_at,
            counting=standing.counting,
            loop=standing.loop or None,
            loops_reached=reached,
            old_news=self._is_old_news(limit),
        )

    def findings(self) -> Iterator[Finding]:
        reports = self.all()
        yield from findings(reports)
        kept_for = self.turns.stream.config.get("max_age", 0) / 1e9
        if names := [report.name for report in reports if kept_for and outlasts(report, kept_for)]:
            detail = (
                f"turn records expire within the window of {', '.join(names)}, so a new replica "
                "may count too little; raise `serve --turn-retention`"
            )
            yield Finding("spend limits", "warning", detail)

    def _is_old_news(self, limit: SpendLimit) -> bool:
        marks = self.journal.replayed.get(f"spend.{limit.name}")
        return bool(limit.each_loop and marks and now() - marks.latest.time > _NEWS_FOR)
