"""A job's third stage: record episodes as videos."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rollcast.errors import InvalidInputError
from rollcast.rendering.context import ProgressReporter, RunContext
from rollcast.rendering.result import ClipResult, Divergence, VideoResult
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeReplayer, EpisodeSource
from rollcast.video.canvas import missing_glyphs
from rollcast.video.clip import Clip, Outline, choose_clip, describe_clip
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.recorder import VideoRecorder
from rollcast.video.renderer import EpisodeRenderer

_MAX_LISTED_SEEDS = 10
_HINTS: dict[str | None, str] = {
    "life_lost": " Lives are read from `lives` in the environment's info, if it has any.",
    "reward": " Where most steps have a reward, only one that stands out is an event.",
    "value_drop": " Only a policy that gives values can have one.",
}


class Videos(NamedTuple):
    """The videos, whose URLs are file names, and the replays that differed from their episodes."""

    videos: list[VideoResult]
    diverged: list[Divergence]
    warnings: list[str]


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
    stage = _RecordStage(sources, video, context, len(seeds), on_episode)
    videos: list[VideoResult] = []
    is_split = video.per_episode or video.format == "png"
    for group in [[seed] for seed in seeds] if is_split else [seeds]:
        path = context.folder / f"video-{len(videos)}.{video.format}"
        with VideoRecorder(path, video, context.limits, context.on_frame) as recorder:
            if shown := [seed for seed in group if stage.add(recorder, seed)]:
                videos.append(finish_video(recorder, path, shown, stage.clips))
    warnings = label_warnings(video, sources if len(sources) > 1 else ())
    if left_out := stage.left_out:
        listed = ", ".join(map(str, left_out[:_MAX_LISTED_SEEDS]))
        listed += f" and {more:,} more" if (more := len(left_out[_MAX_LISTED_SEEDS:])) else ""
        where = f"seed{'s' * (len(left_out) > 1)} {listed}"
        if not videos:
            raise nothing_to_show(video, where, stage.longest)
        warnings.append(f"There is no {describe_clip(video)} on {where}, so no clip shows it.")
    return Videos(videos, stage.diverged, warnings)


def finish_video(
    recorder: VideoRecorder, path: Path, seeds: list[int], clips: Mapping[int, Clip]
) -> VideoResult:
    """Complete a video's files, and describe it."""
    steps = {seed: clips[seed].steps for seed in seeds if seed in clips}
    return VideoResult(
        url=path.name,
        poster=recorder.poster.name,
        seeds=seeds,
        clips=[ClipResult(seed=s, start_step=r[0], end_step=r[-1]) for s, r in steps.items()],
        **recorder.finish()._asdict(),
    )


def nothing_to_show(video: VideoSpec, where: str, last_step: int) -> InvalidInputError:
    """The error for a clip that no episode has."""
    field = "video.around" if video.around else "video.start_step"
    problem = f"There is no {describe_clip(video)} on {where}. Play ended at step {last_step:,}."
    return InvalidInputError(f"{field}: {problem}{_HINTS.get(video.around, '')}", field=field)


def label_warnings(video: VideoSpec, labels: Iterable[str] = ()) -> list[str]:
    """Say so if the font lacks characters of the user's texts."""
    texts = (video.title or "", *video.action_names, *video.feature_names, *labels)
    if missing := missing_glyphs("".join(texts)):
        return [f"The video's font has no {' '.join(missing[:20])}, so it shows empty boxes."]
    return []


class _RecordStage:
    """Adds one seed at a time to a video, and keeps what the result must say of them."""

    def __init__(
        self,
        sources: Mapping[str, EpisodeSource],
        video: VideoSpec,
        context: RunContext,
        seed_count: int,
        on_episode: Callable[[str, Episode], None],
    ) -> None:
        self._sources, self._video, self._on_episode = sources, video, on_episode
        self._progress = ProgressReporter(context, "filming", seed_count * len(sources))
        manifests = [source.manifest for source in sources.values() if source.manifest]
        looks_ahead = any(overlay_class(name).looks_ahead(manifests) for name in video.overlays)
        self._needs_outlines = looks_ahead or video.is_clip
        self.clips: dict[int, Clip] = {}
        self.diverged: list[Divergence] = []
        self.left_out: list[int] = []
        self.longest = 0

    def add(self, recorder: VideoRecorder, seed: int) -> bool:
        """Play a seed, and return whether there was anything to show."""
        sources, outlines = self._sources, self._outlines(seed)
        clip = None
        episodes = {name: outline.episode for name, outline in outlines.items()}
        if self._video.is_clip:
            self.longest = max(self.longest, next(iter(episodes.values())).steps)
            if clip := choose_clip(self._video, list(outlines.values())):
                self.clips[seed] = clip
            else:
                self.left_out.append(seed)
                self._report(episodes, episodes, sources)
                return False
        if outlines:
            sources = {
                name: sources[name].replayer(clip.episode_to_replay(each) if clip else each.episode)
                for name, each in outlines.items()
            }
        with ExitStack() as envs:
            renderers = {}
            for name, source in sources.items():
                env = envs.enter_context(source.env_factory.make("rgb_array"))
                renderers[name] = EpisodeRenderer(
                    source, env, seed, self._video, outlines.get(name)
                )
            shown = recorder.add(renderers, self._progress.add_steps, clip)
        self._report(episodes or shown, shown, sources)
        return True

    def _outlines(self, seed: int) -> dict[str, Outline]:
        outlines = {}
        for name, source in self._sources.items() if self._needs_outlines else ():
            with source.env_factory.make("rgb_array") as env:
                renderer = EpisodeRenderer(source, env, seed, self._video)
                outlines[name] = renderer.outline(self._progress.add_steps)
        return outlines

    def _report(
        self,
        played: Mapping[str, Episode],
        shown: Mapping[str, Episode],
        shown_by: Mapping[str, EpisodeSource],
    ) -> None:
        for name, episode in played.items():
            self._progress.episodes += 1
            self._on_episode(name, episode)
            for source, replayed in (self._sources[name], episode), (shown_by[name], shown[name]):
                if isinstance(source, EpisodeReplayer) and (step := source.diverges_at(replayed)):
                    self.diverged.append(Divergence(policy=name, seed=episode.seed, step=step))
                    break
