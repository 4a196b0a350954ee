"""Capturing the frames that an environment renders."""

from typing import Literal, NamedTuple

from rollcast.envs.backends.base import Env
from rollcast.envs.frames import FrameConverter, no_frame
from rollcast_client.types import Array

_FALLBACK_FPS = 30


class CapturedFrame(NamedTuple):
    """An RGB image, and the simulated time that it covers."""

    image: Array
    seconds: float


class FrameCapture:
    """Collects an environment's frames: every one that is simulated, or one per step.

    Create it before `reset`, and call `drain` after the reset and after each step.
    """

    def __init__(self, env: Env, mode: Literal["frame", "step"]) -> None:
        self.fps: float = env.metadata.get("render_fps") or _FALLBACK_FPS
        self._env = env
        self._converter = FrameConverter()
        self._frames: list[CapturedFrame] = []
        self._skipped = 0
        env.set_wrapper_attr("on_frame", self._capture if mode == "frame" else self._skip)

    def drain(self) -> list[CapturedFrame]:
        """Return the frames since the last call."""
        if self._skipped:
            self._capture(self._skipped)
        frames, self._frames, self._skipped = self._frames, [], 0
        return frames

    def _skip(self) -> None:
        self._skipped += 1

    def _capture(self, simulated_frames: int = 1) -> None:
        try:
            rendered: object = self._env.render()
        except NotImplementedError:
            raise no_frame("is not implemented") from None
        image = self._converter.to_rgb(rendered)
        self._frames.append(CapturedFrame(image, simulated_frames / self.fps))
