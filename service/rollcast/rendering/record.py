"""A job's third stage: record episodes as videos."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rollcast.rendering.context import ProgressReporter, RunContext
from rollcast.rendering.result import Divergence, VideoResult
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeReplayer, EpisodeSource
from rollcast.video.options import VideoSpec
from rollcast.video.recorder import VideoRecorder


class Videos(NamedTuple):
    """The videos, whose URLs are file names, and the replays that differed from their episodes."""

    videos: list[VideoResult]
    diverged: list[Divergence]


def record(
    sources: Mapping[str, EpisodeSource],
    seeds: Sequence[int],
    video: VideoSpec,
    context: RunContext,
    on_episode: Callable[[str, Episode], None] = lambda name, episode: None,
) -> Videos:
    """Record each seed into the context's folder, with the policies side by side.

    A source either replays recorded actions or runs its policy live.
    """
    progress = ProgressReporter(context, "filming", len(seeds) * len(sources))
    videos, diverged = [], []

    def add_episode(name: str, episode: Episode) -> None:
        progress.episodes += 1
        on_episode(name, episode)
        source = sources[name]
        if isinstance(source, EpisodeReplayer) and (step := source.diverges_at(episode)):
            diverged.append(Divergence(policy=name, seed=episode.seed, step=step))

    groups = [[seed] for seed in seeds] if video.per_episode else [seeds]
    for index, group in enumerate(groups):
        path = context.folder / f"video-{index}.{video.format}"
        with VideoRecorder(path, video, context.limits, context.on_frame) as recorder:
            for seed in group:
                for name, episode in recorder.record(sources, seed, progress.add_steps).items():
                    add_episode(name, episode)
            info = recorder.finish()._asdict()
        videos.append(VideoResult(url=path.name, poster=recorder.poster.name, seeds=group, **info))
    return Videos(videos, diverged)
