"""One run of a queued job, inside the process that a worker forks for it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from redis import RedisError
from rq.job import Job
from rq.timeouts import JobTimeoutException

from rollcast.errors import NotFoundError, RollcastError, UnavailableError, format_error
from rollcast.jobs.queue import JobQueue, record_failure
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.run import RunContext, run_job
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList, Limits
from rollcast.store.jobs import JobOutcome, JobRecord
from rollcast.store.policies import PolicyRef
from rollcast.store.store import Store
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)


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
