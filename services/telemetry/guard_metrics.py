"""The canaries that the guard has taken back, each until its definition's next rollout."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from ...domain.active_rollout import ActiveRollout
from ...events.guard import GUARD


class GuardMetrics:
    def __init__(self, read: Callable[[], Iterable[ActiveRollout]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "loopsteer_guard_rollback_timestamp_seconds",
            "When the guard took that revision back",
            labels=["definition", "revision"],
        )
        for rollout in self._read():
            if rollout.taken_back and (record := rollout.cause).actor == GUARD:
                family.add_metric(
                    [record.subject, str(rollout.taken_back)], record.time.timestamp()
                )
        yield family
