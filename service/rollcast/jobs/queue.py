"""The queue on Redis. It holds job ids and progress; everything else is in the store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError
from redis.backoff import ConstantBackoff
from redis.retry import Retry as RedisRetry
from rq import Queue, Retry
from rq.command import send_stop_job_command
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.job import Job, JobStatus

from rollcast.errors import InvalidInputError, UnavailableError, one_line
from rollcast.jobs.result import Progress

QUEUE_NAME = "render"
SERIALIZER = "json"  # RQ's default is pickle.
MAX_RUNS = 3

_SECONDS_KEPT_AFTER_FAILURE = 7 * 24 * 3600


def connect(url: str, *, retries: int) -> Redis:
    try:
        return Redis.from_url(
            url, retry=RedisRetry(ConstantBackoff(1), retries), socket_connect_timeout=2
        )
    except ValueError as error:
        raise InvalidInputError(f"--redis-url is not a Redis URL: {error}") from None


class JobQueue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._queue = Queue(QUEUE_NAME, connection=redis, serializer=SERIALIZER)

    def depth(self) -> int:
        with _reported():
            return self._queue.count

    def add(self, job_id: str, seconds: int) -> None:
        """A job catches its own errors, so RQ only ever retries one whose process died."""
        with _reported():
            self._queue.enqueue_call(
                "render",
                job_id=job_id,
                timeout=seconds,
                retry=Retry(max=MAX_RUNS - 1),
                result_ttl=0,
                failure_ttl=_SECONDS_KEPT_AFTER_FAILURE,
            )

    def progress(self, job_id: str) -> Progress:
        with suppress(RedisError, NoSuchJobError):
            return Progress.model_validate(self._fetch(job_id).meta.get("progress", {}))
        return Progress()

    def reason_given_up(self, job_id: str) -> str | None:
        """Why the job will not be run again, if its process died once too often."""
        with suppress(RedisError, NoSuchJobError):
            job = self._fetch(job_id)
            if job.get_status(refresh=False) == JobStatus.FAILED:
                return str(job.meta.get("crash", f"The job's worker was lost {MAX_RUNS} times."))
        return None

    def withdraw(self, job_id: str) -> None:
        """Best effort: a worker also looks in the store before it starts a job."""
        with suppress(RedisError, NoSuchJobError, InvalidJobOperation):
            job = self._fetch(job_id)
            if job.get_status(refresh=False) == JobStatus.STARTED:
                send_stop_job_command(self._redis, job_id, serializer=SERIALIZER)
            else:
                job.delete()

    def _fetch(self, job_id: str) -> Job:
        return Job.fetch(job_id, connection=self._redis, serializer=SERIALIZER)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(f"The job queue is unreachable: {one_line(error)}") from error
