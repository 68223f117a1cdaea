"""Turns usage over time into what static/charts.js has Plotly draw."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

from ...events.incident import Incident
from ...events.questions import UsageRow

Unit = Literal["count", "dollars", "share", "seconds"]

_STEPS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1), "day": timedelta(days=1)}
_MOST_POINTS = 400
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Span:
    """Whole steps of time."""

    since: datetime
    until: datetime
    step: str

    @classmethod
    def between(cls, since: datetime, until: datetime) -> Self:
        fitting = (name for name, step in _STEPS.items() if until - since <= _MOST_POINTS * step)
        step = _STEPS[name := next(fitting, "day")]
        return cls(since - (since - _EPOCH) % step, until + step - (until - _EPOCH) % step, name)

    @property
    def times(self) -> list[datetime]:
        step = _STEPS[self.step]
        return [self.since + n * step for n in range((self.until - self.since) // step)]


@dataclass
class Charts:
    """Charts of the same rows, which are grouped by the span's step and perhaps by `group`."""

    span: Span
    rows: Sequence[UsageRow]
    group: str
    incidents: Iterable[Incident]

    def of(
        self, title: str, unit: Unit, value: Callable[[UsageRow], float | None]
    ) -> dict[str, Any]:
        """Counts and dollars are stacked as bars. Others are lines, which may have gaps."""
        span, series = self.span, dict[str, list[float | None]]()
        places = {time: place for place, time in enumerate(span.times)}
        for row in self.rows:
            name = row.group.get(self.group, "all") or f"no {self.group.removeprefix('label:')}"
            began = datetime.fromisoformat(row.group[span.step] or "").replace(tzinfo=UTC)
            if began in places:  # an agent's clock may be ahead
                series.setdefault(name, [None] * len(places))[places[began]] = value(row)
        return {
            "title": title,
            "unit": unit,
            "since": _ms(span.since),
            "until": _ms(span.until),
            "step": _STEPS[span.step].total_seconds() * 1000,
            "series": sorted(series.items()),
            "bands": [
                (it.model, _ms(it.began_at), _ms(it.ended_at or span.until))
                for it in self.incidents
            ],
        }

    def turns(self) -> dict[str, Any]:
        return self.of(f"Turns per {self.span.step}", "count", lambda row: row.turns)

    def error_rate(self) -> dict[str, Any]:
        return self.of(
            "Error rate", "share", lambda it: it.failures / it.turns if it.turns else None
        )

    def spend(self) -> dict[str, Any]:
        step = "day, in UTC" if self.span.step == "day" else self.span.step
        return self.of(f"Spend per {step}", "dollars", lambda row: row.cost)


@cache
def plotly_folder() -> Path:
    """Where Plotly's package keeps its script. The package is slow to import, so it is not."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).with_name("package_data")


@cache
def plotly_styles() -> list[str]:
    """The ids of the style elements that Plotly adds unless a page has them already.

    The content security policy would refuse those, and console.css has the few rules that matter.
    """
    script = (plotly_folder() / "plotly.min.js").read_text(encoding="utf-8")
    return ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', script)]


def _ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)
