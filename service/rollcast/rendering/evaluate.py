"""A job's first stage: run seeds into episodes, without rendering."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import inf

from rollcast.rendering.context import ProgressReporter, RunContext
from rollcast.rendering.spec import Until
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner

# A search that ran into the job's own limit would lose its best episode, with no time to record it.
_MAX_SEARCH_SHARE = 0.8


class _OutOfTimeError(Exception):
    pass


def evaluate(
    runners: Mapping[str, EpisodeRunner],
    seeds: range,
    context: RunContext,
    until: Until | None = None,
) -> Iterator[tuple[str, Episode]]:
    """Yield each policy's name with each of its episodes: policy by policy, in seed order.

    `until` can stop the first policy early. The others then run only the seeds that it reached.
    """
    progress = ProgressReporter(context, "playing", len(seeds) * len(runners))
    for index, (name, runner) in enumerate(runners.items()):
        if until and index == 0:
            episodes = _search(runner, seeds, until, context.limits.max_job_seconds, progress)
        else:
            episodes = runner.run(seeds, progress.add_steps)
        for episode in episodes:
            progress.episodes += 1
            yield name, episode
        seeds = seeds[: progress.episodes]


def _search(
    runner: EpisodeRunner, seeds: range, until: Until, job_seconds: int, progress: ProgressReporter
) -> Iterator[Episode]:
    """Yield at least one episode, and more until one reaches the return or the time is up."""
    deadline = time.monotonic() + min(until.max_seconds or inf, _MAX_SEARCH_SHARE * job_seconds)

    def on_steps(count: int) -> None:
        progress.add_steps(count)
        if progress.episodes and time.monotonic() > deadline:
            raise _OutOfTimeError

    with suppress(_OutOfTimeError):
        for episode in runner.run(seeds, on_steps):
            yield episode
            if until.is_reached(episode.episode_return):
                return
