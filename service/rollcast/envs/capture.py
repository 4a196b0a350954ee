"""Capturing the frames that an environment renders."""

from typing import Literal, NamedTuple, cast

import cv2
import numpy as np

from rollcast.envs.backends.base import Env
from rollcast.errors import InvalidInputError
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
        image = cast(object, self._env.render())
        if not isinstance(image, np.ndarray) or image.shape[2:] != (3,):
            raise InvalidInputError(
                "The environment's render() gives no RGB frame, so there can be no video. "
                "It can still be evaluated.",
                field="env",
            )
        copy = _copy(image.astype(np.uint8, copy=False))
        self._frames.append(CapturedFrame(copy, simulated_frames / self.fps))


def _copy(image: Array) -> Array:
    """Copy an image, because a simulator may draw its next frame into the same memory."""
    transposed = image.swapaxes(0, 1)
    # pygame's images are transposed in memory, and OpenCV copies those several times faster.
    return cv2.transpose(transposed) if transposed.flags.c_contiguous else image.copy()
