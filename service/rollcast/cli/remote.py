"""The commands that talk to a server."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import Field

from rollcast.cli.options import PATH, ModelCommand, env_option, json_option
from rollcast.cli.report import print_result, print_table, short_time
from rollcast.cli.terminal import show_progress
from rollcast.errors import RollcastError
from rollcast.local.outputs import VideoOutputs, video_path
from rollcast.rendering.spec import EvalSpec
from rollcast.utils.model import FrozenModel
from rollcast.video.options import VideoSpec
from rollcast_client.files import check_writable

if TYPE_CHECKING:
    from rollcast_client.http_client import Document, HttpClient

_job_argument = click.argument("job_id", metavar="JOB", help="A job's id.")
_output_option = click.option("-o", "--output", type=PATH, help="Save the video here when done.")


class ClientSettings(FrozenModel):
    """Which server a command talks to, and how."""

    url: str = Field("http://127.0.0.1:8000", description="The server's HTTP address.")
    token: str | None = Field(None, description="The server's token.", repr=False)
    tls_ca: Path | None = Field(None, description="A CA certificate to verify the server with.")

    def connect(self) -> "HttpClient":
        from rollcast_client.http_client import HttpClient

        return HttpClient(self.url, token=self.token, tls_ca=self.tls_ca)


@click.command(cls=ModelCommand)
@click.argument("file", type=PATH, help="A policy file.")
@env_option("--name", help="Its name. By default, the file's stem.")
@click.option("--alias", default="latest", help="Move only this alias, such as canary.")
@json_option
def push(file: Path, name: str | None, alias: str, server: ClientSettings, as_json: bool) -> None:
    """Upload a policy file to a server.

    Example: rollcast push breakout.onnx --url http://127.0.0.1:8000
    """
    policy = server.connect().push(file, name, alias=alias)
    print_warnings(policy.get("warnings", ()))
    print(json.dumps(policy, indent=2) if as_json else f"{policy['name']}@{policy['version']}")


@click.group(no_args_is_help=False)
def jobs() -> None:
    """Submit, follow, list and download a server's render jobs.

    Example: rollcast jobs submit breakout -o game.mp4 --url http://127.0.0.1:8000
    """


jobs.command_class = ModelCommand


@jobs.command
@click.argument("policy", help="name, name@version, name@alias, or random.")
@_output_option
@click.option("--compare", multiple=True, help="Another policy, to play on the same seeds.")
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME=POLICY,...",
    help="A method's training runs, among those policies.",
)
@click.option("--reward-model", help="An uploaded reward model, to run beside the policy.")
@click.option("--no-video", is_flag=True, help="Only evaluate.")
@click.option("--follow", "wait", is_flag=True, help="Wait for the result.")
@json_option
def submit(
    policy: str,
    output: Path | None,
    compare: Sequence[str],
    groups: Sequence[str],
    reward_model: str | None,
    no_video: bool,
    wait: bool,
    server: ClientSettings,
    episodes: EvalSpec,
    video: VideoSpec,
    as_json: bool,
) -> None:
    """Queue a job, and print its id.

    Example: rollcast jobs submit breakout --episodes 20 --keep best -o best.mp4
    """
    if output:
        check_writable(output)
        video = VideoOutputs(output=output).set_format(video)
    client = server.connect()
    job = client.submit(
        policy,
        **episodes.model_dump(mode="json", exclude_defaults=True),
        compare=compare,
        **({"groups": _parse_groups(groups)} if groups else {}),
        reward_model=reward_model,
        video=None if no_video else video.as_request(),
    )
    if wait or output:
        _follow_job(client, job["id"], output, as_json)
    else:
        print(json.dumps(job, indent=2) if as_json else job["id"])


@jobs.command
@_job_argument
@_output_option
@json_option
def follow(job_id: str, output: Path | None, server: ClientSettings, as_json: bool) -> None:
    """Show a job's progress, and then its result. Ctrl-C leaves the job running.

    Example: rollcast jobs follow 1a2acbd428196489b4d33942 -o game.mp4
    """
    _follow_job(server.connect(), job_id, output, as_json)


@jobs.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N", help="How many to list.")
@click.option("--policy", help="List only the jobs that play this policy.")
@click.option("--status", help="List only the jobs with this status, such as running or failed.")
@json_option
def list_jobs(
    limit: int, policy: str | None, status: str | None, server: ClientSettings, as_json: bool
) -> None:
    """List the newest jobs.

    Example: rollcast jobs list --limit 100
    """
    jobs = server.connect().jobs(
        view="full" if as_json else "summary", policy=policy, status=status
    )
    newest = list(islice(jobs, limit))
    if as_json:
        print(json.dumps(newest, indent=2))
    else:
        print_table([["id", "policy", "status", "created (UTC)", "outcome"], *map(_row, newest)])


@jobs.command
@_job_argument
@click.option("-o", "--output", type=PATH, required=True, help="The file to write.")
@click.option(
    "--part", default="video", help="video, videos/N, poster, trace, episodes.csv or summary.csv."
)
def download(job_id: str, output: Path, part: str, server: ClientSettings) -> None:
    """Save one of a finished job's files.

    Example: rollcast jobs download 1a2acbd428196489b4d33942 -o trace.json --part trace
    """
    server.connect().download(job_id, output, part)


@jobs.command
@_job_argument
@json_option
def cancel(job_id: str, server: ClientSettings, as_json: bool) -> None:
    """Stop a job, unless it has ended.

    Example: rollcast jobs cancel 1a2acbd428196489b4d33942
    """
    job = server.connect().cancel(job_id)
    print(json.dumps(job, indent=2) if as_json else job["status"])


def _parse_groups(texts: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, equals, runs in (text.partition("=") for text in texts):
        if not equals:
            raise RollcastError(f"--group takes NAME=POLICY,POLICY, not {name!r}.")
        groups.setdefault(name, []).append(runs)
    return groups


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each warning on standard error."""
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


