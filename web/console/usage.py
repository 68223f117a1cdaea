"""Asks for the usage that a screen's charts show."""

from datetime import timedelta

from msgspec.structs import replace

from ...events import queries, replies
from ...events.errors import ChangeError, listed
from ...events.value import now
from .charts import Charts, Span
from .visit import Visit

SPANS = {"15m": 15, "1h": 60, "6h": 360, "24h": 1440, "7d": 10_080, "30d": 43_200}  # minutes


def span_named(name: str) -> Span:
    if name not in SPANS:
        raise ChangeError("bad_request", f"the spans are {listed([*SPANS])}", field="span")
    return Span.between(now() - timedelta(minutes=SPANS[name]), now())


async def charts_of(visit: Visit, query: queries.GetUsage, span: Span, group: str) -> Charts | None:
    """Splits a query's usage over a span, and by `group` if one is given. None while indexing."""
    query = replace(query, since=span.since, by=(span.step, group) if group else (span.step,))
    if (page := await visit.ask_aside(query, replies.UsagePage)) is None:
        return None
    more = (
        await visit.ask_all(replace(query, after=page.next), replies.UsagePage) if page.next else []
    )
    incidents = await visit.ask(queries.ListIncidents(since=span.since), replies.IncidentsPage)
    bands = [it for it in incidents.incidents if it.began_at < span.until]
    return Charts(span, [row for each in (page, *more) for row in each.rows], group, bands)
