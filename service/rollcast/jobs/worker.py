"""The worker, which takes jobs from the queue and runs each in a forked process."""

import faulthandler
import gc
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from resource import struct_rusage
from typing import Any, ClassVar

from redis import AuthenticationError, Redis, RedisError
from redis.client import Pipeline
from rq import Queue, Worker
from rq.executions import Execution
from rq.job import Job
from rq.timeouts import JobTimeoutException

from rollcast.envs.allow_list import import_allowed
from rollcast.errors import NotFoundError, RollcastError, UnavailableError, format_error
from rollcast.jobs.connection import connect
from rollcast.jobs.queue import QUEUE_NAME, SERIALIZER, JobQueue, record_failure, record_progress
from rollcast.policy.manifest import Manifest
from rollcast.policy.runtime import limit_working_memory
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.run import RunContext, run_job
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.trace import TracedPolicy
from rollcast.settings import AllowList, Limits, StorageSettings
from rollcast.store.jobs import JobOutcome, JobRecord
from rollcast.store.policies import PolicyRef, VersionRecord
from rollcast.store.store import Store
from rollcast.utils.logs import log_context
from rollcast.utils.process import die_with_parent
from rollcast.utils.tempdir import temp_dir

log = logging.getLogger(__name__)

_LEASE_SECONDS = 20
_HEARTBEAT_INTERVAL = 5
_RETRY_TIMEOUT = 60
# Longer than a worker waits for Redis, so that an outage does not cost it its running job.
_LIVENESS_TIMEOUT = 180


@dataclass(frozen=True)
class JobExecutor:
    """Runs one queued job and stores its outcome, in the process that a worker forks for it."""

    data: str
    output_dir: Path
    allow_list: AllowList
    limits: Limits

    def execute(self, job: Job) -> None:
        """Run a job, and raise only if the store is at fault, so that it is tried again.

        The job's own failure becomes its outcome: with its seed fixed, a retry would repeat it.
        """
        with log_context(job_id=job.id):
            try:
                self._execute(job)
            except RollcastError as error:
                log.warning("The job has no outcome yet. %s", error)
                record_failure(job, str(error))
                raise

    def _execute(self, job: Job) -> None:
        store = Store(self.data)  # Its threads would not survive a fork, so it is opened here.
        if store.jobs.outcome(job.id):
            return
        try:
            record = store.jobs.get(job.id)
        except NotFoundError:
            raise NotFoundError("The worker's store lacks this job. Check its --data.") from None
        store.jobs.update(record.model_copy(update={"runs": record.runs + 1}))
        queue, start = JobQueue(job.connection), time.monotonic()
        try:
            result = self._run(store, record, partial(record_progress, job))
        except UnavailableError:
            raise
        except Exception as error:
            timed_out = isinstance(error, JobTimeoutException)
            reason = _timeout_message(job) if timed_out else format_error(error)
            unexpected = not (timed_out or isinstance(error, RollcastError))
            if store.jobs.finish(job.id, JobOutcome(status="failed", error=reason)):
                log.warning("The job failed: %s", reason, exc_info=unexpected)
                queue.increment(failed=1)
            return
        if store.jobs.publish(job.id, result.model_dump(mode="json"), self.output_dir):
            log.info("The job succeeded")
            queue.increment(
                succeeded=1,
                frames=sum(video.frames for video in result.videos),
                steps=sum(episode.steps for episode in result.episodes),
                seconds=time.monotonic() - start,
            )

    def _run(self, store: Store, record: JobRecord, report: Callable[[Progress], None]) -> Result:
        policies = {
            text: store.policies.load(PolicyRef.parse(text).name, version)
            for text, version in record.versions.items()
        }
        context = RunContext(self.output_dir, self.allow_list, self.limits, report)
        return run_job(JobSpec.model_validate(record.spec), policies, context)


class LivenessProbe:
    """Tells an orchestrator over HTTP whether the worker's loop is still running."""

    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        """Note a heartbeat of the worker's loop."""
        self._last_beat = time.monotonic()

    def serve(self, host: str, port: int) -> None:
        """Answer any GET from a thread: with 200, or with 503 once the heartbeats have stopped."""

        def status() -> HTTPStatus:
            is_stuck = time.monotonic() - self._last_beat > _LIVENESS_TIMEOUT
            return HTTPStatus.SERVICE_UNAVAILABLE if is_stuck else HTTPStatus.OK

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(status())
                self.end_headers()

        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise UnavailableError(f"Cannot listen on --probe-port: {error.strerror}.") from None
        threading.Thread(target=server.serve_forever, daemon=True).start()


