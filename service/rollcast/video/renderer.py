"""One policy's part of a video: its episode's frames, with the overlays that follow them."""

from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from itertools import accumulate
from typing import Protocol

from rollcast.envs.backends.base import Env
from rollcast.envs.capture import CapturedFrame, FrameCapture, simulator_fps
from rollcast.rollout.episode import Columns, Episode, checksum
from rollcast.rollout.runner import EpisodeSource
from rollcast.video.clip import MAX_SAMPLES, Clip, Outline
from rollcast.video.compositor import AnnotatedFrame
from rollcast.video.layout import Size
from rollcast.video.names import Names
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.overlays.base import EpisodeContext, Step
from rollcast.video.timing import TimedFrame, drops_frames

Track = Iterator[TimedFrame[AnnotatedFrame]]
OnSteps = Callable[[int], None]

_CHECKSUM_INTERVAL = 100


class Renderer(Protocol):
    """One policy's part of a video."""

    frame_size: Size
    fps: float
    context: EpisodeContext

    @property
    def episode(self) -> Episode:
        """It is known once the frames have run out."""

    def frames(self, on_steps: OnSteps, clip: Clip | None) -> Track:
        """Yield every frame with its duration. Only those that `clip` needs are rendered."""


class EpisodeRenderer:
    """Runs one episode in `env`, and yields its frames as it goes."""

    def __init__(
        self,
        source: EpisodeSource,
        env: Env,
        seed: int,
        video: VideoSpec,
        outline: Outline | None = None,
    ) -> None:
        self._video, self.fps = video, simulator_fps(env)
        is_needed = source.env_factory.backend.flickers and drops_frames(video, self.fps)
        deflickers = is_needed if video.deflicker == "auto" else video.deflicker == "on"
        self._capture = FrameCapture(env, "step" if video.pause else video.capture, deflickers)
        self._rollout = source.start([env], [seed])
        self._pending = self._capture.drain()
        self.frame_size = Size.of(self._pending[0].image)
        names = Names.of(env, source.manifest, video)
        self.context = EpisodeContext(env, seed, names, source.manifest, source.policy, outline)
        self._overlays = {name: overlay_class(name)(self.context) for name in video.overlays}

    @property
    def episode(self) -> Episode:
        return self._rollout.episode(0)

    def frames(self, on_steps: OnSteps, clip: Clip | None) -> Track:
        outline = self.context.outline
        rendered = clip.steps_to_render(outline) if clip and outline else None
        for step, history, frames in self._play(on_steps, rendered):
            for frame in frames:
                annotated = AnnotatedFrame(frame.image, step, self._overlays, history)
                yield TimedFrame(annotated, self._duration(frame))

    def outline(self, on_steps: OnSteps) -> Outline:
        """Play the episode to its end, and render none of it."""
        simulated, shown, checksums = [0.0], [0.0], {}
        samples, stride = [deepcopy(self._rollout.active.observations[0])], 1
        for step, _, frames in self._play(on_steps, ()):
            if (step + 1) % stride == 0:
                samples.append(deepcopy(self._rollout.active.observations[0]))
            if len(samples) > MAX_SAMPLES:
                samples, stride = samples[::2], 2 * stride
            if (step + 1) % _CHECKSUM_INTERVAL == 0:  # The environment is a step ahead.
                checksums[step + 1] = checksum(self._rollout.active.observations[0])
            simulated.append(sum(frame.seconds for frame in frames))
            shown.append(sum(map(self._duration, frames)))
        times = list(accumulate(simulated)), list(accumulate(shown))
        return Outline(self.episode, *times, checksums, samples)

    def _play(
        self, on_steps: OnSteps, rendered: Collection[int] | None
    ) -> Iterator[tuple[int, Columns, list[CapturedFrame]]]:
        """Yield each step's frames: from the one that its decision was made on, until the next."""
        rollout, number, reward = self._rollout, 0, 0.0
        last_observed = float("inf") if rendered is None else max(rendered, default=-1)
        while True:
            if self._overlays and number <= last_observed:
                self._observe(number, reward)
            if rollout.has_ended(0):
                break
            self._capture.is_rendering = (
                rendered is None or number in rendered or number + 1 in rendered
            )
            on_steps(rollout.step())
            history = rollout.buffer.read(0, number + 1)
            *shown, newest = self._pending + self._capture.drain()
            yield number, history, shown
            self._pending, number, reward = [newest], number + 1, history["rewards"][-1]
        yield number, history, self._pending

    def _observe(self, number: int, reward: float) -> None:
        active, manifest = self._rollout.active, self.context.manifest
        is_last = self._rollout.has_ended(0)
        masks = active.masks() if (not manifest or manifest.takes_mask) and not is_last else None
        step = Step(
            number,
            active.observations[0],
            reward,
            active.infos[0],
            is_last,
            mask=None if masks is None else masks[0],
            frame=self._pending[-1].image,
        )
        for overlay in self._overlays.values():
            overlay.observe(step)

    def _duration(self, frame: CapturedFrame) -> float:
        rate = self._video.fixed_rate
        return 1 / rate if rate else frame.seconds / self._video.speed
