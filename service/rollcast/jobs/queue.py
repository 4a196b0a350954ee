"""The job queue on Redis, and its metrics.

It holds job ids, progress and counters. Everything else is in the store.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from redis import Redis, RedisError
from rq import Queue, Worker
from rq.command import send_stop_job_command
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.job import Job, JobStatus

from rollcast.errors import UnavailableError, format_error
from rollcast.rendering.result import Progress
from rollcast.store.jobs import job_age

# Processes of different releases share Redis during an upgrade, so the names of its keys and of
# the fields in a job's `meta` must not change.
QUEUE_NAME = "render"
_COUNTERS_KEY = "rollcast:counts"
_LOCK_KEY = "rollcast:keeper"

SERIALIZER = "json"  # RQ's default is pickle.
_FAILURE_TTL = 24 * 3600


class QueueSnapshot(NamedTuple):
    """The ids of the jobs that Redis holds at one moment."""

    waiting: set[str]
    running: set[str]
    """The jobs whose worker has an unexpired lease."""


class FailureInfo(NamedTuple):
    """What Redis knows about a job whose last try left no outcome."""

    tries: int = 0
    reason: str | None = None
    is_final: bool = False
    """Whether another try would be pointless."""


class QueueStats(NamedTuple):
    """The figures behind the queue's metrics."""

    waiting: int
    next_id: str | None
    running: int
    workers: int
    counters: dict[str, float]


class JobQueue:
    """An RQ queue of job ids. RQ never retries a job: the reconciler decides that.

    While Redis is down, a method raises `UnavailableError` unless it is best effort.
    """

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._queue = Queue(QUEUE_NAME, connection=redis, serializer=SERIALIZER)
        self._leases_key = self._queue.started_job_registry.key

    def depth(self) -> int:
        """Return the number of waiting jobs."""
        with _translate_errors():
            return self._queue.count

    def enqueue(self, job_id: str, timeout: int, *, tries: int = 0, at_front: bool = False) -> None:
        """Queue a job that may run for `timeout` seconds, and has been tried `tries` times."""
        with _translate_errors():
            self._queue.enqueue_call(
                "render",
                job_id=job_id,
                timeout=timeout,
                meta={"tries": tries + 1},
                at_front=at_front,
                result_ttl=0,
                failure_ttl=_FAILURE_TTL,
            )

    def requeue(self, job_id: str, timeout: int, tries: int) -> None:
        """Put a lost job at the front of the queue, and delete what its last try left in Redis."""
        with _translate_errors(), suppress(NoSuchJobError):
            self._redis.lrem(self._queue.intermediate_queue_key, 0, job_id)
            self._fetch(job_id).delete()
        self.enqueue(job_id, timeout, tries=tries, at_front=True)

    def snapshot(self) -> QueueSnapshot:
        """Read the waiting and the running jobs in one transaction."""
        with _translate_errors(), self._redis.pipeline() as pipeline:
            pipeline.lrange(self._queue.key, 0, -1)
            pipeline.zrangebyscore(self._leases_key, time.time(), "+inf")
            waiting, leases = pipeline.execute()
        running = {lease.decode().partition(":")[0] for lease in leases}  # JOB_ID:EXECUTION_ID
        return QueueSnapshot({job_id.decode() for job_id in waiting}, running)

    def last_failure(self, job_id: str) -> FailureInfo:
        """Return how often a job has been tried, and what `record_failure` said of its last try."""
        with _translate_errors(), suppress(NoSuchJobError):
            meta = self._fetch(job_id).meta
            return FailureInfo(
                meta.get("tries", 0), meta.get("reason"), meta.get("is_final", False)
            )
        return FailureInfo()

    def progress(self, job_id: str) -> Progress:
        """Return what `record_progress` last said of a job. Best effort."""
        with suppress(RedisError, NoSuchJobError):
            return Progress.model_validate(self._fetch(job_id).meta.get("progress", {}))
        return Progress()

    def cancel(self, job_id: str) -> None:
        """Remove a waiting job, or tell a running job's worker to stop it.

        Best effort: a worker checks the store before it starts, and the reconciler asks again.
        """
        with suppress(RedisError, NoSuchJobError, InvalidJobOperation):
            job = self._fetch(job_id)
            if job.get_status(refresh=False) == JobStatus.STARTED:
                send_stop_job_command(self._redis, job_id, serializer=SERIALIZER)
            else:
                job.delete()

    def try_lock(self, seconds: float) -> bool:
        """Take the reconcilers' lock for this long. Return False if a server already has it."""
        with _translate_errors():
            return bool(self._redis.set(_LOCK_KEY, 1, nx=True, px=int(seconds * 1000)))

    def increment(self, **amounts: float) -> None:
        """Add to counters, which are in Redis so that they outlast the workers. Best effort."""
        with suppress(RedisError), self._redis.pipeline() as pipeline:
            for name, amount in amounts.items():
                pipeline.hincrbyfloat(_COUNTERS_KEY, name, amount)
            pipeline.execute()

    def stats(self) -> QueueStats:
        """Count the jobs and the workers, and read the counters."""
        with _translate_errors(), self._redis.pipeline() as pipeline:
            pipeline.llen(self._queue.key)
            pipeline.lindex(self._queue.key, 0)
            pipeline.zcount(self._leases_key, time.time(), "+inf")
            pipeline.hgetall(_COUNTERS_KEY)
            waiting, next_id, running, amounts = pipeline.execute()
            workers = len(Worker.all(queue=self._queue, serializer=SERIALIZER))
        counters = {name.decode(): float(amount) for name, amount in amounts.items()}
        return QueueStats(waiting, next_id and next_id.decode(), running, workers, counters)

    def _fetch(self, job_id: str) -> Job:
        return Job.fetch(job_id, connection=self._redis, serializer=SERIALIZER)


def record_progress(job: Job, progress: Progress) -> None:
    """Publish a running job's progress. Best effort."""
    _update_meta(job, progress=progress.model_dump())


def record_failure(job: Job, reason: str, *, is_final: bool = False) -> None:
    """Tell the reconciler why a try left no outcome. Best effort."""
    _update_meta(job, reason=reason, is_final=is_final)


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
        age = job_age(stats.next_id) if stats.next_id else 0
        yield GaugeMetricFamily("rollcast_queue_depth", "Waiting jobs.", stats.waiting)
        yield GaugeMetricFamily("rollcast_queue_age_seconds", "Age of the next job.", age)
        yield GaugeMetricFamily("rollcast_jobs_running", "Jobs under a lease.", stats.running)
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


def _update_meta(job: Job, **fields: object) -> None:
    job.meta |= fields
    with suppress(RedisError):
        job.save_meta()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(f"The job queue is unreachable: {format_error(error)}") from error
