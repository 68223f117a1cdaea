"""What a replica counts. No label names a loop, so the series do not grow with the fleet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ...domain.health import Sums
from ...events.health import ModelReport, ModelState

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_Series = defaultdict[tuple[str, ...], float]  # by the values of its labels


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._answered = {
            "cmd": self._counter("commands", "Commands answered", "verb", "outcome"),
            "query": self._counter("queries", "Queries answered", "verb", "outcome"),
        }
        self._appends = self._counter("appends", "Appends to the journal", "outcome")
        for outcome in ("stored", "conflict", "unanswered"):
            self._appends.labels(outcome)  # so that each is listed from the start
        self._latency = Histogram(
            "loopsteer_request_seconds",
            "From receiving a request to having its reply",
            ["type", "verb"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)

    def answered(self, sort: str, verb: str, outcome: str, seconds: float) -> None:
        """Counts and times a request. `sort` is cmd or query."""
        self._answered[sort].labels(verb, outcome).inc()
        self._latency.labels(sort, verb).observe(seconds)

    def shed(self, sort: str, verb: str) -> None:
        self._answered[sort].labels(verb, "overloaded").inc()

    def appended(self, outcome: str) -> None:
        self._appends.labels(outcome).inc()

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"loopsteer_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"loopsteer_{name}", meaning, labels, registry=self.registry)


class ModelMetrics:
    def __init__(self, read: Callable[[], Iterable[tuple[ModelReport, Sums]]]) -> None:
        """`read` gives each model's report, and its sums since this replica began."""
        self._read = read

    def collect(self) -> Iterator[Metric]:
        requests, seconds, silent, states = (_Series(float) for _ in range(4))
        for report, total in self._read():
            model = report.definition, report.alias or "other"
            for outcome, count in {"ok": total.finished, **total.failures}.items():
                requests[*model, outcome] += count
            seconds[model] += total.seconds
            silent[model] += report.silent
            for state in get_args(ModelState):
                states[*model, state] = states[*model, state] or report.state == state
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        for kind, name, meaning, more, values in (
            (counter, "requests", "Requests, by how they ended", ["outcome"], requests),
            (counter, "wait_seconds", "Until good requests' first tokens", [], seconds),
            (gauge, "silent_turns", "Requests that have long yielded nothing", [], silent),
            (gauge, "state", "1 for the state that it is in", ["state"], states),
        ):
            family = kind(f"loopsteer_model_{name}", meaning, labels=["definition", "model", *more])
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
