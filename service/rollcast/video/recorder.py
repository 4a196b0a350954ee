"""Recording episodes, live or replayed, into one video file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from rollcast.envs.backends.base import Env
from rollcast.envs.capture import CapturedFrame, FrameCapture
from rollcast.envs.spaces import action_labels
from rollcast.rollout.episode import Columns, Episode
from rollcast.rollout.runner import EpisodeSource
from rollcast.rollout.trace import EpisodeWriter, episode_to_json
from rollcast.settings import Limits
from rollcast.video.compositor import AnnotatedFrame, Compositor
from rollcast.video.encoder import Encoder, VideoInfo
from rollcast.video.layout import Layout, Size
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.overlays.base import Step
from rollcast.video.timing import FrameTimer, TimedFrame, synchronize
from rollcast_client.types import Array

TIMELINE_FORMAT_VERSION = 1

Track = Iterator[TimedFrame[AnnotatedFrame]]

FrameCallback = Callable[[Array, float], None]
"""Receives each of a video's frames, and the seconds that it lasts."""


class Renderer(Protocol):
    """One policy's part of a video."""

    frame_size: Size
    fps: float
    action_labels: list[str]

    @property
    def episode(self) -> Episode:
        """It is known once the frames have run out."""

    def frames(self, on_steps: Callable[[int], None]) -> Track: ...


class EpisodeRenderer:
    """Runs one episode in `env`, and yields its frames as it goes."""

    def __init__(self, source: EpisodeSource, env: Env, seed: int, video: VideoSpec) -> None:
        self._video = video
        self._capture = FrameCapture(env, "step" if video.pause else video.capture)
        self.rollout = source.start([env], [seed])
        self._pending = self._capture.drain()
        self._overlays = {
            name: overlay_class(name)(env, seed, source.manifest) for name in video.overlays
        }
        self.frame_size, self.fps = Size.of(self._pending[0].image), self._capture.fps
        self.action_labels = action_labels(env)

    @property
    def episode(self) -> Episode:
        return self.rollout.episode(0)

    def frames(self, on_steps: Callable[[int], None]) -> Track:
        """Show each decision from the frame that it was made on, until the next is made."""
        step = self._observe(0, reward=0)
        while not step.is_last:
            on_steps(self.rollout.step())
            history = self.rollout.buffer.read(0, step.number + 1)
            *shown, newest = self._pending + self._capture.drain()
            yield from (self._annotate(frame, step, history) for frame in shown)
            self._pending = [newest]
            step = self._observe(step.number + 1, history["rewards"][-1])
        yield self._annotate(newest, step, history)

    def _observe(self, number: int, reward: float) -> Step:
        _, (observation,), (info,) = self.rollout.active
        step = Step(number, observation, reward, info, self.rollout.has_ended(0))
        for overlay in self._overlays.values():
            overlay.observe(step)
        return step

    def _annotate(
        self, frame: CapturedFrame, step: Step, history: Columns
    ) -> TimedFrame[AnnotatedFrame]:
        rate = self._video.fixed_rate
        seconds = 1 / rate if rate else frame.seconds / self._video.speed
        annotated = AnnotatedFrame(frame.image, step.number, self._overlays, history)
        return TimedFrame(annotated, seconds)


class VideoRecorder(ExitStack):
    """Writes a video to `path`, and beside it its poster (PNG) and its timeline (JSON).

    The timeline holds each episode's steps, and when the video shows them. Use the recorder as a
    context manager, and call `finish` within the block.
    """

    def __init__(
        self, path: Path, video: VideoSpec, limits: Limits, on_frame: FrameCallback | None = None
    ) -> None:
        super().__init__()
        self.poster = path.with_suffix(".png")
        self._path, self._video, self._limits, self._on_frame = path, video, limits, on_frame
        self._timeline = self.enter_context(closing(EpisodeWriter(path.with_suffix(".json"))))
        self._layout: Layout | None = None

    def record(
        self, sources: Mapping[str, EpisodeSource], seed: int, on_steps: Callable[[int], None]
    ) -> dict[str, Episode]:
        """Append each source's episode of `seed`, side by side, and return the episodes."""
        with ExitStack() as envs:
            renderers = {}
            for name, source in sources.items():
                env = envs.enter_context(source.env_factory.make("rgb_array"))
                renderers[name] = EpisodeRenderer(source, env, seed, self._video)
            return self.add(renderers, on_steps)

    def add(
        self,
        renderers: Mapping[str, Renderer],
        on_steps: Callable[[int], None],
        shares_game: bool = False,
    ) -> dict[str, Episode]:
        """Append the renderers' frames, side by side, and return their episodes."""
        self._layout = self._layout or self._open(list(renderers.values()), shares_game)
        tracks = [renderer.frames(on_steps) for renderer in renderers.values()]
        step_times, episodes = self._encode(tracks, Compositor(self._layout, renderers)), {}
        for (name, renderer), times in zip(renderers.items(), step_times, strict=True):
            episodes[name] = episode = renderer.episode
            labels = renderer.action_labels
            self._timeline.append(
                episode_to_json(name, episode, seconds=times, action_names=labels)
            )
        return episodes

    def finish(self) -> VideoInfo:
        """Complete the three files."""
        self._timeline.finish(format_version=TIMELINE_FORMAT_VERSION)
        return self._encoder.finish(self.poster)

    def _open(self, renderers: list[Renderer], shares_game: bool) -> Layout:
        """Start the video. Its size and rate are only known once a game has been rendered."""
        first = renderers[0]
        layout = Layout(self._video, first.frame_size, len(renderers), shares_game)
        layout.within(self._limits)
        self._timer = FrameTimer(self._video, first.fps)
        encoder = Encoder(self._path, self._video.format, self._timer.rate)
        self._encoder = self.enter_context(closing(encoder))
        return layout

    def _encode(self, tracks: list[Track], compositor: Compositor) -> list[list[float]]:
        """Encode the tracks to their ends, and return when each of their steps is first shown."""
        step_times: list[list[float]] = [[] for _ in tracks]
        for frames, ticks in self._timer.resample(synchronize(tracks)):
            for frame, times in zip(frames, step_times, strict=True):
                times += [round(self._encoder.seconds, 3)] * (frame.step + 1 - len(times))
            image = compositor.compose(frames)
            self._encoder.add(image, ticks)
            if self._on_frame:
                self._on_frame(image, float(ticks / self._timer.rate))
        return step_times
