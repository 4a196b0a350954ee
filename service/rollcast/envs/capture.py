"""Capturing the frames that an environment renders."""

from typing import Literal, NamedTuple

import numpy as np

from rollcast.envs.backends.base import Env
from rollcast.envs.frames import FrameConverter, no_frame
from rollcast_client.types import Array

_FALLBACK_FPS = 30


class CapturedFrame(NamedTuple):
    """An RGB image, and the simulated time that it covers."""

    image: Array
    seconds: float


def simulator_fps(env: Env) -> float:
    """How many frames the environment simulates per second."""
    return env.metadata.get("render_fps") or _FALLBACK_FPS


class FrameCapture:
    """Collects an environment's frames: every one that is simulated, or one per step.

    Create it before `reset`, and call `drain` after the reset and after each step. With
    `deflicker`, each pixel is the brighter of its frame's and the previous frame's.
    """

    is_rendering = True
    """While it is false, frames are only counted, and repeat the last image."""

    def __init__(self, env: Env, mode: Literal["frame", "step"], deflicker: bool = False) -> None:
        self._env, self._fps = env, simulator_fps(env)
        self._is_per_step, self._deflickers = mode == "step", deflicker
        self._converter = FrameConverter()
        self._frames: list[CapturedFrame] = []
        self._images: list[Array] = []
        self._uncaptured = 0
        env.set_wrapper_attr("on_frame", self._on_frame)

    def drain(self) -> list[CapturedFrame]:
        """Return the frames since the last call."""
        if self._uncaptured:
            self._capture()
        frames, self._frames = self._frames, []
        return frames

    def _on_frame(self) -> None:
        self._uncaptured += 1
        if self._deflickers:
            self._render()
        if not self._is_per_step:
            self._capture()

    def _capture(self) -> None:
        if not self._deflickers:
            self._render()
        *previous, image = self._images
        if previous and self._deflickers and self.is_rendering:
            image = np.maximum(image, previous[0])
        self._frames.append(CapturedFrame(image, self._uncaptured / self._fps))
        self._uncaptured = 0

    def _render(self) -> None:
        if self.is_rendering:
            try:
                rendered: object = self._env.render()
            except NotImplementedError:
                raise no_frame("is not implemented") from None
            self._images = [*self._images[-1:], self._converter.to_rgb(rendered)]
