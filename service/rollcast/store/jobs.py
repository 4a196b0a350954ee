"""Job records and the files that jobs make."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from rollcast.errors import NotFoundError, UnavailableError
from rollcast.store.objects import ObjectStore
from rollcast.store.records import Record

_ID = re.compile(r"[0-9a-f]{24}")
_OPEN = "open"


class JobRecord(Record):
    id: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    spec: dict[str, Any]
    versions: dict[str, str]
    """The version that each policy in `spec` meant at submission."""
    runs: int = 0
    key: str | None = None
    """The SHA-256 of its idempotency key."""


class JobOutcome(Record):
    """Written once: whoever writes it first has ended the job."""

    status: Literal["succeeded", "failed", "cancelled"]
    ended_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    error: str | None = None
    result: dict[str, Any] | None = None
    run: str | None = None
    """The folder that holds the files of the run that succeeded."""


class StoredFile(NamedTuple):
    blobs: ObjectStore
    key: str
    size: int

    def read(self, start: int, end: int) -> Iterator[bytes]:
        return self.blobs.stream(self.key, start, end)


class _Claim(Record):
    job: str


def new_job_id() -> str:
    """Milliseconds since 1970, then random digits, so that ids sort by age."""
    return first_id_at(time.time()) + f"{secrets.randbits(52):013x}"


def first_id_at(seconds: float) -> str:
    return f"{max(0, int(seconds * 1000)):011x}"


def age_of(job_id: str) -> float:
    return time.time() - int(job_id[:11], 16) / 1000


class JobStore:
    """A job is open from before its record is written until after its outcome is."""

    def __init__(self, blobs: ObjectStore) -> None:
        self._blobs = blobs

    def claim(self, key: str, job_id: str) -> str:
        """The job that an idempotency key stands for: this one, if it is the first to ask."""
        self._blobs.create(_claim_key(key), _Claim(job=job_id).to_bytes())
        return self.claimed(key) or job_id

    def claimed(self, key: str) -> str | None:
        claim = _Claim.read(self._blobs, _claim_key(key))
        return claim.job if claim else None

    def open(self, submission: JobRecord) -> bool:
        """False if there is already a job with its id."""
        self._blobs.put(f"{_OPEN}/{submission.id}", Record().to_bytes())
        return self._blobs.create(f"{_folder(submission.id)}/job.json", submission.to_bytes())

    def open_ids(self) -> list[str]:
        """Oldest first."""
        names = (key.rpartition("/")[2] for key in self._blobs.keys(_OPEN))
        return [name for name in names if _ID.fullmatch(name)]

    def save(self, submission: JobRecord) -> None:
        self._blobs.put(f"{_folder(submission.id)}/job.json", submission.to_bytes())

    def submission(self, job_id: str) -> JobRecord:
        found = JobRecord.read(self._blobs, f"{_folder(job_id)}/job.json")
        if found is None:
            raise _not_found(job_id)
        return found

    def outcome(self, job_id: str) -> JobOutcome | None:
        return JobOutcome.read(self._blobs, f"{_folder(job_id)}/outcome.json")

    def end(self, job_id: str, outcome: JobOutcome) -> bool:
        """False if the job had already ended, in which case that outcome stands."""
        is_first = self._blobs.create(f"{_folder(job_id)}/outcome.json", outcome.to_bytes())
        with suppress(UnavailableError):  # While it is open, the keeper will come back to it.
            self.close(job_id)
        return is_first

    def close(self, job_id: str) -> None:
        """Clear up after a job that has an outcome, or has been removed."""
        folder, outcome = _folder(job_id), self.outcome(job_id)
        if self._blobs.size(f"{folder}/job.json") is None:
            self._blobs.delete_folder(folder)
        for run in self._blobs.folders(folder):
            if outcome and run != outcome.run:
                self._blobs.delete_folder(f"{folder}/{run}")
        self._blobs.delete(f"{_OPEN}/{job_id}")

    def succeed(self, job_id: str, result: dict[str, Any], files: Path) -> bool:
        """Publish a folder of files. They are out of sight until the outcome points at them."""
        run = f"run-{secrets.token_hex(4)}"
        try:
            for file in files.iterdir():
                self._blobs.put(f"{_folder(job_id)}/{run}/{file.name}", file)
        except UnavailableError:
            with suppress(UnavailableError):  # On a full disk, this makes room to say so.
                self._blobs.delete_folder(f"{_folder(job_id)}/{run}")
            raise
        return self.end(job_id, JobOutcome(status="succeeded", result=result, run=run))

    def file(self, job_id: str, name: str) -> StoredFile:
        outcome = self.outcome(job_id)
        key = f"{_folder(job_id)}/{outcome and outcome.run}/{name}"
        size = self._blobs.size(key)
        if size is None:
            raise NotFoundError(f"The job {job_id} has no {name}.")
        return StoredFile(self._blobs, key, size)

    def ids(self, before: str | None = None) -> Iterator[str]:
        """Newest first, reading only the folders that are reached."""
        last = before or "g"
        for hours in reversed(self._blobs.folders("jobs")):
            for minute in reversed(self._blobs.folders(f"jobs/{hours}") if hours <= last else []):
                folder = f"jobs/{hours}/{minute}"
                found = self._blobs.folders(folder) if hours + minute <= last else []
                yield from (job_id for job_id in reversed(found) if job_id < last)

    def remove(self, job_id: str) -> None:
        """The record goes first, so that nobody sees the job without its files."""
        with suppress(NotFoundError):
            if key := self.submission(job_id).key:
                self._blobs.delete(_claim_key(key))
        self._blobs.delete(f"{_folder(job_id)}/job.json")
        self.close(job_id)


def _folder(job_id: str) -> str:
    """Ids are spread over folders of about five hours and one minute, to keep listings short."""
    if not _ID.fullmatch(job_id):
        raise _not_found(job_id)
    return f"jobs/{job_id[:5]}/{job_id[5:7]}/{job_id}"


def _claim_key(key: str) -> str:
    return f"keys/{key[:2]}/{key}.json"


def _not_found(job_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job {job_id[:80]!r}.", field="id")
