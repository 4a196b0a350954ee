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
from rollcast.store.records import Record, UnreadableError
from rollcast.utils.offload import MAX_INLINE_BYTES, Call, call_here

ID_PATTERN = re.compile(r"[0-9a-f]{24}")
"""A job's id, or a recording's. The first 11 digits are the milliseconds since 1970."""

_OPEN_FOLDER = "open"
_PARTS_FOLDER = "parts"
_MAX_CACHED_OUTCOMES = 512


class JobRecord(Record):
    """A job as it was submitted."""

    id: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    spec: dict[str, Any]
    versions: dict[str, str]
    """The version that each policy in `spec` meant when the job was accepted."""
    runs: int = 0
    """Only workers of earlier releases count their runs here. Newer ones write `JobRuns`."""
    key: str | None = None
    """The SHA-256 of its idempotency key."""


class JobRuns(Record):
    """How often a worker has started a job, and when it last did.

    It is apart from the job's record, because rewriting that could bring back a removed job.
    """

    runs: int
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class JobOutcome(Record):
    """How a job ended. It is written once, so whoever writes it first has ended the job."""

    status: Literal["succeeded", "failed", "cancelled"]
    ended_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    error: str | None = None
    result: dict[str, Any] | None = None
    run: str | None = None
    """The folder that holds the files of the run that succeeded."""


class StoredFile(NamedTuple):
    """A file that a job made."""

    objects: ObjectStore
    key: str
    size: int

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """Stream the bytes from `start` up to `end`."""
        return self.objects.stream(self.key, start, end)


class _Claim(Record):
    job: str


def new_job_id() -> str:
    """Make an id that sorts by age: the milliseconds since 1970 in hex, then random digits."""
    return id_prefix_at(time.time()) + f"{secrets.randbits(52):013x}"


def id_prefix_at(timestamp: float) -> str:
    """Return the start of the ids made at this time, which sorts after all earlier ids."""
    return f"{max(0, int(timestamp * 1000)):011x}"


def id_timestamp(job_id: str) -> float:
    """Return when a job's or a recording's id was made, in seconds since 1970."""
    return int(job_id[:11], 16) / 1000


def job_age(job_id: str) -> float:
    """Return the seconds since a job was submitted."""
    return time.time() - id_timestamp(job_id)


