"""Pipeline steps for images, whose axes are height, width and channel."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from rollcast.columns import Array
from rollcast.policy.history import History
from rollcast.settings import Model

Side = Annotated[int, Field(gt=0, le=4096)]


class Gray(Model):
    """RGB to one channel: bytes by OpenCV's integer arithmetic, or floats by `weights`."""

    step: Literal["gray"] = "gray"
    weights: tuple[float, float, float] | None = None
    precision: Literal["float32", "float64"] = "float64"

    def __call__(self, batch: Array, history: History) -> Array:
        if self.weights:
            weighted = batch * np.array(self.weights, self.precision)
            return np.asarray(weighted[..., 0:1] + weighted[..., 1:2] + weighted[..., 2:3])

        import cv2

        tall_image = batch.reshape(-1, *batch.shape[2:])
        return cv2.cvtColor(tall_image, cv2.COLOR_RGB2GRAY).reshape(*batch.shape[:3], 1)


class Resize(Model):
    step: Literal["resize"] = "resize"
    height: Side
    width: Side
    method: Literal["area", "bilinear", "pillow_bilinear"] = "area"

    def __call__(self, batch: Array, history: History) -> Array:
        resized = np.empty((len(batch), self.height, self.width, *batch.shape[3:]), batch.dtype)
        for image, target in zip(batch, resized, strict=True):
            target[...] = self._resize(image).reshape(target.shape)
        return resized

    def _resize(self, image: Array) -> Array:
        if self.method == "pillow_bilinear":
            from PIL import Image

            pixels = image.squeeze(2) if image.shape[2:] == (1,) else image
            size = (self.width, self.height)
            return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))

        import cv2

        interpolation = cv2.INTER_AREA if self.method == "area" else cv2.INTER_LINEAR
        return cv2.resize(image, (self.width, self.height), interpolation=interpolation)


class Crop(Model):
    """Keeps rows `top` up to `bottom`, and columns `left` up to `right`."""

    step: Literal["crop"] = "crop"
    top: NonNegativeInt = 0
    bottom: Side | None = None
    left: NonNegativeInt = 0
    right: Side | None = None

    def __call__(self, batch: Array, history: History) -> Array:
        return batch[:, self.top : self.bottom, self.left : self.right]


class Stretch(Model):
    """Maps each frame's darkest value to 0 and its brightest to 255."""

    step: Literal["stretch"] = "stretch"

    def __call__(self, batch: Array, history: History) -> Array:
        axes = tuple(range(1, batch.ndim))
        above_darkest = batch - batch.min(axes, keepdims=True)
        span = above_darkest.max(axes, keepdims=True)
        return np.asarray(above_darkest * (255 / np.where(span == 0, 1, span)))


class ToBytes(Model):
    step: Literal["to_bytes"] = "to_bytes"
    rounding: Literal["down", "nearest"] = "down"

    def __call__(self, batch: Array, history: History) -> Array:
        shifted = batch + 0.5 if self.rounding == "nearest" else batch
        return np.asarray(shifted.clip(0, 255), np.uint8)
