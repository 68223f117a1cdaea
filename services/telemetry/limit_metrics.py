"""How each spend limit stands. One for each loop gives the amounts of its dearest loop."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from ...events.spend_limit import LimitState, SpendLimitReport

_AMOUNTS = {
    "dollars": ("dollars", "The limit"),
    "spent": ("spent_dollars", "Spent in the present window"),
    "lapsed": ("lapsed_dollars", "Granted to clients that went silent, which counts as spent"),
}


class LimitMetrics:
    def __init__(self, read: Callable[[], list[SpendLimitReport]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        reports = self._read()
        for field, (name, meaning) in _AMOUNTS.items():
            family = GaugeMetricFamily(f"loopsteer_spend_limit_{name}", meaning, labels=["limit"])
            for report in reports:
                family.add_metric([report.name], getattr(report, field))
            yield family
        meaning, labels = "1 for the state that it is in", ["limit", "each_loop", "state"]
        family = GaugeMetricFamily("loopsteer_spend_limit_state", meaning, labels=labels)
        for report in reports:
            each_loop = str(report.each_loop).lower()
            for state in get_args(LimitState):
                family.add_metric([report.name, each_loop, state], report.state == state)
        yield family