class JobStore:
    """The jobs in a store: their records, outcomes, files and idempotency keys.

    A job is listed as open from before its record is written until after its outcome is, so the
    reconciler finds whatever a killed process left unfinished.
    """

    def __init__(self, objects: ObjectStore, offload: Call = call_here) -> None:
        self._objects, self.offload = objects, offload
        self._large_outcomes: dict[str, tuple[int, JobOutcome]] = {}

    def claim(self, key: str, job_id: str) -> str:
        """Claim an idempotency key for a job. Return the id of the job that claimed it first."""
        self._objects.create(_claim_key(key), _Claim(job=job_id).to_bytes())
        return self.claimed_by(key) or job_id

    def claimed_by(self, key: str) -> str | None:
        """Return the id of the job that has claimed an idempotency key, if any."""
        claim = _Claim.read(self._objects, _claim_key(key))
        return claim.job if claim else None

    def create(self, record: JobRecord) -> bool:
        """Store a new job as open. Return False if there is already a job with its id."""
        self._objects.put(f"{_OPEN_FOLDER}/{record.id}", Record().to_bytes())
        return self._objects.create(_record_key(record.id), record.to_bytes())

    def open_ids(self) -> list[str]:
        """List the open jobs, oldest first."""
        names = (key.rpartition("/")[2] for key in self._objects.keys(_OPEN_FOLDER))
        return [name for name in names if ID_PATTERN.fullmatch(name)]

    def runs(self, record: JobRecord) -> JobRuns:
        """Return how often a job has been started."""
        found = JobRuns.read(self._objects, f"{_folder(record.id)}/runs.json")
        return found if found and found.runs >= record.runs else JobRuns(runs=record.runs)

    def count_run(self, record: JobRecord) -> JobRuns:
        """Note that a worker starts a job now."""
        runs = JobRuns(runs=self.runs(record).runs + 1)
        self._objects.put(f"{_folder(record.id)}/runs.json", runs.to_bytes())
        return runs

    def add_part(self, job_id: str, file: Path) -> None:
        """Keep the episodes of one range until the job ends."""
        self._objects.put(f"{_folder(job_id)}/{_PARTS_FOLDER}/{file.name}", file)

    def part_names(self, job_id: str) -> list[str]:
        keys = self._objects.keys(f"{_folder(job_id)}/{_PARTS_FOLDER}")
        return [key.rpartition("/")[2] for key in keys]

    def fetch_part(self, job_id: str, folder: Path, name: str) -> Path:
        """Copy a part into a local folder."""
        if (data := self._objects.get(f"{_folder(job_id)}/{_PARTS_FOLDER}/{name}")) is None:
            raise UnavailableError(f"The part {name} has gone from the store.")
        (path := folder / name).write_bytes(data)
        return path

    def exists(self, job_id: str) -> bool:
        return self._objects.size(_record_key(job_id)) is not None

    def is_open(self, job_id: str) -> bool:
        """Whether a job exists and has not ended, even if its records cannot be read."""
        return self._objects.size(_outcome_key(job_id)) is None and self.exists(job_id)

    def get(self, job_id: str) -> JobRecord:
        """Return a job's record, or raise `NotFoundError`."""
        record = JobRecord.read(self._objects, _record_key(job_id))
        if record is None:
            raise _not_found(job_id)
        return record

    def outcome(self, job_id: str) -> JobOutcome | None:
        """Return how a job ended, or None. A large result comes with no episodes."""
        key = _outcome_key(job_id)
        if (known := self._large_outcomes.get(key)) and known[0] == self._objects.size(key):
            return known[1]
        if (data := self._objects.get(key)) is None:
            return None
        if len(data) <= MAX_INLINE_BYTES:
            return JobOutcome.parse(data, key)
        outcome = self.offload(_without_episodes, data, key)
        if len(self._large_outcomes) >= _MAX_CACHED_OUTCOMES:
            self._large_outcomes = {}
        self._large_outcomes[key] = len(data), outcome
        return outcome

    def outcome_bytes(self, job_id: str) -> tuple[bytes, str]:
        """Return an ended job's whole outcome, unparsed, and its key."""
        if (data := self._objects.get(key := _outcome_key(job_id))) is None:
            raise _not_found(job_id)
        return data, key

    def finish(self, job_id: str, outcome: JobOutcome) -> bool:
        """End a job. Return False if it had already ended, in which case that outcome stands."""
        is_first = self._objects.create(_outcome_key(job_id), outcome.to_bytes())
        with suppress(UnavailableError):  # It then stays open, and the reconciler cleans up.
            self.cleanup(job_id)
        return is_first

    def cleanup(self, job_id: str) -> None:
        """Delete the unused files of a job that has ended or been removed, and its open marker."""
        folder = _folder(job_id)
        if not self.exists(job_id):
            self._objects.delete_folder(folder)
        with suppress(UnreadableError):  # Nothing then tells which run is in use, so all stay.
            outcome = self.outcome(job_id)
            for run in self._objects.folders(folder):
                if outcome and run != outcome.run:
                    self._objects.delete_folder(f"{folder}/{run}")
        self._objects.delete(f"{_OPEN_FOLDER}/{job_id}")

    def publish(self, job_id: str, result: dict[str, Any], files: Path) -> bool:
        """End a job as succeeded, with a folder of files. Return False if it had already ended.

        The files are invisible until the outcome names their folder.
        """
        run = f"run-{secrets.token_hex(4)}"
        try:
            for file in files.iterdir():
                self._objects.put(f"{_folder(job_id)}/{run}/{file.name}", file)
        except UnavailableError:
            with suppress(UnavailableError):  # On a full disk, this makes room for an outcome.
                self._objects.delete_folder(f"{_folder(job_id)}/{run}")
            raise
        return self.finish(job_id, JobOutcome(status="succeeded", result=result, run=run))

    def file(self, job_id: str, name: str) -> StoredFile:
        """Find a published file, or raise `NotFoundError`."""
        outcome = self.outcome(job_id)
        key = f"{_folder(job_id)}/{outcome and outcome.run}/{name}"
        size = self._objects.size(key)
        if size is None:
            raise NotFoundError(f"The job {job_id} has no {name}.")
        return StoredFile(self._objects, key, size)

    def ids(self, before: str | None = None) -> Iterator[str]:
        """Yield the ids below `before`, newest first, listing folders only as they are reached."""
        last = before or "g"  # It sorts after every hex digit.
        for hours in reversed(self._objects.folders("jobs")):
            for minute in reversed(self._objects.folders(f"jobs/{hours}") if hours <= last else []):
                folder = f"jobs/{hours}/{minute}"
                found = self._objects.folders(folder) if hours + minute <= last else []
                yield from (
                    each for each in reversed(found) if each < last and ID_PATTERN.fullmatch(each)
                )

    def remove(self, job_id: str) -> None:
        """Remove a job. Its record goes before its files, so it is never seen without them."""
        with suppress(NotFoundError, UnreadableError):
            if key := self.get(job_id).key:
                self._objects.delete(_claim_key(key))
        self._objects.delete(_record_key(job_id))
        self.cleanup(job_id)


def _without_episodes(data: bytes, key: str) -> JobOutcome:
    outcome = JobOutcome.parse(data, key)
    result = outcome.result and outcome.result | {"episodes": []}
    return outcome.model_copy(update={"result": result})


def _folder(job_id: str) -> str:
    """Return a job's folder. Its parents span about 5 hours and 1 minute, for short listings."""
    if not ID_PATTERN.fullmatch(job_id):
        raise _not_found(job_id)
    return f"jobs/{job_id[:5]}/{job_id[5:7]}/{job_id}"


def _record_key(job_id: str) -> str:
    return f"{_folder(job_id)}/job.json"


def _outcome_key(job_id: str) -> str:
    return f"{_folder(job_id)}/outcome.json"


def _claim_key(key: str) -> str:
    return f"keys/{key[:2]}/{key}.json"


def _not_found(job_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job {job_id[:80]!r}.", field="id")
