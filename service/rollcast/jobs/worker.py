"""The worker, which takes tasks from the queue and runs each in a process of its own."""

import faulthandler
import gc
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

from redis import AuthenticationError, Redis, RedisError
from redis.client import Pipeline
from rq import Queue, Worker, worker_registration
from rq.executions import Execution
from rq.job import Job
from rq.worker import WorkerStatus

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import RollcastError, UnavailableError, format_error
from rollcast.jobs.connection import check_redis, connect
from rollcast.jobs.executor import TaskExecutor, timeout_message
from rollcast.jobs.liveness import LivenessProbe
from rollcast.jobs.queue import KEY_TTL, QUEUE_NAME, SERIALIZER, JobQueue, Kind, Task, stop_key
from rollcast.policy.manifest import Manifest
from rollcast.policy.runtime import limit_working_memory
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.trace import TracedPolicy
from rollcast.store.jobs import JobOutcome, JobRecord, JobRuns
from rollcast.store.policies import VersionRecord
from rollcast.utils.process import die_with_parent, follow_parent
from rollcast.utils.tempdir import temp_dir

log = logging.getLogger(__name__)

# A forked task starts a second sooner, but macOS's system libraries crash after a fork.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_LEASE_SECONDS = 6
_HEARTBEAT_INTERVAL = 1
_WORKER_TTL = 20
_RETRY_TIMEOUT = 60
_OVERDUE_SECONDS = 2
_LONG_TASK_SECONDS = 6
_STORE_FAILED = 75  # EX_TEMPFAIL


def run_worker(
    executor: TaskExecutor, probe: LivenessProbe, start_logging: Callable[[], None]
) -> None:
    """Run tasks from the queue until told to stop. SIGTERM lets the running ones finish."""
    faulthandler.enable()  # Before pygame loads, or it would turn every segfault into an abort.
    import_allowed(executor.allow_list)
    _warm_up()
    _wait_for_redis(connect(executor.storage, retries=0))
    with temp_dir() as folder:
        worker = RenderWorker(executor, probe, folder, start_logging)
        log.info("The worker is ready")
        worker.work(logging_level="WARNING")


def _wait_for_redis(redis: Redis) -> None:
    """Wait for a Redis that may be starting along with this worker. Fail on a wrong password."""
    for seconds in range(_RETRY_TIMEOUT + 1):
        try:
            check_redis(redis)
            return
        except RedisError as error:
            message = f"Cannot reach Redis: {format_error(error)}"
            if isinstance(error, AuthenticationError) or seconds == _RETRY_TIMEOUT:
                raise UnavailableError(message) from None
            if not seconds:
                log.warning("%s Trying for a minute.", message)
            time.sleep(1)


def _warm_up() -> None:
    """Do once, before any fork, what each task's process would otherwise do again."""
    for module in ("pygame", "pygame.gfxdraw", "gymnasium.envs.classic_control"):
        import_module(module)
    records = (Manifest, VersionRecord, JobRecord, JobRuns, JobOutcome)
    for model in (*records, JobSpec, TracedPolicy, Result, Progress):
        model.model_rebuild()
    gc.freeze()  # Or each task's garbage collector would touch, and so copy, every inherited page.


class _TaskProcess:
    """A task that a worker holds under a lease, with its process and its folder."""

    def __init__(self, job: Job, lease: Execution, within: Path) -> None:
        self.job, self.lease, self.task = job, lease, Task.parse(job.id)
        self.folder = Path(tempfile.mkdtemp(dir=within))
        self.timeout = int(job.timeout or 0)
        self.is_stopped = False
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_overdue(self) -> bool:
        return self.seconds > self.timeout + _OVERDUE_SECONDS

    def start(self, set_up: Callable[[], None], work: Callable[[], None]) -> None:
        context = multiprocessing.get_context(START_METHOD)
        self.process = context.Process(target=_run_child, args=(set_up, work))  # type: ignore[attr-defined]
        self.process.start()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # It has ended, or has no group yet.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()


