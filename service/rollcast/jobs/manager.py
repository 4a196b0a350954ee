"""The job manager, through which the API submits, reads, cancels and removes jobs."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from itertools import islice

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
    UnavailableError,
)
from rollcast.jobs import views
from rollcast.jobs.queue import JobQueue
from rollcast.jobs.views import Job, UnreadableJob, spec_of, to_job, to_unreadable_job
from rollcast.rendering.agreement import check_replay
from rollcast.rendering.ranges import parts_named, total_progress
from rollcast.rendering.result import Progress, Result
from rollcast.rendering.spec import RANDOM, JobSpec
from rollcast.rendering.tables import as_csv
from rollcast.rendering.validation import validate_job
from rollcast.settings import AllowList, Limits
from rollcast.store.jobs import JobOutcome, JobRecord, StoredFile, new_job_id
from rollcast.store.objects import MAX_CONCURRENT_READS
from rollcast.store.policies import PolicyRef, VersionRecord
from rollcast.store.records import UnreadableError
from rollcast.store.store import Store
from rollcast.utils.logs import log_context

log = logging.getLogger(__name__)

_MAX_SCANNED_JOBS = 1000


class JobManager:
    """Presents the jobs in the store and on the queue as one collection."""

    def __init__(
        self, store: Store, queue: JobQueue, allow_list: AllowList, limits: Limits
    ) -> None:
        self._policies, self._jobs, self._recordings = store.policies, store.jobs, store.recordings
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
        if (video := spec.video) and video.enlarge and video.overlays:
            # An older worker would refuse `enlarge`, and having no size says the same.
            del document["video"]["enlarge"], document["video"]["scale"]
        record = JobRecord(id=job_id, spec=document, versions=versions, key=key)
        if not self._jobs.create(record):
            return self._idempotent_replay(job_id, spec)
        with log_context(job_id=job_id), suppress(UnavailableError):  # The reconciler retries.
            log.info("The job is accepted")
            self._queue.enqueue(job_id, self._limits.max_job_seconds, spec.size)
        return to_job(record, 0, None, Progress())

    def get(self, job_id: str) -> Job:
        """Return a job with its progress or its outcome, or raise `NotFoundError`."""
        outcome = self._jobs.outcome(job_id)
        record = self._jobs.get(job_id)
        runs, progress = self._jobs.runs(record).runs, Progress()
        if runs and not outcome:
            running = self._queue.progress(job_id)
            parts = parts_named(self._jobs.part_names(job_id))
            progress = total_progress(spec_of(record), parts, running)
        return to_job(record, runs, outcome, progress)

    def episodes_json(self, job_id: str) -> bytes:
        """The list of episodes of a job that `lacks_episodes`."""
        return self._jobs.offload(views.episodes_json, *self._jobs.outcome_bytes(job_id))

    def episodes_csv(self, job_id: str) -> bytes:
        if episodes := self.result(job_id).episodes:
            return as_csv(episodes).encode()
        return self._jobs.offload(views.episodes_csv, *self._jobs.outcome_bytes(job_id))

    def page(
        self, limit: int, before: str | None, policy: str | None = None, status: str | None = None
    ) -> tuple[list[Job | UnreadableJob], str | None]:
        """List jobs, newest first. Also return the next page's `before`, if there may be one.

        With a filter, a page looks at a limited number of jobs, and so may be short.
        """
        jobs: list[Job | UnreadableJob] = []
        ids, seen = self._jobs.ids(before), 0
        with ThreadPoolExecutor(MAX_CONCURRENT_READS) as threads:
            while batch := list(islice(ids, limit)):
                for job_id, job in zip(batch, threads.map(self._get_listed, batch), strict=True):
                    if job and status in (None, job.status) and _uses_policy(job, policy):
                        jobs.append(job)
                    if len(jobs) == limit or (seen := seen + 1) == _MAX_SCANNED_JOBS:
                        return jobs, job_id
        return jobs, None

    def cancel(self, job_id: str) -> Job:
        """Cancel a job. One that has already ended stays as it is."""
        self._cancel_if_open(job_id)
        return self.get(job_id)

    def remove(self, job_id: str) -> None:
        """Remove a job and its files, after cancelling it if it has not ended."""
        with suppress(UnreadableError):  # An unknown job is refused, and a damaged one is not.
            self._jobs.get(job_id)
        self._cancel_if_open(job_id)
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
        recording = None if spec.recording is None else self._recordings.describe(spec.recording)
        if recording:
            with suppress(NotFoundError):  # The result then warns of it.
                recorded = self._policies.describe(recording.policy, recording.version)
                records[recording.reference] = recorded
        manifests = {name: record.manifest for name, record in records.items()}
        if recording:
            check_replay(spec, recording, manifests)
        else:
            validate_job(spec, manifests, self._allow_list, self._limits)
        self._queue.check()
        if self._queue.has_waiting_jobs(self._limits.max_queued_jobs):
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

    def _cancel_if_open(self, job_id: str) -> None:
        """Cancel a job. Nothing is written for an ended one, so a full disk can be freed."""
        if self._jobs.is_open(job_id) and self._jobs.finish(job_id, JobOutcome(status="cancelled")):
            self._queue.cancel(job_id)
            self._queue.increment(cancelled=1)

    def _get_listed(self, job_id: str) -> Job | UnreadableJob | None:
        try:
            return self.get(job_id)
        except UnreadableError as error:
            return to_unreadable_job(job_id, error)
        except NotFoundError:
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


def _uses_policy(job: Job | UnreadableJob, policy: str | None) -> bool:
    """Whether a job uses `policy`: as its spec has it, as a bare name or as `name@version`."""
    for text in job.spec.policies if job.spec else ():
        name = text.partition("@")[0]
        if policy in (text, name, f"{name}@{job.versions.get(text)}"):
            return True
    return policy is None
