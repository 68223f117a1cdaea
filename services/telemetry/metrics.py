"""What a replica counts. No label names a loop, so the series do not grow with the fleet."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from math import inf
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from ...domain.health import Sums
from ...events.health import ModelReport, ModelState

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, inf)
_Series = defaultdict[tuple[str, ...], float]  # by the values of its labels


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        requests = RequestMetrics()
        self.answered, self.shed = requests.answered, requests.shed
        self.registry.register(requests)
        self._appends = self._counter("appends", "Appends to the journal", "outcome")
        for outcome in ("stored", "conflict", "unanswered"):
            self._appends.labels(outcome)  # so that each is listed from the start
        ProcessCollector(registry=self.registry)

    def appended(self, outcome: str) -> None:
        self._appends.labels(outcome).inc()

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"loopsteer_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"loopsteer_{name}", meaning, labels, registry=self.registry)


class RequestMetrics:
    """Counts in plain numbers, since the library's own counters take a lock for each request."""

    def __init__(self) -> None:
        self._outcomes = defaultdict[tuple[str, str, str], int](int)
        self._seconds = _Series(float)
        self._buckets = defaultdict[tuple[str, str], list[int]](lambda: [0] * len(_BUCKETS))

    def answered(self, sort: str, verb: str, outcome: str, seconds: float) -> None:
        """Counts and times a request. `sort` is cmd or query."""
        self._outcomes[sort, verb, outcome] += 1
        self._seconds[sort, verb] += seconds
        self._buckets[sort, verb][bisect_left(_BUCKETS, seconds)] += 1

    def shed(self, sort: str, verb: str) -> None:
        self._outcomes[sort, verb, "overloaded"] += 1

    def collect(self) -> Iterator[Metric]:
        answered = {
            sort: CounterMetricFamily(
                f"loopsteer_{name}", f"{name.title()} answered", labels=["verb", "outcome"]
            )
            for sort, name in (("cmd", "commands"), ("query", "queries"))
        }
        for (sort, *labels), count in self._outcomes.items():
            answered[sort].add_metric(labels, count)
        latency = HistogramMetricFamily(
            "loopsteer_request_seconds",
            "From receiving a request to having its reply",
            labels=["type", "verb"],
        )
        for request, counts in self._buckets.items():
            buckets = zip(map(floatToGoString, _BUCKETS), accumulate(counts), strict=True)
            latency.add_metric(request, [*buckets], self._seconds[request])
        yield from (*answered.values(), latency)


class ModelMetrics:
    def __init__(
        self,
        read: Callable[[], Iterable[tuple[ModelReport, Sums]]],
        label_of: Callable[[str, str | None, str], str],
    ) -> None:
        """`read` gives each model's report, and its sums since this replica began."""
        self._read, self._label_of = read, label_of

    def collect(self) -> Iterator[Metric]:
        requests, seconds, silent, states = (_Series(float) for _ in range(4))
        for report, total in self._read():
            model = report.definition, self._label_of(report.definition, report.alias, report.name)
            # Timeouts are listed from 0, or an alert on their increase would miss the first.
            for outcome, count in {"ok": total.finished, "timeout": 0, **total.failures}.items():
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
