"""Each model's health, for Prometheus. Labels are definitions and aliases, so series are few."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ...domain.health import Sums
from ...events.health import ModelReport, ModelState

_LABELS = ["definition", "model"]


class ModelMetrics:
    def __init__(self, read: Callable[[], Iterable[tuple[ModelReport, Sums]]]) -> None:
        """`read` gives each model's report, and its sums since this replica began."""
        self._read = read

    def collect(self) -> Iterator[Metric]:
        requests, seconds, silent, states = (Counter[tuple[str, ...]]() for _ in range(4))
        for report, total in self._read():
            model = report.definition, report.alias or "other"
            for outcome, count in {"ok": total.finished, **total.failures}.items():
                requests[*model, outcome] += count
            seconds[model] += total.seconds  # type: ignore[assignment]
            silent[model] += report.silent
            for state in get_args(ModelState):
                states[*model, state] |= report.state == state
        for kind, name, meaning, more, values in (
            (CounterMetricFamily, "requests", "Requests, by how they ended", ["outcome"], requests),
            (CounterMetricFamily, "wait_seconds", "Until good requests' first tokens", [], seconds),
            (
                GaugeMetricFamily,
                "silent_turns",
                "Requests that have long yielded nothing",
                [],
                silent,
            ),
            (GaugeMetricFamily, "state", "1 for the state that it is in", ["state"], states),
        ):
            family = kind(f"loopsteer_model_{name}", meaning, labels=_LABELS + more)
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
