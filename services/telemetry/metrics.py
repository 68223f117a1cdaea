"""What a replica counts. Labels come from fixed sets, so the series do not grow with the fleet."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.appends: Counter[str] = Counter(stored=0, conflict=0, unanswered=0)
        self._answered: Counter[tuple[str, str, str]] = Counter()
        self._latency = Histogram(
            "loopsteer_request_seconds",
            "From receiving a request to having its reply",
            ["type", "verb"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self._observers: dict[tuple[str, str], Callable[[float], None]] = {}
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def answered(self, sort: str, verb: str, outcome: str, seconds: float) -> None:
        """`sort` is cmd or query."""
        self._answered[sort, verb, outcome] += 1
        if (sort, verb) not in self._observers:
            self._observers[sort, verb] = self._latency.labels(sort, verb).observe
        self._observers[sort, verb](seconds)

    def shed(self, sort: str, verb: str) -> None:
        self._answered[sort, verb, "overloaded"] += 1

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"loopsteer_{name}", meaning, registry=self.registry).set_function(read)

    def collect(self) -> Iterator[CounterMetricFamily]:
        for sort, name in (("cmd", "commands"), ("query", "queries")):
            family = CounterMetricFamily(
                f"loopsteer_{name}", f"{name.title()} answered", labels=["verb", "outcome"]
            )
            for (of, verb, outcome), total in self._answered.items():
                if of == sort:
                    family.add_metric([verb, outcome], total)
            yield family
        appends = CounterMetricFamily(
            "loopsteer_appends", "Appends to the journal", labels=["outcome"]
        )
        for outcome, total in self.appends.items():
            appends.add_metric([outcome], total)
        yield appends