def run_worker(
    storage: StorageSettings, allow_list: AllowList, limits: Limits, probe: LivenessProbe
) -> None:
    """Run jobs from the queue until told to stop. SIGTERM lets the running job finish."""
    faulthandler.enable()  # Before pygame loads, or it would turn every segfault into an abort.
    import_allowed(allow_list)
    _warm_up()
    redis = connect(storage, retries=_RETRY_TIMEOUT)
    _wait_for_redis(connect(storage, retries=0))
    with temp_dir() as folder:
        RenderJob.executor = JobExecutor(storage.data, folder / "job", allow_list, limits)
        worker = RenderWorker(redis, probe)
        log.info("The worker is ready")
        worker.work(logging_level="WARNING")


def _wait_for_redis(redis: Redis) -> None:
    """Wait for a Redis that may be starting along with this worker. Fail on a wrong password."""
    for seconds in range(_RETRY_TIMEOUT + 1):
        try:
            redis.ping()
            return
        except RedisError as error:
            message = f"Cannot reach Redis: {format_error(error)}"
            if isinstance(error, AuthenticationError) or seconds == _RETRY_TIMEOUT:
                raise UnavailableError(message) from None
            if not seconds:
                log.warning("%s Trying for a minute.", message)
            time.sleep(1)


def _warm_up() -> None:
    """Do once, before any fork, what each job's process would otherwise do again."""
    for module in ("pygame", "pygame.gfxdraw", "gymnasium.envs.classic_control"):
        import_module(module)
    records = (Manifest, VersionRecord, JobRecord, JobOutcome)
    for model in (*records, JobSpec, TracedPolicy, Result, Progress):
        model.model_rebuild()
    gc.freeze()  # Or each job's garbage collector would touch, and so copy, every inherited page.


class RenderJob(Job):
    """An RQ job that runs the executor, and never imports a function that the queue names."""

    executor: ClassVar[JobExecutor]

    def _execute(self) -> None:
        self.executor.execute(self)


class RenderWorker(Worker):
    """RQ's worker, with leases short enough that a lost job soon runs again.

    RQ calls the process that it forks for a job the work horse.
    """

    def __init__(self, redis: Redis, probe: LivenessProbe) -> None:
        self._probe = probe
        super().__init__(
            [QUEUE_NAME],
            connection=redis,
            serializer=SERIALIZER,
            job_class=RenderJob,
            worker_ttl=_LEASE_SECONDS,
            job_monitoring_interval=_HEARTBEAT_INTERVAL,
            maintenance_interval=_HEARTBEAT_INTERVAL,
        )

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        if not isinstance(exc_info[1], RollcastError):  # The executor has logged those.
            super().handle_exception(job, *exc_info)

    def unsubscribe(self) -> None:
        """Do nothing. RQ would wait up to a minute for a thread that ends with the process."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        self._probe.beat()
        super().heartbeat(timeout, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return _LEASE_SECONDS

    def execute_job(self, job: Job, queue: Queue) -> None:
        output_dir = RenderJob.executor.output_dir
        output_dir.mkdir()
        try:
            super().execute_job(job, queue)
        finally:
            shutil.rmtree(output_dir)  # A job that is killed cannot do this itself.

    def main_work_horse(self, job: Job, queue: Queue) -> None:
        die_with_parent()
        limit_working_memory(RenderJob.executor.limits.max_graph_bytes)
        super().main_work_horse(job, queue)

    def maintain_heartbeats(self, job: Job, execution: Execution) -> None:
        if _is_overdue(job):  # RQ's alarm cannot interrupt native code.
            self.kill_horse()
        with suppress(RedisError):
            super().maintain_heartbeats(job, execution)

    def kill_horse(self, sig: signal.Signals = signal.SIGKILL) -> None:
        if self.horse_pid:  # Given 0, RQ would kill this worker's own process group.
            super().kill_horse(sig)

    def handle_work_horse_killed(
        self, job: Job, retpid: int | None, ret_val: int | None, rusage: struct_rusage | None
    ) -> None:
        code = os.waitstatus_to_exitcode(ret_val or 0)
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        if _is_overdue(job):
            record_failure(job, _timeout_message(job), is_final=True)
        else:
            record_failure(job, f"The job's process {cause}.")


def _timeout_message(job: Job) -> str:
    return f"The job ran past its limit of {job.timeout:,} seconds (--max-job-seconds)."


def _is_overdue(job: Job) -> bool:
    if job.started_at is None or job.timeout is None:
        return False
    return (datetime.now(UTC) - job.started_at).total_seconds() > job.timeout + 2
