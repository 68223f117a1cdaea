"""Spend, tokens and waits for a first token, by definition, revision and model."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf

from cachetools import TTLCache
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from ...events.spend import Spend

Labels = tuple[str, str, str]

_LABELS = "definition", "revision", "model"
_BUCKETS = 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 120.0, inf
# Revisions keep coming, so the series of one that is no longer in use are dropped.
_IDLE_FOR = 86400.0
_MOST = 1000  # sets of labels. Further revisions count together, so that every sum stays right


@dataclass(slots=True)
class _Sums:
    dollars: float = 0
    unpriced: int = 0
    tokens: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("input", "cached_input", "output"), 0)
    )
    seconds: float = 0
    waits: list[int] = field(default_factory=lambda: [0] * len(_BUCKETS))  # in each bucket


class UsageMetrics:
    def __init__(self, expected: Callable[[], Iterable[Labels]]) -> None:
        """Spend is listed from 0 for the `expected`, or a rate would miss the first request."""
        self._expected = expected
        self._sums: TTLCache[Labels, _Sums] = TTLCache(inf, _IDLE_FOR)

    def spent(self, labels: Labels, more: Spend) -> None:
        sums = self._used(labels)
        sums.dollars += more.cost
        sums.unpriced += more.unpriced
        cached = min(more.cached_input_tokens, more.input_tokens)
        sums.tokens["input"] += more.input_tokens - cached
        sums.tokens["cached_input"] += cached
        sums.tokens["output"] += more.output_tokens

    def waited(self, labels: Labels, requests: int, seconds: float, some: Sequence[float]) -> None:
        """A client tells the sum of its requests' waits, and `some` of them that stand for all."""
        sums, (each, more) = self._used(labels), divmod(requests, len(some))
        sums.seconds += seconds
        for place, wait in enumerate(some):
            sums.waits[bisect_left(_BUCKETS, wait)] += each + (place < more)

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, meaning: str, *more: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"loopsteer_{name}", meaning, labels=[*_LABELS, *more])

        dollars = counter("spend_dollars", "What requests have cost, estimates included")
        unpriced = counter("unpriced_requests", "Requests whose cost is not known")
        tokens = counter("tokens", "Tokens, each of them under one kind", "kind")
        waits = HistogramMetricFamily(
            "loopsteer_first_token_seconds", "Until a first token or an answer", labels=_LABELS
        )
        unused = _Sums()
        for labels, sums in (dict.fromkeys(self._expected(), unused) | {**self._sums}).items():
            dollars.add_metric(labels, sums.dollars)
            unpriced.add_metric(labels, sums.unpriced)
            if sums is unused:
                continue
            for kind, count in sums.tokens.items():
                tokens.add_metric([*labels, kind], count)
            buckets = zip(map(floatToGoString, _BUCKETS), accumulate(sums.waits), strict=True)
            waits.add_metric(labels, [*buckets], sums.seconds)
        yield from (dollars, unpriced, tokens, waits)

    def _used(self, labels: Labels) -> _Sums:
        if labels not in self._sums and len(self._sums) >= _MOST:
            labels = labels[0], "other", labels[2]
        sums = self._sums[labels] = self._sums.get(labels) or _Sums()
        return sums
