"""The job manager, through which the API submits, reads, cancels and removes jobs."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from itertools import islice
from typing import Literal

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
    UnavailableError,
)
from rollcast.jobs.queue import JobQueue
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.spec import RANDOM, JobSpec
from rollcast.rendering.validation import validate_job
from rollcast.settings import AllowList, Limits
from rollcast.store.jobs import JobOutcome, JobRecord, StoredFile, new_job_id
from rollcast.store.policies import PolicyRef, VersionRecord
from rollcast.store.records import UnreadableError
from rollcast.store.store import Store
from rollcast.utils.logs import log_context
from rollcast.utils.model import FrozenModel

log = logging.getLogger(__name__)

_MAX_CONCURRENT_READS = 8


class Job(FrozenModel):
    """A job as the API shows it."""

    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    created_at: datetime
    ended_at: datetime | None
    spec: JobSpec
    versions: dict[str, str]
    runs: int
    progress: Progress
    error: str | None
    result: Result | None


class JobManager:
    """Presents the jobs in the store and on the queue as one collection."""

    def __init__(
        self, store: Store, queue: JobQueue, allow_list: AllowList, limits: Limits
    ) -> None:
        self._policies, self._jobs = store.policies, store.jobs
        self._queue = queue
        self._allow_list, self._limits = allow_list, limits

    def submit(self, spec: JobSpec, idempotency_key: str | None = None) -> Job:
        """Validate a job, tie it to the current versions of its policies, store it and queue it.

        A stored job always ends. An idempotency key that has been used returns its earlier job.
        """
        key = sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None
        if key and (earlier_id := self._jobs.claimed_by(key)):
            with suppress(NotFoundError):  # If that request was cut short, this completes it.
                return self._idempotent_replay(earlier_id, spec)
        versions = self._validate(spec)
        job_id = self._jobs.claim(key, new_job_id()) if key else new_job_id()
        document = spec.model_dump(mode="json")
        record = JobRecord(id=job_id, spec=document, versions=versions, key=key)
        if not self._jobs.create(record):
            return self._idempotent_replay(job_id, spec)
        with log_context(job_id=job_id), suppress(UnavailableError):  # The reconciler retries.
            log.info("The job is accepted")
            self._queue.enqueue(job_id, self._limits.max_job_seconds)
        return _to_job(record, None, Progress())

    def get(self, job_id: str) -> Job:
        """Return a job with its progress or its outcome, or raise `NotFoundError`."""
        outcome = self._jobs.outcome(job_id)
        record = self._jobs.get(job_id)
        progress = self._queue.progress(job_id) if record.runs and not outcome else Progress()
        return _to_job(record, outcome, progress)

    def page(self, limit: int, before: str | None) -> tuple[list[Job], str | None]:
        """List jobs, newest first. Also return the next page's `before`, if there may be one."""
        ids = list(islice(self._jobs.ids(before), limit))
        with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as threads:
            jobs = list(filter(None, threads.map(self._get_if_readable, ids)))
        return jobs, ids[-1] if len(ids) == limit else None

    def cancel(self, job_id: str) -> Job:
        """Cancel a job. One that has already ended stays as it is."""
        self._jobs.get(job_id)  # An unknown job is refused before it is given an outcome.
        if self._jobs.finish(job_id, JobOutcome(status="cancelled")):
            self._queue.cancel(job_id)
            self._queue.increment(cancelled=1)
        return self.get(job_id)

    def remove(self, job_id: str) -> None:
        """Remove a job and its files, after cancelling it if it has not ended."""
        if not self._jobs.outcome(job_id):  # Ended jobs need no write, so a full disk can be freed.
            self.cancel(job_id)
        self._jobs.remove(job_id)

    def result(self, job_id: str) -> Result:
        """Return a job's result, or raise `ConflictError` unless it has succeeded."""
        job = self.get(job_id)
        if job.result is None:
            raise ConflictError(f"The job {job_id} has no files: its status is {job.status}.")
        return job.result

    def file(self, job_id: str, name: str) -> StoredFile:
        """Find a file that a job made, or raise `ConflictError` unless it has succeeded."""
        self.result(job_id)
        return self._jobs.file(job_id, name)

    def _validate(self, spec: JobSpec) -> dict[str, str]:
        """Refuse a job that is known to fail. Return the version of each policy that it names."""
        records = self._resolve_policies(spec.within(self._limits))
        manifests = {name: record.manifest for name, record in records.items()}
        validate_job(spec, manifests, self._allow_list, self._limits)
        if self._queue.depth() >= self._limits.max_queued_jobs:
            raise OverloadedError(
                f"The queue is at its limit of {self._limits.max_queued_jobs:,} jobs "
                "(--max-queued-jobs). Try again later."
            )
        return {name: record.version for name, record in records.items()}

    def _idempotent_replay(self, job_id: str, spec: JobSpec) -> Job:
        if (job := self.get(job_id)).spec != spec:
            raise InvalidInputError(
                f"This Idempotency-Key was used for another job, {job_id}.", field="Idempotency-Key"
            )
        return job

    def _get_if_readable(self, job_id: str) -> Job | None:
        with suppress(NotFoundError, UnreadableError):
            return self.get(job_id)
        return None

    def _resolve_policies(self, spec: JobSpec) -> dict[str, VersionRecord]:
        named = [("policy", spec.policy), *(("compare", text) for text in spec.compare)]
        if spec.reward_model is not None:
            named.append(("reward_model", spec.reward_model))
        records = {}
        for field, text in named:
            try:
                ref = PolicyRef.parse(text)
                records[text] = self._policies.describe(ref.name, self._policies.resolve(ref))
            except (NotFoundError, InvalidInputError) as error:
                if text != RANDOM or field == "reward_model":  # Random play needs no stored policy.
                    error.field = field
                    raise
        return records


def _to_job(record: JobRecord, outcome: JobOutcome | None, progress: Progress) -> Job:
    result = Result.model_validate(outcome.result) if outcome and outcome.result else None
    if result:
        count, steps = len(result.episodes), sum(episode.steps for episode in result.episodes)
        progress = Progress(episodes=count, of_episodes=count, steps=steps)
    return Job(
        id=record.id,
        status=outcome.status if outcome else "running" if record.runs else "queued",
        created_at=record.created_at,
        ended_at=outcome.ended_at if outcome else None,
        spec=JobSpec.model_validate(record.spec),
        versions=record.versions,
        runs=record.runs,
        progress=progress,
        error=outcome.error if outcome else None,
        result=result,
    )
