"""What a replica counts. Labels come from fixed sets, so the series do not grow with the fleet."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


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