@contextmanager
def job_progress() -> Iterator[Callable[["Document"], None]]:
    """Yield a callback that shows a job's progress."""
    from rollcast.rendering.result import Progress

    def on_poll(job: "Document") -> None:
        if job["status"] == "queued":
            callbacks.on_stage(f"{job['id']} is queued")
        else:
            callbacks.on_progress(Progress.model_validate(job["progress"], extra="ignore"))

    with show_progress() as callbacks:
        yield on_poll


def _follow_job(client: "HttpClient", job_id: str, output: Path | None, as_json: bool) -> None:
    from rollcast.rendering.result import Result

    with job_progress() as on_poll:
        job = client.wait(job_id, on_poll)
    if job["result"] is None:
        raise RollcastError(f"The job {job_id} ended as {job['status']}. {job['error'] or ''}")
    videos = job["result"]["videos"]
    if output and not videos:
        print_warnings([f"The job made no video, so {output} was not written."])
    elif output:
        if output.suffix.lower() != (suffix := f".{job['spec']['video']['format']}"):
            print_warnings([f"The job's video is a {suffix} file, whatever {output} is called."])
        for n, video in enumerate(videos):
            video["url"] = str(video_path(output, video["seeds"][0], len(videos)))
            client.download(job_id, video["url"], f"videos/{n}")
    result = Result.model_validate(job["result"], extra="ignore")
    print_warnings(result.warnings)
    print_result(result, as_json)


def _row(job: "Document") -> list[str]:
    outcome = job["error"] or ""
    if result := job["result"]:
        outcome = f"mean {result['summary']['mean']:g}"
        if "agreement" in result:
            outcome = f"agreement {result['agreement']:.4g}"
    policy = job["spec"]["policy"] if job["spec"] else ""
    return [job["id"], policy, job["status"], short_time(job["created_at"]), outcome]
