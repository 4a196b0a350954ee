"""What Act tells Prometheus."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.1, 0.25, 1, 5)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096)


class Histogram:
    """For the event loop alone. The library's takes two locks, which a lone action would feel."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = (*bounds, float("inf"))
        self._counts = [0] * len(self._bounds)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, label: str) -> None:
        buckets = zip(map(floatToGoString, self._bounds), accumulate(self._counts), strict=True)
        family.add_metric([label], list(buckets), self._sum)


class ActMetrics:
    """Only names that exist become labels, so callers cannot make more series."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, Histogram] = defaultdict(lambda: Histogram(_SECONDS))
        self.batch_rows: defaultdict[str, Histogram] = defaultdict(lambda: Histogram(_ROWS))
        self.errors = Counter({"INVALID_ARGUMENT": 0, "RESOURCE_EXHAUSTED": 0, "INTERNAL": 0})
        self.waiting_rows = self.streams = self.state_bytes = self.loaded_policies = 0

    def collect(self) -> Iterator[Metric]:
        for name, text, by_policy in (
            ("seconds", "From reading a request to having its answer.", self.seconds),
            ("batch_rows", "Agents in one run of a network.", self.batch_rows),
        ):
            family = HistogramMetricFamily(f"rollcast_act_{name}", text, labels=["policy"])
            for policy, histogram in list(by_policy.items()):
                histogram.add_to(family, policy)
            yield family
        errors = CounterMetricFamily("rollcast_act_errors", "Refused requests.", labels=["code"])
        for code, count in list(self.errors.items()):
            errors.add_metric([code], count)
        yield errors
        for name, text in (
            ("waiting_rows", "Agents that wait for a batch."),
            ("streams", "Open streams."),
            ("state_bytes", "Agent state that streams hold."),
            ("loaded_policies", "Policy versions in memory."),
        ):
            yield GaugeMetricFamily(f"rollcast_act_{name}", text, getattr(self, name))
