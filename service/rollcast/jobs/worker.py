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
from rollcast.jobs.queue import QUEUE_NAME, SERIALIZER, JobQueue, record_failure
from rollcast.policy.manifest import Manifest
from rollcast.policy.session import limit_working_memory
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.run import RunContext, run_job
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.trace import TracedPolicy
from rollcast.settings import AllowList, Limits, StorageSettings
from rollcast.store.jobs import JobOutcome, JobRecord
from rollcast.store.policies import PolicyRef, Version
from rollcast.store.store import Store
from rollcast.utils.logs import log_context
from rollcast.utils.process import die_with_parent
from rollcast.utils.tempdir import temp_dir

log = logging.getLogger(__name__)

_LEASE_SECONDS = 20
_HEARTBEAT_SECONDS = 5
_SECONDS_OF_OUTAGE_SURVIVED = 60
# Longer than a worker waits for Redis, so that an outage does not cost it the job in hand.
_MAX_SILENT_SECONDS = 180


def out_of_time(job: Job) -> str:
    return f"The job ran past its limit of {job.timeout:,} seconds (--max-job-seconds)."


@dataclass(frozen=True)
class JobExecutor:
    data: str
    scratch: Path
    allow_list: AllowList
    limits: Limits

    def __call__(self, job: Job) -> None:
        with log_context(job_id=job.id):
            try:
                self._end(job)
            except RollcastError as error:  # The store is at fault, so the keeper may try again.
                log.warning("The job has no outcome yet. %s", error)
                record_failure(job, str(error))
                raise

    def _end(self, job: Job) -> None:
        """A failure is recorded, not raised: with its seed fixed, a retry would only repeat it."""
        store = Store(self.data)  # Its threads would not survive a fork, so it is opened here.
        if store.jobs.outcome(job.id):
            return
        try:
            submission = store.jobs.submission(job.id)
        except NotFoundError:
            raise NotFoundError("The worker's store lacks this job. Check its --data.") from None
        store.jobs.save(submission.model_copy(update={"runs": submission.runs + 1}))
        queue, began = JobQueue(job.connection), time.monotonic()
        try:
            result = self._run(store, submission, partial(_report, job))
        except UnavailableError:
            raise
        except Exception as error:
            reason = (
                out_of_time(job) if isinstance(error, JobTimeoutException) else format_error(error)
            )
            unexpected = not isinstance(error, RollcastError | JobTimeoutException)
            if store.jobs.end(job.id, JobOutcome(status="failed", error=reason)):
                log.warning("The job failed: %s", reason, exc_info=unexpected)
                queue.count(failed=1)
            return
        if store.jobs.succeed(job.id, result.model_dump(mode="json"), self.scratch):
            log.info("The job succeeded")
            queue.count(
                succeeded=1,
                frames=sum(video.frames for video in result.videos),
                steps=sum(episode.steps for episode in result.episodes),
                seconds=time.monotonic() - began,
            )

    def _run(
        self, store: Store, submission: JobRecord, report: Callable[[Progress], None]
    ) -> Result:
        loaded = {
            text: store.policies.load(PolicyRef.parse(text).name, version)
            for text, version in submission.versions.items()
        }
        place = RunContext(self.scratch, self.allow_list, self.limits, report)
        return run_job(JobSpec.model_validate(submission.spec), loaded, place)


def _report(job: Job, progress: Progress) -> None:
    job.meta["progress"] = progress.model_dump()
    with suppress(RedisError):
        job.save_meta()


class LivenessProbe:
    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    def serve(self, host: str, port: int) -> None:
        """Answer any GET with 200, until the worker's loop is stuck."""

        def status() -> HTTPStatus:
            is_stuck = time.monotonic() - self._last > _MAX_SILENT_SECONDS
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


def work(
    storage: StorageSettings, allow_list: AllowList, limits: Limits, pulse: LivenessProbe
) -> None:
    """Take jobs until told to stop. SIGTERM lets the one in hand finish."""
    faulthandler.enable()  # Before pygame loads, or it would turn every segfault into an abort.
    import_allowed(allow_list)
    _warm_up()
    redis = connect(storage, retries=_SECONDS_OF_OUTAGE_SURVIVED)
    _wait_for(connect(storage, retries=0))
    with temp_dir() as folder:
        RenderJob.task = JobExecutor(storage.data, folder / "job", allow_list, limits)
        worker = RenderWorker(redis, pulse)
        log.info("The worker is ready")
        worker.work(logging_level="WARNING")


def _wait_for(redis: Redis) -> None:
    """It may be starting along with this worker. A wrong password will not get better."""
    for seconds in range(_SECONDS_OF_OUTAGE_SURVIVED + 1):
        try:
            redis.ping()
            return
        except RedisError as error:
            complaint = f"Cannot reach Redis: {format_error(error)}"
            if isinstance(error, AuthenticationError) or seconds == _SECONDS_OF_OUTAGE_SURVIVED:
                raise UnavailableError(complaint) from None
            if not seconds:
                log.warning("%s Trying for a minute.", complaint)
            time.sleep(1)


def _warm_up() -> None:
    """Do once, before any fork, what each job's process would otherwise do again."""
    for module in ("pygame", "pygame.gfxdraw", "gymnasium.envs.classic_control"):
        import_module(module)
    for model in (
        JobSpec,
        Manifest,
        TracedPolicy,
        Version,
        JobRecord,
        JobOutcome,
        Result,
        Progress,
    ):
        model.model_rebuild()
    gc.freeze()  # Or each job's collector would touch, and so copy, every page that it inherits.


class RenderJob(Job):
    task: ClassVar[JobExecutor]

    def _execute(self) -> None:
        self.task(self)  # In place of importing whatever function the queue names.


class RenderWorker(Worker):
    """RQ's worker, with leases short enough that a lost job soon runs again."""

    def __init__(self, redis: Redis, pulse: LivenessProbe) -> None:
        self._pulse = pulse
        super().__init__(
            [QUEUE_NAME],
            connection=redis,
            serializer=SERIALIZER,
            job_class=RenderJob,
            worker_ttl=_LEASE_SECONDS,
            job_monitoring_interval=_HEARTBEAT_SECONDS,
            maintenance_interval=_HEARTBEAT_SECONDS,
        )

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        if not isinstance(exc_info[1], RollcastError):  # The task has logged its own.
            super().handle_exception(job, *exc_info)

    def unsubscribe(self) -> None:
        """RQ would wait up to a minute for this thread, which ends with the process anyway."""

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        self._pulse.beat()
        super().heartbeat(timeout, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return _LEASE_SECONDS

    def execute_job(self, job: Job, queue: Queue) -> None:
        RenderJob.task.scratch.mkdir()
        try:
            super().execute_job(job, queue)
        finally:
            shutil.rmtree(RenderJob.task.scratch)  # A job that is killed cannot do this itself.

    def main_work_horse(self, job: Job, queue: Queue) -> None:
        die_with_parent()
        limit_working_memory(RenderJob.task.limits.max_graph_bytes)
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
            record_failure(job, out_of_time(job), is_final=True)
        else:
            record_failure(job, f"The job's process {cause}.")


def _is_overdue(job: Job) -> bool:
    if job.started_at is None or job.timeout is None:
        return False
    return (datetime.now(UTC) - job.started_at).total_seconds() > job.timeout + 2
