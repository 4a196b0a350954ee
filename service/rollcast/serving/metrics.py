"""The Prometheus metrics of Act."""

from bisect import bisect_left
from collections.abc import Iterator, Sized
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from rollcast.store.stats import LATENCY_BUCKETS, Totals

_ROW_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096)
_BUCKET_LABELS = (*map(str, map(float, LATENCY_BUCKETS)), "+Inf")
_VERSION_COUNTERS = {
    "actions": "Actions that a version has given.",
    "errors": "Requests of which a version has refused some or all agents.",
    "episodes": "Episodes that have ended with a reported return.",
    # Two, because a counter must never fall.
    "positive_returns": "The sum of the returns above zero.",
    "negative_returns": "The sum of the returns below zero, without its sign.",
}


class PolicyMetrics(NamedTuple):
    """The series of one policy name."""

    seconds: Histogram
    batch_rows: Histogram


class VersionMetrics:
    """What one version has done in this process. Plain numbers cost a request the least."""

    def __init__(self, agents: Sized) -> None:
        self.agents = agents
        self.requests = [0] * len(_BUCKET_LABELS)
        self.actions = self.errors = self.episodes = 0
        self.seconds = self.positive_returns = self.negative_returns = self.squared_returns = 0.0

    def add_request(self, seconds: float) -> None:
        self.requests[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self.seconds += seconds

    def add_return(self, total: float) -> None:
        self.episodes += 1
        self.positive_returns += max(total, 0)
        self.negative_returns -= min(total, 0)
        self.squared_returns += total**2

    def totals(self) -> Totals:
        return Totals(
            requests=tuple(self.requests),
            actions=self.actions,
            errors=self.errors,
            episodes=self.episodes,
            returns=self.positive_returns - self.negative_returns,
            squared_returns=self.squared_returns,
        )


class ActMetrics(Collector):
    """One process's metrics. Only loaded policies are labels, so callers cannot add series."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, text, ["policy"], registry=registry, buckets=buckets)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, registry=registry)

        self._names: set[str] = set()
        self.versions: dict[str, VersionMetrics] = {}
        """By `name@version`."""
        self._seconds = histogram(
            "rollcast_act_seconds", "From reading a request to having its answer.", LATENCY_BUCKETS
        )
        self._rows = histogram(
            "rollcast_act_batch_rows", "Agents in one run of a network.", _ROW_BUCKETS
        )
        self._errors = Counter(
            "rollcast_act_errors", "Refused requests.", ["code"], registry=registry
        )
        self.waiting_rows = gauge("rollcast_act_waiting_rows", "Agents that wait for a batch.")
        self.streams = gauge("rollcast_act_streams", "Open streams.")
        self.state_bytes = gauge("rollcast_act_state_bytes", "Agent state that streams hold.")
        self.loaded_policies = gauge("rollcast_act_loaded_policies", "Policy versions in memory.")
        self.recorded_steps = Counter(
            "rollcast_recorded_steps", "Steps written to recordings.", registry=registry
        )
        self.dropped_recordings = Counter(
            "rollcast_recordings_dropped",
            "Episodes that were chosen for recording, and were left out or cut short.",
            ["reason"],
            registry=registry,
        )
        # An alert on a rate needs the series before its first error.
        for code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL"):
            self.errors(code)
        for reason in ("backlog", "store", "too_long"):
            self.dropped_recordings.labels(reason)
        registry.register(self)

    def for_policy(self, name: str) -> PolicyMetrics:
        self._names.add(name)
        return PolicyMetrics(self._seconds.labels(name), self._rows.labels(name))

    def for_version(self, name: str, version: str, agents: Sized) -> VersionMetrics:
        return self.versions.setdefault(f"{name}@{version}", VersionMetrics(agents))

    def keep_only(self, versions: set[str]) -> None:
        """Remove all series but those of these versions, each given as `name@version`."""
        names = {text.partition("@")[0] for text in versions}
        for name in self._names - names:
            self._seconds.remove(name)
            self._rows.remove(name)
        self._names &= names
        self.versions = {text: each for text, each in self.versions.items() if text in versions}

    def errors(self, code: str) -> Counter:
        return self._errors.labels(code)

    def collect(self) -> Iterator[Metric]:
        """The series by version."""
        names = ["policy", "version"]
        versions = [(text.split("@"), each) for text, each in list(self.versions.items())]
        seconds = HistogramMetricFamily(
            "rollcast_version_seconds", "Of the requests that a version took part in.", labels=names
        )
        agents = GaugeMetricFamily(
            "rollcast_version_agents", "Agents that streams hold on a version.", labels=names
        )
        for labels, each in versions:
            buckets = list(zip(_BUCKET_LABELS, accumulate(each.requests), strict=True))
            seconds.add_metric(labels, buckets, each.seconds)
            agents.add_metric(labels, len(each.agents))
        yield from (seconds, agents)
        for name, text in _VERSION_COUNTERS.items():
            counter = CounterMetricFamily(f"rollcast_version_{name}", text, labels=names)
            for labels, each in versions:
                counter.add_metric(labels, getattr(each, name))
            yield counter
