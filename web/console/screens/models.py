"""The models: their health now, and their use over time."""

import asyncio
from operator import attrgetter

from starlette.responses import Response

from ....events import queries, replies
from ....wording.models import problem_of
from ..usage import SPANS, charts_of, span_named
from ..visit import Visit
from .incidents import health

_PERCENTILES = "p50", "p95", "p99"


async def models(visit: Visit) -> Response:
    span = span_named(name := visit.given("span") or "1h")
    percentile = visit.given("p") if visit.given("p") in _PERCENTILES else "p95"
    reports, totals, charts = await asyncio.gather(
        health(visit),
        visit.ask_aside(queries.GetUsage(since=span.since, by=("model",)), replies.UsagePage),
        charts_of(visit, queries.GetUsage(), span, "model"),
    )
    length = attrgetter(f"{percentile}_seconds")
    return visit.page(
        "models",
        reports=sorted(reports, key=lambda it: (not problem_of(it), not it.requests)),
        span=name,
        spans=SPANS,
        percentile=percentile,
        percentiles=_PERCENTILES,
        totals=totals,
        charts=charts,
        length=charts and charts.of(f"Length of a turn, {percentile}", "seconds", length),
    )
