"""Finding the episode that matters, without rendering any."""

import time
from collections.abc import Callable
from contextlib import suppress

from rollcast.rendering.spec import EvalSpec
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import Limits

# A search that ran into the job's own limit would lose its best, and leave no time to film it.
_SHARE_OF_JOB_SECONDS = 0.8


class _OutOfTimeError(Exception):
    pass


def search(
    spec: EvalSpec,
    player: EpisodeRunner,
    limits: Limits,
    on_steps: Callable[[int], None],
    on_episode: Callable[[Episode], None],
) -> Episode:
    """The best, the worst, or the first that is good enough. Of equals, the lowest seed."""
    deadline = time.monotonic() + _seconds_allowed(spec, limits)
    sign = -1 if spec.keep == "worst" else 1
    kept: Episode | None = None

    def watch_the_clock(count: int) -> None:
        on_steps(count)
        if kept and time.monotonic() > deadline:
            raise _OutOfTimeError

    with suppress(_OutOfTimeError):
        for episode in player.run(spec.seeds, watch_the_clock):
            on_episode(episode)
            if kept is None or sign * episode.episode_return > sign * kept.episode_return:
                kept = episode
            if spec.until and episode.episode_return >= spec.until.min_return:
                break
    assert kept is not None
    return kept


def _seconds_allowed(spec: EvalSpec, limits: Limits) -> float:
    if not spec.until:
        return float("inf")
    most = _SHARE_OF_JOB_SECONDS * limits.max_job_seconds
    return min(spec.until.max_seconds or most, most)
