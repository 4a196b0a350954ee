"""Submit, follow, list and download a server's render jobs.

Example: rollcast jobs submit breakout -o game.mp4 --url http://127.0.0.1:8000
"""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.local_job import VideoOutputs, numbered
from rollcast.cli.options import JsonFlag
from rollcast.cli.remote import Remote
from rollcast.cli.report import print_result
from rollcast.cli.terminal import print_table, progress_bar, show_progress
from rollcast.errors import RollcastError
from rollcast.rendering.spec import EvalSpec
from rollcast.video.options import VideoSpec
from rollcast_client.files import check_writable

if TYPE_CHECKING:
    from rollcast_client.http_client import Document, HttpClient

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Wait for the video, and save it here.")
]


def submit(
    policy: Annotated[str, typer.Argument(help="name, name@version, name@alias, or random.")],
    remote: Remote,
    play: EvalSpec,
    video: VideoSpec,
    output: Output = None,
    compare: Annotated[list[str] | None, typer.Option(help="Another policy.")] = None,
    reward_model: Annotated[str | None, typer.Option(help="An uploaded reward model.")] = None,
    no_video: Annotated[bool, typer.Option("--no-video", help="Only evaluate.")] = False,
    wait: Annotated[bool, typer.Option("--follow", help="Wait for the result.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Queue a job, and print its id.

    Example: rollcast jobs submit breakout --episodes 20 --keep best -o best.mp4
    """
    if output:
        check_writable(output)
        video = VideoOutputs(output=output).fit(video)
    client = remote.connect()
    job = client.submit(
        policy,
        **play.model_dump(mode="json", exclude_defaults=True),
        compare=compare or [],
        reward_model=reward_model,
        video=None if no_video else video.model_dump(mode="json", exclude_defaults=True),
    )
    if wait or output:
        _follow(client, job["id"], output, as_json)
    else:
        print(json.dumps(job, indent=2) if as_json else job["id"])


def follow(job_id: JobId, remote: Remote, output: Output = None, as_json: JsonFlag = False) -> None:
    """Show a job's progress, and then its result. Ctrl-C leaves the job running.

    Example: rollcast jobs follow 1a2acbd428196489b4d33942 -o game.mp4
    """
    _follow(remote.connect(), job_id, output, as_json)


def list_jobs(
    remote: Remote,
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """List the newest jobs.

    Example: rollcast jobs list --limit 100
    """
    jobs = list(islice(remote.connect().jobs(), limit))
    if as_json:
        print(json.dumps(jobs, indent=2))
    else:
        print_table([["id", "policy", "status", "created (UTC)", "outcome"], *map(_row, jobs)])


def download(
    job_id: JobId,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    remote: Remote,
    part: Annotated[
        str, typer.Option(help="video, videos/N, poster, trace, episodes.csv or summary.csv.")
    ] = "video",
) -> None:
    """Save one of a finished job's files.

    Example: rollcast jobs download 1a2acbd428196489b4d33942 -o trace.json --part trace
    """
    remote.connect().download(job_id, output, part)


def cancel(job_id: JobId, remote: Remote, as_json: JsonFlag = False) -> None:
    """Stop a job, unless it has ended.

    Example: rollcast jobs cancel 1a2acbd428196489b4d33942
    """
    job = remote.connect().cancel(job_id)
    print(json.dumps(job, indent=2) if as_json else job["status"])


def _follow(client: "HttpClient", job_id: str, output: Path | None, as_json: bool) -> None:
    from rollcast.rendering.result import Progress, Result

    with progress_bar() as show:

        def report(job: "Document") -> None:
            if job["status"] == "queued":
                show(f"{job_id} is queued")
            else:
                show_progress(show, Progress.model_validate(job["progress"], extra="ignore"))

        job = client.wait(job_id, report)
    if job["result"] is None:
        raise RollcastError(f"The job {job_id} ended as {job['status']}. {job['error'] or ''}")
    videos = job["result"]["videos"]
    for n, video in enumerate(videos):
        if output:
            video["url"] = str(numbered(output, video["seeds"][0], len(videos)))
            client.download(job_id, video["url"], f"videos/{n}")
    print_result(Result.model_validate(job["result"], extra="ignore"), as_json)


def _row(job: "Document") -> list[str]:
    outcome = f"mean {job['result']['summary']['mean']:g}" if job["result"] else job["error"] or ""
    created = job["created_at"][:19].replace("T", " ")
    return [job["id"], job["spec"]["policy"], job["status"], created, outcome]


SUBCOMMANDS = {
    "submit": submit,
    "follow": follow,
    "list": list_jobs,
    "download": download,
    "cancel": cancel,
}
