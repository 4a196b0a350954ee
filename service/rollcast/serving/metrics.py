"""The Prometheus metrics of Act."""

from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.1, 0.25, 1, 5)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096)


class PolicyMetrics(NamedTuple):
    """The series of one policy name."""

    seconds: Histogram
    batch_rows: Histogram


class ActMetrics:
    """One process's metrics. Only loaded names are labels, so callers cannot add series."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, text, ["policy"], registry=registry, buckets=buckets)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, registry=registry)

        self._names: set[str] = set()
        self._seconds = histogram(
            "rollcast_act_seconds", "From reading a request to having its answer.", _SECONDS
        )
        self._rows = histogram("rollcast_act_batch_rows", "Agents in one run of a network.", _ROWS)
        self._errors = Counter(
            "rollcast_act_errors", "Refused requests.", ["code"], registry=registry
        )
        self.waiting_rows = gauge("rollcast_act_waiting_rows", "Agents that wait for a batch.")
        self.streams = gauge("rollcast_act_streams", "Open streams.")
        self.state_bytes = gauge("rollcast_act_state_bytes", "Agent state that streams hold.")
        self.loaded_policies = gauge("rollcast_act_loaded_policies", "Policy versions in memory.")
        for code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL"):
            self.errors(code)  # An alert on a rate needs the series before its first error.

    def for_policy(self, name: str) -> PolicyMetrics:
        self._names.add(name)
        return PolicyMetrics(self._seconds.labels(name), self._rows.labels(name))

    def keep_only(self, names: set[str]) -> None:
        """Remove the series of every other policy."""
        for name in self._names - names:
            self._seconds.remove(name)
            self._rows.remove(name)
        self._names &= names

    def errors(self, code: str) -> Counter:
        return self._errors.labels(code)
