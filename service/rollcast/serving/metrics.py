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
    """One process's metrics. Only loaded names become labels, so callers cannot add series.

    `process` is its number, where several processes share the gRPC port.
    """

    def __init__(self, registry: CollectorRegistry | None, process: int | None = None) -> None:
        self._labels = labels = {} if process is None else {"process": process}

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, text, ["policy", *labels], registry=registry, buckets=buckets)

        def gauge(name: str, text: str) -> Gauge:
            family = Gauge(name, text, labels, registry=registry, multiprocess_mode="sum")
            series = family.labels(**labels) if labels else family
            series.set(0)  # A restarted process finds the value of the one before it.
            return series

        self._seconds = histogram(
            "rollcast_act_seconds", "From reading a request to having its answer.", _SECONDS
        )
        self._rows = histogram("rollcast_act_batch_rows", "Agents in one run of a network.", _ROWS)
        self._errors = Counter(
            "rollcast_act_errors", "Refused requests.", ["code", *labels], registry=registry
        )
        self.waiting_rows = gauge("rollcast_act_waiting_rows", "Agents that wait for a batch.")
        self.streams = gauge("rollcast_act_streams", "Open streams.")
        self.state_bytes = gauge("rollcast_act_state_bytes", "Agent state that streams hold.")
        self.loaded_policies = gauge("rollcast_act_loaded_policies", "Policy versions in memory.")
        for code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL"):
            self.errors(code)  # An alert on a rate needs the series before its first error.

    def for_policy(self, name: str) -> PolicyMetrics:
        labels = {"policy": name} | self._labels
        return PolicyMetrics(self._seconds.labels(**labels), self._rows.labels(**labels))

    def errors(self, code: str) -> Counter:
        return self._errors.labels(code=code, **self._labels)
