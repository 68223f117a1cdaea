"""The models: their health now, and their use over time."""

import asyncio
from datetime import timedelta

from starlette.responses import Response

from ....events import queries, replies
from ....events.errors import ChangeError, listed
from ....events.override import FAILOVER
from ....events.value import now
from ....wording.values import dollars, seconds
from ..charts import Axis, began, model_of
from ..visit import ROWS, Visit

_SPANS = {"15m": 15, "1h": 60, "6h": 360, "24h": 1440, "7d": 10_080}  # minutes


async def models(visit: Visit) -> Response:
    span = visit.given("span") or "15m"
    if span not in _SPANS:
        raise ChangeError("bad_request", f"the spans are {listed([*_SPANS])}", field="span")
    until = now().replace(second=0, microsecond=0) + timedelta(minutes=1)
    since, step = until - timedelta(minutes=_SPANS[span]), "minute"
    if _SPANS[span] > _SPANS["6h"]:
        since, step = since.replace(minute=0), "hour"
    health, totals, failovers = await asyncio.gather(
        visit.ask_all(queries.ListModels(), replies.ModelsPage),
        visit.ask_aside(queries.GetUsage(since=since, by=("model",)), replies.UsagePage),
        visit.ask_aside(
            queries.GetLog(since=since, by=(FAILOVER,), types=("override",), limit=ROWS),
            replies.LogPage,
        ),
    )
    over_time = queries.GetUsage(since=since, by=(step, "model"))
    pages = await visit.ask_all(over_time, replies.UsagePage) if totals else []
    rows, marks = [row for page in pages for row in page.rows], failovers.lines if failovers else ()
    # The charts begin where there is something to see.
    times = [began(row, step) for row in rows[:1]] + [mark.time for mark in marks]
    axis = Axis(min(times, default=since), until, step)
    reports = [report for page in health for report in page.models]
    return visit.page(
        "models",
        reports=sorted(reports, key=lambda report: (report.state == "well", not report.requests)),
        span=span,
        spans=_SPANS,
        axis=axis,
        totals=totals and totals.rows,
        colours={model: n % 6 for n, model in enumerate(sorted({*map(model_of, rows)}))},
        failovers=marks,
        charts=[
            axis.chart(f"Turns per {step}", rows, lambda row: row.turns, "{:,.0f}".format),
            axis.chart(
                f"Failed turns per {step}", rows, lambda row: row.failures, "{:,.0f}".format
            ),
            axis.chart("Mean length of a turn", rows, lambda row: row.seconds, seconds),
            axis.chart(f"Spend per {step}", rows, lambda row: row.cost, dollars),
        ],
    )
