"""Recording episodes, live or replayed, into one video file."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from rollcast.rollout.episode import Episode
from rollcast.rollout.trace import EpisodeWriter, episode_to_json
from rollcast.settings import Limits
from rollcast.video.clip import Clip
from rollcast.video.compositor import AnnotatedFrame, Compositor
from rollcast.video.encoder import Encoder, VideoInfo
from rollcast.video.layout import Layout, choose_layout
from rollcast.video.options import VideoSpec
from rollcast.video.renderer import OnSteps, Renderer
from rollcast.video.strip import Strip
from rollcast.video.timing import FrameTimer, TimedFrame, synchronize, within
from rollcast_client.types import Array

# In format 2, a step that is not shown has no time.
WHOLE_TIMELINE_FORMAT, CLIP_TIMELINE_FORMAT = 1, 2
_SECONDS_PER_STILL = 1

FrameCallback = Callable[[Array, float], None]
"""Receives each of a video's frames, and the seconds that it lasts."""

_Frames = Iterator[TimedFrame[list[AnnotatedFrame]]]


class VideoRecorder(ExitStack):
    """Writes a video to `path`, and beside it its poster (PNG) and its timeline (JSON).

    The timeline holds each episode's steps, and when the video shows them. A strip holds one
    episode, and is its own poster. Use the recorder as a context manager, and call `finish` within
    the block.
    """

    def __init__(
        self, path: Path, video: VideoSpec, limits: Limits, on_frame: FrameCallback | None = None
    ) -> None:
        super().__init__()
        self.poster = path.with_suffix(".png")
        self._path, self._video, self._limits, self._on_frame = path, video, limits, on_frame
        self._timeline = self.enter_context(closing(EpisodeWriter(path.with_suffix(".json"))))
        self._layout: Layout | None = None
        self._strip: Strip | None = None

    def add(
        self,
        renderers: Mapping[str, Renderer],
        on_steps: OnSteps,
        clip: Clip | None,
        shares_game: bool = False,
    ) -> dict[str, Episode]:
        """Append the renderers' frames, side by side, and return their episodes."""
        self._layout = self._layout or self._open(list(renderers.values()), clip, shares_game)
        frames = synchronize([each.frames(on_steps, clip) for each in renderers.values()])
        compositor = Compositor(self._layout, self._video, renderers)
        step_times: list[dict[int, float]] = [{} for _ in renderers]
        if self._strip and clip:
            self._add_stills(self._strip, frames, clip, compositor)
        else:
            shown = within(frames, clip.windows, self._timer.skip) if clip else frames
            self._encode(shown, compositor, step_times)
        deque(frames, maxlen=0)  # The rest is played too, so that a replay can be checked.
        episodes = {}
        for (name, renderer), times in zip(renderers.items(), step_times, strict=True):
            episodes[name], outline = renderer.episode, renderer.context.outline
            episode = outline.episode if outline else episodes[name]
            seconds = [times.get(step) for step in range(episode.steps + 1)]
            labels = renderer.context.names.actions
            self._timeline.append(
                episode_to_json(name, episode, seconds=seconds, action_names=labels)
            )
        return episodes

    def finish(self) -> VideoInfo:
        """Complete the files."""
        is_clip = self._video.is_clip
        self._timeline.finish(
            format_version=CLIP_TIMELINE_FORMAT if is_clip else WHOLE_TIMELINE_FORMAT
        )
        return self._strip.save(self._path) if self._strip else self._encoder.finish(self.poster)

    def _open(self, renderers: list[Renderer], clip: Clip | None, shares_game: bool) -> Layout:
        """Start the file. Its size and rate are only known once a game has been rendered."""
        first, video = renderers[0], self._video
        manifests = [renderer.context.manifest for renderer in renderers]
        layout = choose_layout(video, first.frame_size, manifests, self._limits, shares_game)
        if video.format == "png" and clip:
            self._strip = Strip(video, layout, len(clip.windows), self._limits)
        else:
            self._timer = FrameTimer(video, first.fps)
            encoder = Encoder(self._path, video.format, self._timer.rate)
            self._encoder = self.enter_context(closing(encoder))
        return layout

    def _add_stills(
        self, strip: Strip, frames: _Frames, clip: Clip, compositor: Compositor
    ) -> None:
        for (shown, _), caption in zip(within(frames, clip.windows), clip.captions, strict=True):
            strip.add(image := compositor.compose(shown), caption)
            if self._on_frame:
                self._on_frame(image, _SECONDS_PER_STILL)

    def _encode(
        self, frames: _Frames, compositor: Compositor, step_times: list[dict[int, float]]
    ) -> None:
        """Encode the frames, and note when each policy's steps are first shown."""
        for shown, ticks in self._timer.resample(frames):
            for frame, times in zip(shown, step_times, strict=True):
                unseen = frame.step if self._video.is_clip else 0
                for step in range(next(reversed(times), unseen - 1) + 1, frame.step + 1):
                    times[step] = round(self._encoder.seconds, 3)
            image = compositor.compose(shown)
            self._encoder.add(image, ticks)
            if self._on_frame:
                self._on_frame(image, float(ticks / self._timer.rate))
