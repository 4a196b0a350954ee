"""One run of a queued job, inside the process that a worker forks for it."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import RedisError
from rq.job import Job
from rq.timeouts import JobTimeoutException

from rollcast.errors import NotFoundError, RollcastError, one_line
from rollcast.jobs.result import Progress
from rollcast.jobs.run import Workplace, run_job
from rollcast.jobs.spec import JobSpec
from rollcast.settings import Limits, Trust
from rollcast.store.jobs import Outcome, Submission
from rollcast.store.policies import Reference
from rollcast.store.store import Store

log = logging.getLogger(__name__)


def out_of_time(job: Job) -> str:
    return f"The job ran past its limit of {job.timeout:,} seconds (--max-job-seconds)."


@dataclass(frozen=True)
class Task:
    data: Path
    scratch: Path
    trust: Trust
    limits: Limits

    def __call__(self, job: Job) -> None:
        """A failure is recorded, not raised: with its seed fixed, a retry would only repeat it."""
        store = Store(self.data)  # Its threads would not survive a fork, so it is opened here.
        if store.jobs.outcome(job.id):
            return
        try:
            submission = store.jobs.submission(job.id)
        except NotFoundError:
            return
        store.jobs.save(submission.model_copy(update={"runs": submission.runs + 1}))
        try:
            self._run(store, submission, partial(_report, job))
        except Exception as error:
            reason = out_of_time(job) if isinstance(error, JobTimeoutException) else one_line(error)
            unexpected = not isinstance(error, RollcastError | JobTimeoutException)
            log.warning("Job %s failed: %s", job.id, reason, exc_info=unexpected)
            store.jobs.end(job.id, Outcome(status="failed", error=reason))

    def _run(
        self, store: Store, submission: Submission, report: Callable[[Progress], None]
    ) -> None:
        spec = JobSpec.model_validate(submission.spec)
        loaded = {
            text: store.policies.load(Reference.parse(text).name, version)
            for text, version in submission.versions.items()
        }
        with TemporaryDirectory(dir=self.scratch) as folder:
            result = run_job(spec, loaded, Workplace(Path(folder), self.trust, self.limits, report))
            store.jobs.succeed(submission.id, result.model_dump(mode="json"), Path(folder))
        log.info("Job %s succeeded", submission.id)


def _report(job: Job, progress: Progress) -> None:
    job.meta["progress"] = progress.model_dump()
    with suppress(RedisError):
        job.save_meta()
