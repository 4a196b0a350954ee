"""Collecting an environment's pictures, each with the simulated time that it covers."""

from typing import Literal, NamedTuple, cast

import cv2
import numpy as np

from rollcast.envs.backends.base import Env
from rollcast.errors import InvalidInputError
from rollcast_client.types import Array

Capture = Literal["frame", "step"]

_FALLBACK_FPS = 30


class CapturedFrame(NamedTuple):
    picture: Array
    frames: int
    """How many simulator frames it stands for."""


class FrameCapture:
    """Attach it before `reset`, then `take` after the reset and after each step."""

    def __init__(self, env: Env, capture: Capture) -> None:
        self.fps: float = env.metadata.get("render_fps") or _FALLBACK_FPS
        self._env = env
        self._shots: list[CapturedFrame] = []
        self._frames_unseen = 0
        env.set_wrapper_attr("on_frame", self._shoot if capture == "frame" else self._count)

    def take(self) -> list[CapturedFrame]:
        if self._frames_unseen:
            self._shoot(self._frames_unseen)
        shots, self._shots, self._frames_unseen = self._shots, [], 0
        return shots

    def _count(self) -> None:
        self._frames_unseen += 1

    def _shoot(self, frames: int = 1) -> None:
        picture = cast(object, self._env.render())
        if not isinstance(picture, np.ndarray) or picture.shape[2:] != (3,):
            raise InvalidInputError(
                "The environment's render() gives no RGB picture, so there can be no video. "
                "It can still be evaluated.",
                field="env",
            )
        self._shots.append(CapturedFrame(_own_copy(picture.astype(np.uint8, copy=False)), frames))


def _own_copy(picture: Array) -> Array:
    """A simulator may draw its next picture into the same memory."""
    sideways = picture.swapaxes(0, 1)
    # As pygame's are. NumPy would take several times longer to turn one upright.
    return cv2.transpose(sideways) if sideways.flags.c_contiguous else picture.copy()
