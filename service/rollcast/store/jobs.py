"""Job records and the files that jobs make."""

import re
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from rollcast.errors import NotFoundError
from rollcast.store.blobs import Blobs
from rollcast.store.records import Record

_ID = re.compile(r"[0-9a-f]{24}")


class Submission(Record):
    id: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    spec: dict[str, Any]
    versions: dict[str, str]
    """The version that each policy in `spec` meant at submission."""
    runs: int = 0


class Outcome(Record):
    """Written once: whoever writes it first has ended the job."""

    status: Literal["succeeded", "failed", "cancelled"]
    ended_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    error: str | None = None
    result: dict[str, Any] | None = None
    run: str | None = None
    """The folder that holds the files of the run that succeeded."""


class StoredFile(NamedTuple):
    blobs: Blobs
    key: str
    size: int

    def read(self, start: int, end: int) -> Iterator[bytes]:
        return self.blobs.stream(self.key, start, end)


def new_job_id() -> str:
    """Milliseconds since 1970, then random digits, so that ids sort by age."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.randbits(52):013x}"


class JobStore:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def save(self, submission: Submission) -> None:
        self._blobs.put(f"{_folder(submission.id)}/job.json", submission.to_bytes())

    def submission(self, job_id: str) -> Submission:
        found = Submission.read(self._blobs, f"{_folder(job_id)}/job.json")
        if found is None:
            raise _not_found(job_id)
        return found

    def outcome(self, job_id: str) -> Outcome | None:
        return Outcome.read(self._blobs, f"{_folder(job_id)}/outcome.json")

    def end(self, job_id: str, outcome: Outcome) -> bool:
        """False if the job had already ended, in which case that outcome stands."""
        return self._blobs.create(f"{_folder(job_id)}/outcome.json", outcome.to_bytes())

    def succeed(self, job_id: str, result: dict[str, Any], files: Path) -> None:
        """Publish a folder of files. They are out of sight until the outcome points at them."""
        run = f"run-{secrets.token_hex(4)}"
        keys = {f"{_folder(job_id)}/{run}/{file.name}": file for file in files.iterdir()}
        for key, file in keys.items():
            self._blobs.put(key, file)
        if not self.end(job_id, Outcome(status="succeeded", result=result, run=run)):
            self._blobs.delete(*keys)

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
        self._blobs.delete(*self._blobs.keys(_folder(job_id)))


def _folder(job_id: str) -> str:
    """Ids are spread over folders of about five hours and one minute, to keep listings short."""
    if not _ID.fullmatch(job_id):
        raise _not_found(job_id)
    return f"jobs/{job_id[:5]}/{job_id[5:7]}/{job_id}"


def _not_found(job_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job {job_id[:80]!r}.", field="id")
