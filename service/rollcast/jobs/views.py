"""Jobs as the API shows them, made from their records."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, ValidationError
from pydantic_core import to_json

from rollcast.errors import format_error
from rollcast.rendering.result import EpisodeResult, Progress, Result
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.tables import as_csv
from rollcast.store.jobs import JobOutcome, JobRecord, id_timestamp
from rollcast.store.records import UnreadableError
from rollcast.utils.model import FrozenModel

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Job(FrozenModel):
    """A job as the API shows it."""

    id: str
    status: Status
    created_at: datetime
    ended_at: datetime | None
    spec: JobSpec
    versions: dict[str, str]
    runs: int
    progress: Progress
    error: str | None
    result: Result | None

    @property
    def lacks_episodes(self) -> bool:
        """Whether its episodes were left out for their size. `JobManager` gives them as text."""
        return self.result is not None and not self.result.episodes


class UnreadableJob(FrozenModel):
    """A list's entry for a job whose records are damaged or of a newer format."""

    id: str
    status: Literal["unreadable"] = "unreadable"
    created_at: datetime
    ended_at: None = None
    spec: None = None
    versions: dict[str, str] = Field(default_factory=dict)
    runs: int = 0
    progress: Progress = Field(default_factory=Progress)
    error: str
    result: None = None


def to_job(record: JobRecord, runs: int, outcome: JobOutcome | None, progress: Progress) -> Job:
    """Put a job's stored records and its progress together."""
    result = _result(outcome, record.id) if outcome and outcome.result else None
    if result:
        count = sum(each.episodes for each in result.ranking)
        steps = sum(round(each.episodes * each.mean_steps) for each in result.ranking)
        progress = Progress(episodes=count, of_episodes=count, steps=steps)
    return Job(
        id=record.id,
        status=outcome.status if outcome else "running" if runs else "queued",
        created_at=record.created_at,
        ended_at=outcome.ended_at if outcome else None,
        spec=spec_of(record),
        versions=record.versions,
        runs=runs,
        progress=progress,
        error=outcome.error if outcome else None,
        result=result,
    )


def to_unreadable_job(job_id: str, error: UnreadableError) -> UnreadableJob:
    """Describe a job from its id alone."""
    created_at = datetime.fromtimestamp(id_timestamp(job_id), UTC)
    return UnreadableJob(id=job_id, created_at=created_at, error=str(error))


def spec_of(record: JobRecord) -> JobSpec:
    """A job's spec, without fields that this release does not know. A worker refuses those."""
    with _as_unreadable(record.id):
        return JobSpec.model_validate(record.spec, extra="ignore")


def episodes_json(outcome: bytes, key: str) -> bytes:
    """A stored outcome's episodes as JSON. It takes bytes, to suit a helper process."""
    return to_json(_episodes(outcome, key))


def episodes_csv(outcome: bytes, key: str) -> bytes:
    """A stored outcome's episodes as CSV. It takes bytes, to suit a helper process."""
    return as_csv(_episodes(outcome, key)).encode()


def _episodes(outcome: bytes, key: str) -> list[EpisodeResult]:
    return _result(JobOutcome.parse(outcome, key), key).episodes


def _result(outcome: JobOutcome, name: str) -> Result:
    with _as_unreadable(name):
        return Result.model_validate(outcome.result, extra="ignore")


@contextmanager
def _as_unreadable(name: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise UnreadableError(
            f"The job {name} in the store is damaged, or needs a newer Rollcast: "
            f"{format_error(error)}"
        ) from None
