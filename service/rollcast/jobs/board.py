"""Submitting and following jobs: the store and the queue, seen as one."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Literal

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    RollcastError,
    UnavailableError,
)
from rollcast.jobs.plan import plan_environments
from rollcast.jobs.queue import JobQueue
from rollcast.jobs.result import Progress, Result
from rollcast.jobs.sizes import check_size_ahead
from rollcast.jobs.spec import RANDOM, JobSpec
from rollcast.settings import Limits, Model, Trust
from rollcast.store.jobs import Outcome, StoredFile, Submission, new_job_id
from rollcast.store.policies import Reference, Version
from rollcast.store.store import Store


class Job(Model):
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


class JobBoard:
    def __init__(self, store: Store, queue: JobQueue, trust: Trust, limits: Limits) -> None:
        self._policies, self._jobs = store.policies, store.jobs
        self.queue = queue
        self._trust, self._limits = trust, limits

    def submit(self, spec: JobSpec) -> Job:
        """Refuse now whatever can be known to fail. The job is tied to today's version."""
        records = dict(self._named_by(spec.within(self._limits)))
        manifests = {name: record.manifest for name, record in records.items()}
        environments = plan_environments(spec, manifests, self._trust)
        check_size_ahead(spec, environments[spec.policy], self._trust, self._limits)
        if self.queue.depth() >= self._limits.max_queued_jobs:
            raise UnavailableError(
                f"The queue is at its limit of {self._limits.max_queued_jobs:,} jobs "
                "(--max-queued-jobs). Try again later."
            )
        versions = {name: record.version for name, record in records.items()}
        submission = Submission(
            id=new_job_id(), spec=spec.model_dump(mode="json"), versions=versions
        )
        self._jobs.save(submission)
        try:
            self.queue.add(submission.id, self._limits.max_job_seconds)
        except RollcastError:
            self._jobs.remove(submission.id)
            raise
        return _view(submission, None, Progress())

    def get(self, job_id: str) -> Job:
        outcome = self._jobs.outcome(job_id)
        submission = self._jobs.submission(job_id)
        if outcome is None and (reason := self.queue.reason_given_up(job_id)):
            self._jobs.end(job_id, Outcome(status="failed", error=reason))
            outcome = self._jobs.outcome(job_id)
        return _view(submission, outcome, Progress() if outcome else self.queue.progress(job_id))

    def page(self, limit: int, before: str | None) -> list[Job]:
        jobs = []
        for job_id in islice(self._jobs.ids(before), limit):
            try:
                jobs.append(self.get(job_id))
            except NotFoundError:  # It was removed just now.
                continue
        return jobs

    def cancel(self, job_id: str) -> Job:
        """A job that has already ended stays as it is."""
        self._jobs.submission(job_id)
        if self._jobs.end(job_id, Outcome(status="cancelled")):
            self.queue.withdraw(job_id)
        return self.get(job_id)

    def remove(self, job_id: str) -> None:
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

    def _named_by(self, spec: JobSpec) -> Iterator[tuple[str, Version]]:
        named = [("policy", spec.policy), *(("compare", text) for text in spec.compare)]
        if spec.reward_model is not None:
            named.append(("reward_model", spec.reward_model))
        for field, text in named:
            try:
                reference = Reference.parse(text)
                yield (
                    text,
                    self._policies.describe(reference.name, self._policies.resolve(reference)),
                )
            except (NotFoundError, InvalidInputError) as error:
                if text != RANDOM or field == "reward_model":
                    error.field = field
                    raise


def _view(submission: Submission, outcome: Outcome | None, progress: Progress) -> Job:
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
