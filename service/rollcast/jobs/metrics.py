"""What the queue tells Prometheus. Every server on one queue reports the same figures."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rollcast.errors import UnavailableError
from rollcast.jobs.queue import JobQueue
from rollcast.store.jobs import age_of


class JobMetrics:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue

    def collect(self) -> Iterator[Metric]:
        try:
            now = self._queue.gauges()
        except UnavailableError:
            now = None
        yield GaugeMetricFamily("rollcast_queue_up", "Whether Redis answers.", now is not None)
        if now is None:
            return
        age = age_of(now.next_id) if now.next_id else 0
        yield GaugeMetricFamily("rollcast_queue_depth", "Jobs that wait.", now.waiting)
        yield GaugeMetricFamily("rollcast_queue_age_seconds", "Of the job that is next.", age)
        yield GaugeMetricFamily("rollcast_jobs_running", "Jobs under a lease.", now.running)
        yield GaugeMetricFamily("rollcast_workers", "Workers heard from lately.", now.workers)
        ended = CounterMetricFamily("rollcast_jobs", "Jobs that have ended.", labels=["status"])
        for status in ("succeeded", "failed", "cancelled"):
            ended.add_metric([status], now.counts.get(status, 0))
        yield ended
        for name, text in (
            ("frames", "Video frames of jobs that succeeded."),
            ("steps", "Decisions of jobs that succeeded."),
            ("seconds", "Time that workers spent on jobs that succeeded."),
        ):
            yield CounterMetricFamily(f"rollcast_job_{name}", text, now.counts.get(name, 0))
