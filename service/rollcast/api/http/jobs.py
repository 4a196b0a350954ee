"""The routes under /render-jobs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from rollcast.api.http.request_body import documented_json, read_json
from rollcast.errors import NotFoundError
from rollcast.jobs.manager import JobManager
from rollcast.jobs.views import Job, Status, UnreadableJob, to_unreadable_job
from rollcast.rendering.result import TRACE_FILE, VideoResult
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.tables import as_csv
from rollcast.settings import Limits
from rollcast.store.jobs import StoredFile
from rollcast.store.records import UnreadableError
from rollcast.utils.model import FrozenModel

PREFIX = "/render-jobs"

Range = Annotated[str | None, Header(alias="range")]
Key = Annotated[str | None, Header(max_length=255)]
View = Literal["full", "summary"]

_JSON = "application/json"
_CHUNK_BYTES = 1 << 18
_MEDIA_TYPES = {
    "mp4": "video/mp4",
    "webm": "video/webm",
    "mkv": "video/x-matroska",
    "gif": "image/gif",
    "png": "image/png",
    "json": _JSON,
}
_ONE_RANGE = re.compile(r"bytes=(?:(?P<first>\d{1,19})-(?P<last>\d{1,19})?|-(?P<tail>\d{1,19}))")


class JobPage(FrozenModel):
    """One page of jobs, newest first."""

    jobs: list[Job | UnreadableJob]
    next: str | None
    """The address of the page of older jobs, while there may be any."""


def job_routes(manager: JobManager, limits: Limits) -> APIRouter:
    """The routes that submit, follow and remove jobs, and download their files."""
    router = APIRouter(prefix=PREFIX, tags=["jobs"])

    def find_video(job_id: str, n: int) -> VideoResult:
        videos = manager.result(job_id).videos
        if not 0 <= n < len(videos):
            raise NotFoundError(f"The job {job_id} made {len(videos)} videos, so has no video {n}.")
        return videos[n]

    def as_json(job: Job | UnreadableJob, view: View = "full") -> bytes:
        if isinstance(job, UnreadableJob):
            return to_json(job)
        if view == "summary":
            return to_json(_with_urls(job), exclude={"result": {"episodes"}})
        text = to_json(_with_urls(job))
        if job.lacks_episodes:  # They are put in as text, which costs this process only a copy.
            episodes = b'"episodes":' + manager.episodes_json(job.id)
            return text.replace(b'"episodes":[]', episodes, 1)
        return text

    def stream_page(
        jobs: list[Job | UnreadableJob], view: View, more: str | None
    ) -> Iterator[bytes]:
        """Yield a page as JSON, with one large job in memory at a time."""
        text, separator = b'{"jobs":[', b""
        for job in jobs:
            try:
                text += separator + as_json(job, view)
            except UnreadableError as error:
                text += separator + as_json(to_unreadable_job(job.id, error))
            except NotFoundError:
                continue
            separator = b","
            if len(text) > _CHUNK_BYTES:
                yield text
                text = b""
        yield text + b'],"next":' + to_json(more) + b"}"

    @router.post("", status_code=202, response_model=Job, openapi_extra=documented_json(JobSpec))
    async def submit_job(request: Request, idempotency_key: Key = None) -> Response:
        """Submit a job. Sent again with the same Idempotency-Key, it gives the same job."""
        spec = await read_json(request, JobSpec, limits)
        job = await run_in_threadpool(manager.submit, spec, idempotency_key)
        headers = {"Location": f"{PREFIX}/{job.id}"}
        return Response(await run_in_threadpool(as_json, job), 202, headers, _JSON)

    @router.get("", response_model=JobPage)
    def list_jobs(
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        before: str | None = None,
        view: View = "full",
        policy: str | None = None,
        status: Literal[Status, "unreadable"] | None = None,
    ) -> Response:
        """List jobs, newest first. The view `summary` leaves out each result's `episodes`."""
        jobs, last = manager.page(limit, before, policy, status)
        query = {"limit": limit, "before": last, "policy": policy, "status": status}
        query["view"] = None if view == "full" else view
        more = last and f"{PREFIX}?{urlencode({k: v for k, v in query.items() if v})}"
        return StreamingResponse(stream_page(jobs, view, more), media_type=_JSON)

    @router.get("/{id}", response_model=Job)
    def get_job(id: str, view: View = "full") -> Response:
        return Response(as_json(manager.get(id), view), media_type=_JSON)

    @router.post("/{id}/cancel", response_model=Job)
    def cancel_job(id: str) -> Response:
        return Response(as_json(manager.cancel(id)), media_type=_JSON)

    @router.delete("/{id}", status_code=204)
    def remove_job(id: str) -> None:
        manager.remove(id)

    @router.get("/{id}/video")
    def get_first_video(id: str, byte_range: Range = None) -> StreamingResponse:
        return get_video(id, 0, byte_range)

    @router.get("/{id}/videos/{n}")
    def get_video(id: str, n: int, byte_range: Range = None) -> StreamingResponse:
        """One of a job's videos, counted from 0."""
        return _download(manager.file(id, find_video(id, n).url), byte_range)

    @router.get("/{id}/poster")
    def get_first_poster(id: str) -> StreamingResponse:
        return get_poster(id, 0)

    @router.get("/{id}/posters/{n}")
    def get_poster(id: str, n: int) -> StreamingResponse:
        """The middle frame of a video, as PNG."""
        return _download(manager.file(id, str(find_video(id, n).poster)), None)

    @router.get("/{id}/timelines/{n}")
    def get_timeline(id: str, n: int) -> StreamingResponse:
        """A video's episodes as the trace has them, with the second at which each step begins."""
        return _download(manager.file(id, f"{Path(find_video(id, n).url).stem}.json"), None)

    @router.get("/{id}/episodes.csv")
    def get_episodes(id: str) -> Response:
        return Response(manager.episodes_csv(id), media_type="text/csv")

    @router.get("/{id}/summary.csv")
    def get_ranking(id: str) -> Response:
        return Response(as_csv(manager.result(id).summary_rows), media_type="text/csv")

    @router.get("/{id}/trace")
    def get_trace(id: str, byte_range: Range = None) -> StreamingResponse:
        return _download(manager.file(id, TRACE_FILE), byte_range)

    return router


def _with_urls(job: Job) -> Job:
    """Replace the file names of a job's videos and posters with their routes."""
    if job.result is None:
        return job
    path = f"{PREFIX}/{job.id}"
    videos = [
        video.model_copy(update={"url": f"{path}/videos/{n}", "poster": f"{path}/posters/{n}"})
        for n, video in enumerate(job.result.videos)
    ]
    return job.model_copy(update={"result": job.result.model_copy(update={"videos": videos})})


def _download(file: StoredFile, range_header: str | None) -> StreamingResponse:
    """Stream a file, or the range that a video player seeks to.

    A range that is not understood is ignored, as HTTP allows.
    """
    start, end, status = 0, file.size, 200
    headers = {"Accept-Ranges": "bytes"}
    if wanted := _ONE_RANGE.fullmatch(range_header or ""):
        start = int(wanted["first"]) if wanted["first"] else max(0, end - int(wanted["tail"]))
        end = min(end, int(wanted["last"]) + 1) if wanted["last"] else end
        if start >= end:
            raise HTTPException(416, headers={"Content-Range": f"bytes */{file.size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{file.size}"
    headers["Content-Length"] = str(end - start)
    media_type = _MEDIA_TYPES[file.key.rpartition(".")[2]]
    return StreamingResponse(file.read(start, end), status, headers, media_type)
