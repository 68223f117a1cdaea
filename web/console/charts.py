"""Lays usage out as lines, in a box of 100 by 100 that the page stretches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from ...events.questions import UsageRow

_STEPS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1)}


class Chart(NamedTuple):
    title: str
    top: str  # the label of the highest value
    lines: dict[str, str]  # an SVG path for each model


@dataclass(frozen=True)
class Axis:
    since: datetime
    until: datetime
    step: str  # minute or hour

    def x(self, time: datetime) -> float:
        length = max(self.until - self.since, _STEPS[self.step])
        return round(100 * min((time - self.since) / length, 1), 2)

    def chart(
        self,
        title: str,
        rows: Sequence[UsageRow],
        value: Callable[[UsageRow], float | None],
        label: Callable[[float], str],
    ) -> Chart:
        """Draws a line for each model, with gaps where it had no turn. Rows come oldest first."""
        points = [(row, y) for row in rows if (y := value(row)) is not None]
        top, step = max((y for _, y in points), default=0), _STEPS[self.step]
        lines: dict[str, str] = {}
        ended: dict[str, datetime] = {}
        for row, y in points:
            model, start = model_of(row), began(row, self.step)
            pen = "L" if ended.get(model) == start else "M"
            ended[model] = start + step
            height = 98 - 94 * y / (top or 1)
            stroke = f"{pen}{self.x(start)},{height:.1f}H{self.x(start + step)}"
            lines[model] = lines.get(model, "") + stroke
        return Chart(title, label(top), lines)


def model_of(row: UsageRow) -> str:
    return row.group["model"] or "no model"


def began(row: UsageRow, step: str) -> datetime:
    return datetime.fromisoformat(row.group[step] or "")