def _run_child(set_up: Callable[[], None], work: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The worker decides when a task ends.
        signal.signal(number, lambda *_: None)
    follow_parent()
    die_with_parent()
    set_up()
    try:
        work()
    except RollcastError:
        os._exit(_STORE_FAILED)
    os._exit(0)  # An environment's threads must not keep it alive.


def describe_exit(code: int) -> str:
    """Say how a process ended. A negative code is the signal that killed it."""
    if code >= 0:
        return f"exited with {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:  # Real-time signals have no names.
        return f"was killed by signal {-code}"


def _set_up_child(executor: TaskExecutor, start_logging: Callable[[], None]) -> None:
    faulthandler.enable()
    start_logging()
    limit_working_memory(executor.limits.max_graph_bytes)


class RenderWorker(Worker):
    """RQ's worker, which runs Rollcast's tasks and never a function that the queue names.

    It renews the leases itself, so that a task's process never waits for Redis. It may run a
    second task at once, so that neither a small job nor a killed worker's task waits long.
    """

    def __init__(
        self,
        executor: TaskExecutor,
        probe: LivenessProbe,
        folder: Path,
        start_logging: Callable[[], None],
    ) -> None:
        self._executor, self._probe, self._folder = executor, probe, folder
        self._set_up = partial(_set_up_child, executor, start_logging)
        self._redis_without_retries = connect(executor.storage, retries=0)
        self._job_queue = JobQueue(self._redis_without_retries)
        super().__init__(
            [QUEUE_NAME],
            connection=connect(executor.storage, retries=_RETRY_TIMEOUT),
            serializer=SERIALIZER,
            worker_ttl=_WORKER_TTL,
        )

    def subscribe(self) -> None:
        """Do nothing: a request to stop is read with each heartbeat."""

    def clean_registries(self) -> None:
        """Leave leases alone. RQ would judge them by this machine's clock."""
        worker_registration.clean_worker_registry(self.queues[0])

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return _LEASE_SECONDS

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Register anew each time, because Redis may have come back empty."""
        self._probe.beat()
        writes = self.connection.pipeline() if pipeline is None else pipeline
        writes.hset(self.key, mapping=self.serialize())
        worker_registration.register(self, writes)
        super().heartbeat(_WORKER_TTL, writes)
        if pipeline is None:
            writes.execute()

    def take_lease(self, job: Job) -> Execution:
        lease = self.prepare_execution(job)
        self.prepare_job_execution(job, remove_from_intermediate_queue=True)
        if (task := Task.parse(job.id)).start:
            self._job_queue.record_taken(task)
        return lease

    def execute_job(self, job: Job, queue: Queue) -> None:
        running = [self._start(job)]
        try:
            while running:
                wait([each.process.sentinel for each in running], _HEARTBEAT_INTERVAL)
                for each in list(running):
                    if each.is_overdue or not each.process.is_alive():
                        running.remove(each)
                        self._end(each)
                    elif self._renew(each) and not each.is_stopped:
                        self._stop(each)
                if len(running) == 1 and (second := self._take_second(running[0])):
                    running.append(self._start(second))
        finally:
            for each in running:
                each.kill()
        self.set_state(WorkerStatus.IDLE)

    def _take_second(self, held: _TaskProcess) -> Job | None:
        """Take a task that should not wait for the running one, if there is any."""
        own, kinds = held.job.meta, list[Kind]()
        # Two tasks that were lost together may have overloaded their worker, so keep them apart.
        if own.get("tries", 1) == 1:
            kinds.append("lost")
        if held.seconds > _LONG_TASK_SECONDS:
            kinds += ["small", "large"]
        elif own.get("kind") != "small":
            kinds.append("small")
        return None if self._stop_requested else self._job_queue.take(*kinds)

    def _start(self, job: Job) -> _TaskProcess:
        held = _TaskProcess(job, self.take_lease(job), self._folder)
        work = partial(self._executor.execute, held.task, held.folder, held.timeout)
        held.start(self._set_up, partial(work, may_split=job.meta.get("may_split", False)))
        return held

    def _renew(self, held: _TaskProcess) -> bool:
        """Renew a lease, or make it again if Redis has lost it. Return whether it is to stop."""
        leases = self.queues[0].started_job_registry
        with suppress(RedisError), self._redis_without_retries.pipeline() as pipeline:
            self.heartbeat(pipeline=pipeline)
            held.lease.heartbeat(leases, _LEASE_SECONDS, pipeline)
            leases.add_execution(held.lease, pipeline, _LEASE_SECONDS)
            pipeline.exists(stop_key(held.lease.composite_key))
            return bool(pipeline.execute()[-1])
        return False

    def _stop(self, held: _TaskProcess) -> None:
        held.kill()
        held.is_stopped = True
        held.start(self._set_up, partial(self._executor.clean_up, held.task.job_id))

    def _end(self, held: _TaskProcess) -> None:
        code = held.process.exitcode
        held.kill()
        shutil.rmtree(held.folder)
        self.executions.pop(held.lease.id, None)
        if code is None:  # The task's own alarm cannot interrupt native code.
            self._job_queue.record_failure(held.task, timeout_message(held.timeout), is_final=True)
        elif code not in (0, _STORE_FAILED):
            how = describe_exit(code)
            log.warning("The process of the task %s %s", held.task.id, how)
            self._job_queue.record_failure(held.task, f"The job's process {how}.")
        with suppress(RedisError), self._redis_without_retries.pipeline() as pipeline:
            held.lease.delete(held.job, pipeline)
            pipeline.expire(held.job.key, 0 if code == 0 or held.is_stopped else KEY_TTL)
            pipeline.execute()
