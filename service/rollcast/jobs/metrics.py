"""The Prometheus metrics of the queue and its jobs."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rollcast.errors import UnavailableError
from rollcast.jobs.queue import JobQueue
from rollcast.store.jobs import job_age


class JobMetrics:
    """A Prometheus collector for the queue. All servers on one queue report the same figures."""

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue

    def collect(self) -> Iterator[Metric]:
        """Read the metrics from Redis. While it is down, only `rollcast_queue_up` is reported."""
        try:
            stats = self._queue.stats()
        except UnavailableError:
            stats = None
        yield GaugeMetricFamily("rollcast_queue_up", "Whether Redis answers.", stats is not None)
        if stats is None:
            return
        age = job_age(stats.next.job_id) if stats.next else 0
        yield GaugeMetricFamily("rollcast_queue_depth", "Waiting jobs and ranges.", stats.waiting)
        yield GaugeMetricFamily("rollcast_queue_age_seconds", "Age of the next job.", age)
        yield GaugeMetricFamily("rollcast_jobs_running", "Jobs under a lease.", stats.running_jobs)
        yield GaugeMetricFamily("rollcast_workers", "Workers with a heartbeat.", stats.workers)
        ended = CounterMetricFamily("rollcast_jobs", "Jobs that have ended.", labels=["status"])
        for status in ("succeeded", "failed", "cancelled"):
            ended.add_metric([status], stats.counters.get(status, 0))
        yield ended
        for name, text in (
            ("frames", "Video frames of jobs that succeeded."),
            ("steps", "Decisions of jobs that succeeded."),
            ("seconds", "Time that workers spent on jobs that succeeded."),
        ):
            yield CounterMetricFamily(f"rollcast_job_{name}", text, stats.counters.get(name, 0))
