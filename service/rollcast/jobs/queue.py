"""The queue of tasks on Redis.

It holds ids, ranges, progress and counters. Everything else is in the store.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any, Literal, NamedTuple, Self

from redis import Redis, RedisError
from redis.client import Pipeline
from rq import Queue, Worker
from rq.command import send_stop_job_command
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.job import Job, JobStatus

from rollcast.errors import UnavailableError, format_error
from rollcast.jobs.connection import check_redis
from rollcast.rendering.result import Progress
from rollcast.rendering.spec import JobSize

# Processes of different releases share Redis during an upgrade, so the names of its keys and of
# the fields in a job's `meta` must not change.
QUEUE_NAME = "render"
_COUNTERS_KEY = "rollcast:counts"
_LOCK_KEY = "rollcast:reconciler"
_LEGACY_LOCK_KEY = "rollcast:keeper"

SERIALIZER = "json"  # RQ's default is pickle.
KEY_TTL = 24 * 3600
_STOP_TTL = 60
_MAX_SEARCHED_TASKS = 100
_LEGACY_LOCK_SECONDS = 10

# Inserts the task ids in ARGV. New jobs wait in order, ahead of all ranges. The ranges of different
# jobs are kept round-robin: one new range goes in wherever a job appears for the second time in a
# round. On reaching a range of their own job, all the new ones that are left go in before it.
_INSERT_SCRIPT = """
local is_range, own = string.find(ARGV[1], '-'), string.match(ARGV[1], '^[^-]*')
local last = redis.call('LINDEX', KEYS[1], -1)
local next, round, at = 1, {}, 0
while last and string.find(last, '-') and next <= #ARGV do
    local page = redis.call('LRANGE', KEYS[1], at, at + 999)
    if #page == 0 then break end
    for _, id in ipairs(page) do
        local job = string.match(id, '^(.*)-')
        while job and next <= #ARGV and (not is_range or job == own or round[job]) do
            redis.call('LINSERT', KEYS[1], 'BEFORE', id, ARGV[next])
            next, round, at = next + 1, {}, at + 1
        end
        if job then round[job] = true end
    end
    at = at + #page
end
for index = next, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[index]) end
"""

Kind = JobSize | Literal["lost"]
"""A new job's size, or that a task is on its second try. Other ranges have none."""


class Task(NamedTuple):
    """A piece of a job, by the number of its first episode. Every job begins as task 0.

    The task that starts past the last episode joins the parts, and records.
    """

    job_id: str
    start: int = 0

    @property
    def id(self) -> str:
        return f"{self.job_id}-{self.start}" if self.start else self.job_id

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Read a task's id, or a lease's, which is TASK_ID:EXECUTION_ID."""
        task_id = (text.decode() if isinstance(text, bytes) else text).partition(":")[0]
        job_id, _, start = task_id.rpartition("-")
        return cls(job_id, int(start)) if job_id and start.isdecimal() else cls(task_id)


class QueueSnapshot(NamedTuple):
    """The tasks that Redis holds at one moment."""

    waiting: set[Task]
    running: set[Task]
    """The tasks whose worker has an unexpired lease."""


class FailureInfo(NamedTuple):
    """What Redis knows about a task whose last try left nothing in the store."""

    tries: int = 0
    reason: str | None = None
    is_final: bool = False
    """Whether another try would be pointless."""
    failures: int = 0
    """How many of the tries gave a reason. The others were lost with their worker."""


class QueueStats(NamedTuple):
    """The figures behind the queue's metrics."""

    waiting: int
    next: Task | None
    running_jobs: int
    workers: int
    counters: dict[str, float]


