"""Converting what `render()` returns to an RGB image of bytes."""

import cv2
import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.types import Array

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 2
"""Lighting and interpolation leave values beyond white. Up to this multiple they are clipped."""


class FrameConverter:
    """Converts the frames of one episode, which share a range of values."""

    def __init__(self) -> None:
        self._white = 1

    def to_rgb(self, rendered: object) -> Array:
        """Return a new array, because a simulator may draw its next frame into the same memory."""
        image = self._to_bytes(_channels_last(rendered))
        if image.shape[2] == 1:
            return image.repeat(3, axis=2)
        image = image[..., :3]
        transposed = image.swapaxes(0, 1)
        # pygame's images are transposed in memory, and OpenCV copies those several times faster.
        return cv2.transpose(transposed) if transposed.flags.c_contiguous else image.copy()

    def _to_bytes(self, image: Array) -> Array:
        if image.dtype == np.uint8:
            return image
        image = image[..., :3]  # Alpha may have another range than the colors.
        low, high = float(image.min()), float(image.max())
        if image.dtype.kind in "iu" or high > _OVERSHOOT:
            self._white = 255  # For good, so that a dark frame is not taken for 0 to 1.
        if not -self._white / _OVERSHOOT < low <= high <= self._white * _OVERSHOOT:
            raise no_frame(f"gives values from {low:g} to {high:g}, not 0 to 1 or 0 to 255")
        scaled: Array = np.rint(image.astype(np.float32) * (255 / self._white))
        return scaled.clip(0, 255).astype(np.uint8)


def no_frame(problem: str) -> InvalidInputError:
    """The error for a `render()` that cannot be recorded."""
    return InvalidInputError(
        f"The environment's render() {problem}. With no RGB frame there can be no video. "
        "It can still be evaluated.",
        field="env",
    )


def _channels_last(rendered: object) -> Array:
    if isinstance(rendered, list) and rendered and isinstance(rendered[-1], np.ndarray):
        rendered = rendered[-1]  # The mode `rgb_array_list` gives every frame since the last call.
    image = np.asarray(None if isinstance(rendered, tuple) else rendered)
    if image.dtype.kind not in "biuf":
        raise no_frame(f"gives {'None' if rendered is None else f'a {type(rendered).__name__}'}")
    shape = image.shape
    if image.ndim == 4 and len(image) == 1:
        image = image[0]
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim == 3 and image.shape[2] not in _CHANNELS and len(image) in _CHANNELS:
        image = np.moveaxis(image, 0, 2)
    if image.ndim != 3 or image.shape[2] not in _CHANNELS or not image.size:
        raise no_frame(f"gives an array of shape {shape}")
    return image
