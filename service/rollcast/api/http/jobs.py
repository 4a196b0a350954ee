"""The routes under /render-jobs."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from rollcast.api.http.downloads import download
from rollcast.api.http.request_body import documented_json, read_json
from rollcast.errors import NotFoundError
from rollcast.jobs.manager import Job, JobManager
from rollcast.rendering.result import TRACE_FILE, VideoResult, as_csv
from rollcast.rendering.spec import JobSpec
from rollcast.settings import Limits
from rollcast.utils.model import FrozenModel

PREFIX = "/render-jobs"

Range = Annotated[str | None, Header(alias="range")]
Key = Annotated[str | None, Header(max_length=255)]


class JobPage(FrozenModel):
    jobs: list[Job]
    next: str | None
    """The address of the page of older jobs, while there may be any."""


def job_routes(board: JobManager, limits: Limits) -> APIRouter:
    router = APIRouter(prefix=PREFIX, tags=["jobs"])

    def find_video(job_id: str, n: int) -> VideoResult:
        videos = board.result(job_id).videos
        if not 0 <= n < len(videos):
            raise NotFoundError(f"The job {job_id} made {len(videos)} videos, so has no video {n}.")
        return videos[n]

    @router.post("", status_code=202, openapi_extra=documented_json(JobSpec))
    async def submit_job(request: Request, response: Response, idempotency_key: Key = None) -> Job:
        """Sent again with the same Idempotency-Key, it gives the same job."""
        spec = await read_json(request, JobSpec, limits)
        job = await run_in_threadpool(board.submit, spec, idempotency_key)
        response.headers["Location"] = f"{PREFIX}/{job.id}"
        return _with_urls(job)

    @router.get("")
    def list_jobs(
        limit: Annotated[int, Query(ge=1, le=200)] = 50, before: str | None = None
    ) -> JobPage:
        """Newest first."""
        jobs, last = board.page(limit, before)
        more = last and f"{PREFIX}?limit={limit}&before={last}"
        return JobPage(jobs=[_with_urls(job) for job in jobs], next=more)

    @router.get("/{id}")
    def get_job(id: str) -> Job:
        return _with_urls(board.get(id))

    @router.post("/{id}/cancel")
    def cancel_job(id: str) -> Job:
        return _with_urls(board.cancel(id))

    @router.delete("/{id}", status_code=204)
    def remove_job(id: str) -> None:
        board.remove(id)

    @router.get("/{id}/video")
    def get_first_video(id: str, byte_range: Range = None) -> StreamingResponse:
        return get_video(id, 0, byte_range)

    @router.get("/{id}/videos/{n}")
    def get_video(id: str, n: int, byte_range: Range = None) -> StreamingResponse:
        """Counted from 0."""
        return download(board.file(id, find_video(id, n).url), byte_range)

    @router.get("/{id}/poster")
    def get_first_poster(id: str) -> StreamingResponse:
        return get_poster(id, 0)

    @router.get("/{id}/posters/{n}")
    def get_poster(id: str, n: int) -> StreamingResponse:
        """The middle picture of a video, as PNG."""
        return download(board.file(id, str(find_video(id, n).poster)), None)

    @router.get("/{id}/timelines/{n}")
    def get_timeline(id: str, n: int) -> StreamingResponse:
        """A video's episodes as the trace has them, with the second at which each step begins."""
        return download(board.file(id, f"{Path(find_video(id, n).url).stem}.json"), None)

    @router.get("/{id}/episodes.csv")
    def get_episodes(id: str) -> Response:
        return Response(as_csv(board.result(id).episodes), media_type="text/csv")

    @router.get("/{id}/summary.csv")
    def get_ranking(id: str) -> Response:
        return Response(as_csv(board.result(id).ranking), media_type="text/csv")

    @router.get("/{id}/trace")
    def get_trace(id: str, byte_range: Range = None) -> StreamingResponse:
        return download(board.file(id, TRACE_FILE), byte_range)

    return router


def _with_urls(job: Job) -> Job:
    """The store knows videos by their files' names."""
    if job.result is None:
        return job
    home = f"{PREFIX}/{job.id}"
    videos = [
        video.model_copy(update={"url": f"{home}/videos/{n}", "poster": f"{home}/posters/{n}"})
        for n, video in enumerate(job.result.videos)
    ]
    return job.model_copy(update={"result": job.result.model_copy(update={"videos": videos})})