class JobQueue:
    """An RQ queue of tasks. RQ never retries one: the reconciler decides that.

    While Redis is down, a method raises `UnavailableError` unless it is best effort.
    """

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._queue = Queue(QUEUE_NAME, connection=redis, serializer=SERIALIZER)
        self._leases_key = self._queue.started_job_registry.key

    def check(self) -> None:
        """Raise unless Redis takes writes. A replica, or one that is full, answers only reads."""
        with _translate_errors():
            check_redis(self._redis)

    def has_waiting_jobs(self, count: int) -> bool:
        """Whether at least `count` jobs wait, whole or in part."""
        with _translate_errors():
            return self._queue.count >= count and count <= len(
                {Task.parse(each).job_id for each in self._queue.job_ids}
            )

    def enqueue(self, job_id: str, timeout: int, size: JobSize = "large") -> None:
        """Queue a new job that may run for `timeout` seconds."""
        with _translate_errors(), self._redis.pipeline() as pipeline:
            self._save(pipeline, Task(job_id), timeout, tries=1, kind=size)
            pipeline.eval(_INSERT_SCRIPT, 1, self._queue.key, job_id).execute()

    def split(self, task: Task, ranges: Sequence[range], timeout: int) -> None:
        """Queue the rest of a running task as these ranges."""
        tasks = [Task(task.job_id, each.start) for each in ranges]
        ends = {task.start: ranges[0].start} | {each.start: each.stop for each in ranges}
        with _translate_errors(), self._redis.pipeline() as pipeline:
            for each in tasks:
                self._save(pipeline, each, timeout, tries=1)
            _set_ends(pipeline, task.job_id, ends)
            pipeline.eval(_INSERT_SCRIPT, 1, self._queue.key, *(t.id for t in tasks)).execute()

    def enqueue_once(self, job_id: str, span: range, timeout: int) -> None:
        """Put a job's next stage at the front of the queue, unless another task already has."""
        with _translate_errors():
            if self._redis.hsetnx(_ends_key(job_id), str(span.start), str(span.stop)):
                self.requeue(job_id, span, timeout, FailureInfo())

    def requeue(
        self, job_id: str, span: range, timeout: int, last: FailureInfo, size: JobSize = "large"
    ) -> None:
        """Put a range at the front of the queue. `last` is its `last_failure`."""
        task = Task(job_id, span.start)
        tries, failures = last.tries, last.failures
        kind = "lost" if tries == 1 else None if task.start else size
        with _translate_errors(), self._redis.pipeline() as pipeline:
            pipeline.lrem(self._queue.intermediate_queue_key, 0, task.id)
            pipeline.delete(Job.key_for(task.id))
            self._save(pipeline, task, timeout, tries=tries + 1, kind=kind, failures=failures)
            _set_ends(pipeline, job_id, {span.start: span.stop})
            pipeline.lpush(self._queue.key, task.id)
            pipeline.execute()

    def take(self, *kinds: Kind) -> Job | None:
        """Take a waiting task of the first of these kinds that has one. Best effort."""
        with suppress(RedisError, NoSuchJobError), self._redis.pipeline() as pipeline:
            for task_id in (ids := self._queue.get_job_ids(0, _MAX_SEARCHED_TASKS)):
                pipeline.hget(Job.key_for(task_id), "meta")
            found = [json.loads(meta or "{}").get("kind") for meta in pipeline.execute()]
            for wanted, (task_id, kind) in product(kinds, zip(ids, found, strict=True)):
                if kind == wanted and self._redis.lrem(self._queue.key, 1, task_id):
                    return Job.fetch(task_id, connection=self._redis, serializer=SERIALIZER)
        return None

    def range_ends(self, job_id: str) -> dict[int, int]:
        """Where each of a job's ranges ends, by its start. A job that is whole has none."""
        with _translate_errors():
            return {int(k): int(v) for k, v in self._redis.hgetall(_ends_key(job_id)).items()}

    def snapshot(self) -> QueueSnapshot:
        """Read the waiting and the running tasks, and delete the leases that have expired."""
        with _translate_errors(), self._redis.pipeline() as pipeline:
            pipeline.lrange(self._queue.key, 0, -1)
            pipeline.zrange(self._leases_key, 0, -1)
            waiting, leases = pipeline.execute()
            live = self._unexpired(leases)
            if expired := set(leases) - set(live):
                self._redis.zrem(self._leases_key, *expired)
        return QueueSnapshot(set(map(Task.parse, waiting)), set(map(Task.parse, live)))

    def last_failure(self, task: Task) -> FailureInfo:
        """Return how often a task has been tried, and what `record_failure` said of the last."""
        with _translate_errors():
            meta = self._meta(task)
        tries = meta.get("tries", 0)
        if task.start and tries and not meta.get("is_taken"):  # By a worker that knows ranges.
            return FailureInfo(tries - 1, failures=meta.get("failures", 0))
        failures = meta.get("failures", 0) + ("reason" in meta)
        return FailureInfo(tries, meta.get("reason"), meta.get("is_final", False), failures)

    def record_taken(self, task: Task) -> None:
        """Count a try of a range. A release without ranges fails them, which must not count."""
        self._update_meta(task, is_taken=True)

    def record_failure(self, task: Task, reason: str, *, is_final: bool = False) -> None:
        """Tell the reconciler why a try left nothing in the store. Best effort."""
        self._update_meta(task, reason=reason, is_final=is_final)

    def record_progress(self, task: Task, progress: Progress) -> None:
        """Publish a running task's progress. Best effort."""
        self._update_meta(task, progress=progress.model_dump())

    def progress(self, job_id: str) -> dict[int, Progress]:
        """Return the progress of a job's running tasks, by their start. Best effort."""
        with suppress(RedisError):
            metas = {task.start: self._meta(task) for task in self._leases_of(job_id).values()}
            return {
                start: Progress.model_validate(meta["progress"], extra="ignore")
                for start, meta in metas.items()
                if "progress" in meta
            }
        return {}

    def cancel(
        self, job_id: str, starts: Iterable[int] | None = None, *, spared: Task | None = None
    ) -> None:
        """Remove a job's waiting tasks and stop its running ones: all, or those with `starts`.

        Best effort: a worker checks the store before it starts, and the reconciler asks again.
        """
        with suppress(RedisError, UnavailableError), self._redis.pipeline() as pipeline:
            leases = self._leases_of(job_id)
            known = {0, *self.range_ends(job_id), *(task.start for task in leases.values())}
            tasks = {Task(job_id, start) for start in (known if starts is None else starts)}
            tasks -= {spared}
            for task in tasks - set(leases.values()):
                pipeline.lrem(self._queue.key, 0, task.id)
                pipeline.delete(Job.key_for(task.id))
            for lease in (lease for lease, task in leases.items() if task in tasks):
                pipeline.set(stop_key(lease.decode()), 1, ex=_STOP_TTL)
            if starts is None:
                pipeline.delete(_ends_key(job_id))
            pipeline.execute()
            with suppress(NoSuchJobError, InvalidJobOperation):  # As earlier releases expect it.
                if Task(job_id) in tasks:
                    send_stop_job_command(self._redis, job_id, serializer=SERIALIZER)

    def try_lock(self, seconds: float) -> bool:
        """Take the reconcilers' lock for this long. Return False if a server already has it."""
        with _translate_errors():
            # A release without ranges would cancel them as unknown, so keep its lock taken.
            self._redis.set(_LEGACY_LOCK_KEY, 1, ex=_LEGACY_LOCK_SECONDS)
            return bool(self._redis.set(_LOCK_KEY, 1, nx=True, px=int(seconds * 1000)))

    def increment(self, **amounts: float) -> None:
        """Add to counters, which are in Redis so that they outlast the workers. Best effort."""
        with suppress(RedisError), self._redis.pipeline() as pipeline:
            for name, amount in amounts.items():
                pipeline.hincrbyfloat(_COUNTERS_KEY, name, amount)
            pipeline.execute()

    def stats(self) -> QueueStats:
        """Count the tasks, the jobs and the workers, and read the counters."""
        with _translate_errors(), self._redis.pipeline() as pipeline:
            pipeline.llen(self._queue.key)
            pipeline.lindex(self._queue.key, 0)
            pipeline.zrange(self._leases_key, 0, -1)
            pipeline.hgetall(_COUNTERS_KEY)
            waiting, next_id, leases, amounts = pipeline.execute()
            running = {Task.parse(lease).job_id for lease in self._unexpired(leases)}
            workers = len(Worker.all(queue=self._queue, serializer=SERIALIZER))
        counters = {name.decode(): float(amount) for name, amount in amounts.items()}
        return QueueStats(waiting, next_id and Task.parse(next_id), len(running), workers, counters)

    def _save(self, pipeline: Pipeline, task: Task, timeout: int, **meta: object) -> None:
        self._queue.create_job(
            "render",
            job_id=task.id,
            timeout=timeout,
            meta=meta | {"may_split": True},
            status=JobStatus.QUEUED,
            result_ttl=0,
            failure_ttl=KEY_TTL,
        ).save(pipeline)

    def _unexpired(self, leases: list[bytes]) -> list[bytes]:
        """The leases whose keys have not expired. RQ's scores would trust a worker's clock."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for lease in leases:
                pipeline.exists(_lease_key(lease))
            return [each for each, exists in zip(leases, pipeline.execute(), strict=True) if exists]

    def _leases_of(self, job_id: str) -> dict[bytes, Task]:
        found = self._redis.zscan_iter(self._leases_key, f"{job_id}[-:]*", count=1000)
        return {lease: Task.parse(lease) for lease in self._unexpired([each for each, _ in found])}

    def _meta(self, task: Task) -> dict[str, Any]:
        return dict(json.loads(self._redis.hget(Job.key_for(task.id), "meta") or "{}"))

    def _update_meta(self, task: Task, **fields: object) -> None:
        with suppress(RedisError), self._redis.pipeline() as pipeline:
            key, meta = Job.key_for(task.id), json.dumps(self._meta(task) | fields)
            pipeline.hset(key, "meta", meta)
            pipeline.expire(key, KEY_TTL)
            pipeline.execute()


def stop_key(lease: str) -> str:
    """The key that tells a worker to stop. Unlike a message, it outlasts a lost connection."""
    return f"rollcast:stop:{lease}"


def _ends_key(job_id: str) -> str:
    return f"rollcast:ranges:{job_id}"


def _lease_key(lease: bytes) -> str:
    return f"rq:execution:{lease.decode()}"


def _set_ends(pipeline: Pipeline, job_id: str, ends: dict[int, int]) -> None:
    pipeline.hset(_ends_key(job_id), mapping={str(k): v for k, v in ends.items()})
    pipeline.expire(_ends_key(job_id), 30 * KEY_TTL)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(f"The job queue is unreachable: {format_error(error)}") from error
