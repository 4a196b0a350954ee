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
from rollcast.store.jobs import age_of

QUEUE_NAME = "render"
SERIALIZER = "json"  # RQ's default is pickle.

_COUNTS, _TURN = "rollcast:counts", "rollcast:keeper"
_SECONDS_KEPT_AFTER_FAILURE = 24 * 3600


class QueueSnapshot(NamedTuple):
    waiting: set[str]
    running: set[str]
    """Those whose worker has kept up its lease."""


class FailureInfo(NamedTuple):
    """What Redis knows of a try that left no outcome."""

    tries: int = 0
    reason: str | None = None
    is_final: bool = False


class QueueStats(NamedTuple):
    waiting: int
    next_id: str | None
    running: int
    workers: int
    counts: dict[str, float]


class JobQueue:
    """RQ retries nothing by itself here: the keeper decides, by what the store says."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._queue = Queue(QUEUE_NAME, connection=redis, serializer=SERIALIZER)
        self._leases = self._queue.started_job_registry.key

    def depth(self) -> int:
        with _translate_errors():
            return self._queue.count

    def add(self, job_id: str, seconds: int, *, tries: int = 0, at_front: bool = False) -> None:
        with _translate_errors():
            self._queue.enqueue_call(
                "render",
                job_id=job_id,
                timeout=seconds,
                meta={"tries": tries + 1},
                at_front=at_front,
                result_ttl=0,
                failure_ttl=_SECONDS_KEPT_AFTER_FAILURE,
            )

    def add_again(self, job_id: str, seconds: int, tries: int) -> None:
        with _translate_errors(), suppress(NoSuchJobError):
            self._redis.lrem(self._queue.intermediate_queue_key, 0, job_id)
            self._fetch(job_id).delete()
        self.add(job_id, seconds, tries=tries, at_front=True)

    def holdings(self) -> QueueSnapshot:
        with _translate_errors(), self._redis.pipeline() as both:
            both.lrange(self._queue.key, 0, -1)
            both.zrangebyscore(self._leases, time.time(), "+inf")
            lists = both.execute()
        return QueueSnapshot._make({e.decode().partition(":")[0] for e in each} for each in lists)

    def mishap(self, job_id: str) -> FailureInfo:
        with _translate_errors(), suppress(NoSuchJobError):
            meta = self._fetch(job_id).meta
            return FailureInfo(
                meta.get("tries", 0), meta.get("reason"), meta.get("is_final", False)
            )
        return FailureInfo()

    def progress(self, job_id: str) -> Progress:
        with suppress(RedisError, NoSuchJobError):
            return Progress.model_validate(self._fetch(job_id).meta.get("progress", {}))
        return Progress()

    def withdraw(self, job_id: str) -> None:
        """Best effort: a worker looks in the store before it starts, and the keeper asks again."""
        with suppress(RedisError, NoSuchJobError, InvalidJobOperation):
            job = self._fetch(job_id)
            if job.get_status(refresh=False) == JobStatus.STARTED:
                send_stop_job_command(self._redis, job_id, serializer=SERIALIZER)
            else:
                job.delete()

    def take_turn(self, seconds: float) -> bool:
        """True for one of the servers that ask within this time."""
        with _translate_errors():
            return bool(self._redis.set(_TURN, 1, nx=True, px=int(seconds * 1000)))

    def count(self, **amounts: float) -> None:
        """In Redis, so that the counts outlast the workers that made them."""
        with suppress(RedisError), self._redis.pipeline() as all_of_them:
            for name, amount in amounts.items():
                all_of_them.hincrbyfloat(_COUNTS, name, amount)
            all_of_them.execute()

    def gauges(self) -> QueueStats:
        with _translate_errors(), self._redis.pipeline() as reads:
            reads.llen(self._queue.key)
            reads.lindex(self._queue.key, 0)
            reads.zcount(self._leases, time.time(), "+inf")
            reads.hgetall(_COUNTS)
            waiting, next_id, running, counts = reads.execute()
            workers = len(Worker.all(queue=self._queue, serializer=SERIALIZER))
        named = {name.decode(): float(amount) for name, amount in counts.items()}
        return QueueStats(waiting, next_id and next_id.decode(), running, workers, named)

    def _fetch(self, job_id: str) -> Job:
        return Job.fetch(job_id, connection=self._redis, serializer=SERIALIZER)


def record_failure(job: Job, reason: str, *, is_final: bool = False) -> None:
    job.meta |= {"reason": reason, "is_final": is_final}
    with suppress(RedisError):
        job.save_meta()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(f"The job queue is unreachable: {format_error(error)}") from error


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
