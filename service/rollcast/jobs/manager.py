"""Submitting and following jobs: the store and the queue, seen as one."""

import logging
from collections.abc import Iterator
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
from rollcast.store.policies import PolicyRef, Version
from rollcast.store.records import UnreadableError
from rollcast.store.store import Store
from rollcast.utils.logs import log_context
from rollcast.utils.model import FrozenModel

log = logging.getLogger(__name__)

_READS_AT_ONCE = 8


class Job(FrozenModel):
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
    def __init__(
        self, store: Store, queue: JobQueue, allow_list: AllowList, limits: Limits
    ) -> None:
        self._policies, self._jobs = store.policies, store.jobs
        self._queue = queue
        self._allow_list, self._limits = allow_list, limits

    def submit(self, spec: JobSpec, idempotency_key: str | None = None) -> Job:
        """Once the store has it, the job will end. It is tied to today's versions."""
        key = sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None
        if key and (earlier := self._jobs.claimed(key)):
            with suppress(NotFoundError):  # Otherwise that submission was cut short.
                return self._repeated(earlier, spec)
        versions = self._admit(spec)
        job_id = self._jobs.claim(key, new_job_id()) if key else new_job_id()
        document = spec.model_dump(mode="json")
        submission = JobRecord(id=job_id, spec=document, versions=versions, key=key)
        if not self._jobs.open(submission):
            return self._repeated(job_id, spec)
        with log_context(job_id=job_id), suppress(UnavailableError):  # The keeper will queue it.
            log.info("The job is accepted")
            self._queue.add(job_id, self._limits.max_job_seconds)
        return _view(submission, None, Progress())

    def get(self, job_id: str) -> Job:
        outcome = self._jobs.outcome(job_id)
        submission = self._jobs.submission(job_id)
        is_running = submission.runs and not outcome
        return _view(
            submission, outcome, self._queue.progress(job_id) if is_running else Progress()
        )

    def page(self, limit: int, before: str | None) -> tuple[list[Job], str | None]:
        """Newest first, and the `before` of the next page while there may be one."""
        ids = list(islice(self._jobs.ids(before), limit))
        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            jobs = list(filter(None, threads.map(self._get_if_readable, ids)))
        return jobs, ids[-1] if len(ids) == limit else None

    def cancel(self, job_id: str) -> Job:
        """A job that has already ended stays as it is."""
        self._jobs.submission(job_id)
        if self._jobs.end(job_id, JobOutcome(status="cancelled")):
            self._queue.withdraw(job_id)
            self._queue.count(cancelled=1)
        return self.get(job_id)

    def remove(self, job_id: str) -> None:
        if not self._jobs.outcome(job_id):  # So that a full disk can still be cleared.
            self.cancel(job_id)
        self._jobs.remove(job_id)

    def result(self, job_id: str) -> Result:
        job = self.get(job_id)
        if job.result is None:
            raise ConflictError(f"The job {job_id} has no files: its status is {job.status}.")
        return job.result

    def file(self, job_id: str, name: str) -> StoredFile:
        self.result(job_id)
        return self._jobs.file(job_id, name)

    def _admit(self, spec: JobSpec) -> dict[str, str]:
        """Refuse now whatever can be known to fail. Gives the version of each name in it."""
        records = dict(self._named_by(spec.within(self._limits)))
        manifests = {name: record.manifest for name, record in records.items()}
        validate_job(spec, manifests, self._allow_list, self._limits)
        if self._queue.depth() >= self._limits.max_queued_jobs:
            raise OverloadedError(
                f"The queue is at its limit of {self._limits.max_queued_jobs:,} jobs "
                "(--max-queued-jobs). Try again later."
            )
        return {name: record.version for name, record in records.items()}

    def _repeated(self, job_id: str, spec: JobSpec) -> Job:
        if (job := self.get(job_id)).spec != spec:
            raise InvalidInputError(
                f"This Idempotency-Key was used for another job, {job_id}.", field="Idempotency-Key"
            )
        return job

    def _get_if_readable(self, job_id: str) -> Job | None:
        with suppress(NotFoundError, UnreadableError):
            return self.get(job_id)
        return None

    def _named_by(self, spec: JobSpec) -> Iterator[tuple[str, Version]]:
        named = [("policy", spec.policy), *(("compare", text) for text in spec.compare)]
        if spec.reward_model is not None:
            named.append(("reward_model", spec.reward_model))
        for field, text in named:
            try:
                reference = PolicyRef.parse(text)
                yield (
                    text,
                    self._policies.describe(reference.name, self._policies.resolve(reference)),
                )
            except (NotFoundError, InvalidInputError) as error:
                if text != RANDOM or field == "reward_model":
                    error.field = field
                    raise


def _view(submission: JobRecord, outcome: JobOutcome | None, progress: Progress) -> Job:
    result = Result.model_validate(outcome.result) if outcome and outcome.result else None
    if result:
        count, steps = len(result.episodes), sum(episode.steps for episode in result.episodes)
        progress = Progress(episodes=count, of_episodes=count, steps=steps)
    return Job(
        id=submission.id,
        status=outcome.status if outcome else "running" if submission.runs else "queued",
        created_at=submission.created_at,
        ended_at=outcome.ended_at if outcome else None,
        spec=JobSpec.model_validate(submission.spec),
        versions=submission.versions,
        runs=submission.runs,
        progress=progress,
        error=outcome.error if outcome else None,
        result=result,
    )
