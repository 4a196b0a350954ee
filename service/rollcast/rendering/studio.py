"""Filming episodes into video files, and onto a screen."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, Self

from rollcast.rendering.result import Divergence, VideoResult
from rollcast.rendering.take import Role, Take
from rollcast.rendering.tally import Tally
from rollcast.rendering.timeline import Timeline
from rollcast.rendering.validation import checked_layout
from rollcast.rollout.episode import Episode
from rollcast.settings import Limits
from rollcast.video.compositor import Composer
from rollcast.video.encoder import Encoder
from rollcast.video.layout import Size
from rollcast.video.options import VideoSpec
from rollcast.video.timing import Clock, together
from rollcast_client.types import Array

Screen = Callable[[Array, float], None]
"""Is given each picture, and its seconds."""


class _Reel(NamedTuple):
    path: Path
    clock: Clock
    composer: Composer
    encoder: Encoder
    timeline: Timeline
    seeds: list[int]


class Studio:
    """Its videos are complete once its block has ended. Their addresses are file names."""

    def __init__(
        self, video: VideoSpec, folder: Path, limits: Limits, tally: Tally, screen: Screen | None
    ) -> None:
        self.videos: list[VideoResult] = []
        self.diverged: list[Divergence] = []
        self._video, self._folder, self._limits = video, folder, limits
        self._tally, self._screen = tally, screen
        self._reel: _Reel | None = None
        self._open = ExitStack()

    def film(self, roles: Mapping[str, Role]) -> dict[str, Episode]:
        """One seed: each policy's episode, side by side."""
        with ExitStack() as envs:
            takes = [
                Take(role, envs.enter_context(role.environment.make("rgb_array")), self._video)
                for role in roles.values()
            ]
            reel = self._reel = self._reel or self._load_reel(takes[0], list(roles))
            moments = together([take.stills(self._tally.add_steps) for take in takes])
            starts: list[list[float]] = [[] for _ in takes]  # Of each step, in the video's time.
            for stills, ticks in reel.clock.pace(moments):
                for still, seconds in zip(stills, starts, strict=True):
                    seconds += [reel.encoder.seconds] * (still.step + 1 - len(seconds))
                picture = reel.composer.compose(stills)
                reel.encoder.add(picture, ticks)
                if self._screen:
                    self._screen(picture, float(ticks / reel.clock.rate))
        episodes = {name: take.episode() for name, take in zip(roles, takes, strict=True)}
        for (name, episode), take, seconds in zip(episodes.items(), takes, starts, strict=True):
            reel.timeline.append(name, episode, seconds, take.choices.names)
        reel.seeds.append(next(iter(episodes.values())).seed)
        if self._video.per_episode:
            self._finish_reel()
        return episodes

    def film_again(self, roles: Mapping[str, Role], recorded: Mapping[str, Episode]) -> None:
        for name, replayed in self.film(roles).items():
            self._tally.add_episode()
            if step := recorded[name].diverges_at(replayed):
                self.diverged.append(Divergence(policy=name, seed=replayed.seed, step=step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._open:
            if kind is None:
                self._finish_reel()

    def _load_reel(self, first: Take, labels: Sequence[str]) -> _Reel:
        picture = Size(*first.opening[0].picture.shape[1::-1])
        layout = checked_layout(self._video, picture, len(labels), self._limits)
        path = self._folder / f"video-{len(self.videos)}.{self._video.format}"
        clock = Clock(self._video, first.camera.fps)
        encoder = self._open.enter_context(Encoder(path, self._video.format, clock.rate))
        timeline = self._open.enter_context(closing(Timeline(path.with_suffix(".json"))))
        return _Reel(path, clock, Composer(layout, labels), encoder, timeline, [])

    def _finish_reel(self) -> None:
        if reel := self._reel:
            poster = reel.path.with_suffix(".png")
            facts = reel.encoder.finish(poster)._asdict()
            self.videos.append(
                VideoResult(url=reel.path.name, poster=poster.name, seeds=reel.seeds, **facts)
            )
            self._open.close()
            self._reel = None
