"""Running a job in this process, and printing its result."""

from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.terminal import progress_bar
from rollcast.jobs.spec import JobSpec
from rollcast.settings import Limits, Trust

if TYPE_CHECKING:
    from rollcast.jobs.result import Result

_EPISODES_LISTED = 20


def run_here(spec: JobSpec, file: Path, folder: Path, trust: Trust, limits: Limits) -> "Result":
    from rollcast.jobs.run import run_job
    from rollcast.policy.policy import Policy

    with progress_bar() as show:
        return run_job(
            spec,
            Policy.load(file),
            folder,
            trust=trust.with_own_env(spec.env),
            limits=limits,
            on_progress=lambda done: show(
                f"{spec.policy}: {done.episodes}/{done.of_episodes} episodes, {done.steps:,} steps",
                completed=done.episodes,
                total=done.of_episodes,
            ),
        )


def print_result(result: "Result", as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=2))
        return
    for each in result.episodes[:_EPISODES_LISTED]:
        print(f"seed {each.seed}: return {each.score:g} in {each.steps} steps, {each.ended_by}")
    if (unlisted := len(result.episodes) - _EPISODES_LISTED) > 0:
        print(f"... and {unlisted} more; --json lists them all")
    if len(result.episodes) > 1:
        summary = result.summary
        print(f"mean {summary.mean:g} ± {summary.std:g}, from {summary.min:g} to {summary.max:g}")
    for video in result.videos:
        print(f"{video.url}: {video.width}×{video.height}, {video.seconds:.1f} seconds")
