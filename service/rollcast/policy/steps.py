"""The steps that an observation pipeline is declared in. Each maps a batch to a batch.

Axes and shapes are one agent's. Images are height, width, channel until a step says otherwise.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rollcast.agents import Array
from rollcast.policy.spaces import Shape
from rollcast.settings import Model

Side = Annotated[int, Field(gt=0, le=4096)]


class History(NamedTuple):
    """What a step may know about the episode so far."""

    steps: Array
    frames: Array
    """The frames before this one, oldest first. `Stack` moves them on, in place."""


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
    method: Literal["area", "bilinear"] = "area"

    def __call__(self, batch: Array, history: History) -> Array:
        resized = np.empty((len(batch), self.height, self.width, *batch.shape[3:]), batch.dtype)
        for image, target in zip(batch, resized, strict=True):
            target[...] = self._resize(image).reshape(target.shape)
        return resized

    def _resize(self, image: Array) -> Array:
        import cv2

        interpolation = cv2.INTER_AREA if self.method == "area" else cv2.INTER_LINEAR
        return cv2.resize(image, (self.width, self.height), interpolation=interpolation)


class ToBytes(Model):
    step: Literal["to_bytes"] = "to_bytes"
    rounding: Literal["down", "nearest"] = "down"

    def __call__(self, batch: Array, history: History) -> Array:
        shifted = batch + 0.5 if self.rounding == "nearest" else batch
        return np.asarray(shifted.clip(0, 255), np.uint8)


class Transpose(Model):
    step: Literal["transpose"] = "transpose"
    axes: tuple[NonNegativeInt, ...]

    def __call__(self, batch: Array, history: History) -> Array:
        return batch.transpose(0, *(axis + 1 for axis in self.axes))


class Reshape(Model):
    step: Literal["reshape"] = "reshape"
    shape: Shape

    def __call__(self, batch: Array, history: History) -> Array:
        return batch.reshape(len(batch), *self.shape)


class Zero(Model):
    """Blanks the elements of a vector that the agent never saw in training."""

    step: Literal["zero"] = "zero"
    indices: tuple[NonNegativeInt, ...]

    def __call__(self, batch: Array, history: History) -> Array:
        blanked = batch.copy()
        blanked[:, self.indices] = 0
        return blanked


class TimeFeature(Model):
    """Appends the share of `horizon` that remains: 1 at the first step, falling to 0."""

    step: Literal["time_feature"] = "time_feature"
    horizon: PositiveInt

    def __call__(self, batch: Array, history: History) -> Array:
        remaining = 1 - history.steps / self.horizon
        return np.column_stack([batch, remaining.astype(batch.dtype)])


class Normalize(Model):
    """(x - mean) / deviation, clipped to ±clip. The statistics are in C order."""

    step: Literal["normalize"] = "normalize"
    mean: tuple[float, ...]
    deviation: tuple[PositiveFloat, ...]
    clip: PositiveFloat | None

    def __call__(self, batch: Array, history: History) -> Array:
        standard = (batch.reshape(len(batch), -1) - self.mean) / self.deviation
        if self.clip is not None:
            standard = standard.clip(-self.clip, self.clip)
        return np.asarray(standard, np.float32).reshape(batch.shape)


class Stack(Model):
    """Joins the last `frames` observations along `axis`, oldest first."""

    step: Literal["stack"] = "stack"
    frames: Annotated[int, Field(ge=2, le=256)]
    axis: Literal["first", "last"]
    padding: Literal["zeros", "repeat"] = "zeros"

    def __call__(self, batch: Array, history: History) -> Array:
        past = history.frames
        if self.padding == "repeat":
            starting = history.steps == 0
            past[starting] = batch[starting, None]
        axis = 1 if self.axis == "first" else -1
        stacked = np.concatenate([*past.swapaxes(0, 1), batch], axis)
        past[:, :-1] = past[:, 1:]
        past[:, -1] = batch
        return stacked


Step = Annotated[
    Gray | Resize | ToBytes | Transpose | Reshape | Zero | TimeFeature | Normalize | Stack,
    Field(discriminator="step"),
]
