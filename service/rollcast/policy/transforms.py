"""The transforms of an observation pipeline. Each maps a batch to a batch.

Axes and shapes are those of one agent. An image's axes are height, width and channel.
"""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Shape
from rollcast.utils.model import FrozenModel
from rollcast_client.types import Array


class TransformContext(NamedTuple):
    """What a transform may know besides its input."""

    steps: Array
    """How many decisions each agent has made since its reset."""
    frames: Array
    """The frames before this one, oldest first. `FrameStack` moves them on, in place."""


Side = Annotated[int, Field(gt=0, le=4096)]


class Grayscale(FrozenModel):
    """RGB to one channel: bytes by OpenCV's integer arithmetic, or floats by `weights`."""

    step: Literal["gray"] = "gray"
    weights: tuple[float, float, float] | None = None
    precision: Literal["float32", "float64"] = "float64"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        if self.weights:
            weighted = batch * np.array(self.weights, self.precision)
            return np.asarray(weighted[..., 0:1] + weighted[..., 1:2] + weighted[..., 2:3])

        import cv2

        tall_image = batch.reshape(-1, *batch.shape[2:])
        return cv2.cvtColor(tall_image, cv2.COLOR_RGB2GRAY).reshape(*batch.shape[:3], 1)


class Resize(FrozenModel):
    """Resizes each image, exactly as OpenCV or Pillow does."""

    step: Literal["resize"] = "resize"
    height: Side
    width: Side
    method: Literal["area", "bilinear", "pillow_bilinear"] = "area"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        resized = np.empty((len(batch), self.height, self.width, *batch.shape[3:]), batch.dtype)
        grouped = len(batch) // 4 * 4 if self._can_group(batch) else 0
        if grouped:
            import cv2

            for at in range(0, grouped, 4):
                channels = self._resize(cv2.merge(list(batch[at : at + 4])))
                cv2.split(channels, list(resized[at : at + 4].reshape(4, *channels.shape[:2])))
        for image, target in zip(batch[grouped:], resized[grouped:], strict=True):
            target[...] = self._resize(image).reshape(target.shape)
        return resized

    def _can_group(self, batch: Array) -> bool:
        """Whether four gray images give the same pixels as the channels of one, which is faster.

        That holds for OpenCV's general code, which whole ratios and enlarging do not reach.
        """
        height, width, *channels = batch.shape[1:]
        is_gray = batch.dtype == np.uint8 and channels in ([], [1])
        shrinks = height > self.height and width > self.width
        is_whole = height % self.height == 0 and width % self.width == 0
        return self.method == "area" and is_gray and shrinks and not is_whole

    def _resize(self, image: Array) -> Array:
        if self.method == "pillow_bilinear":
            from PIL import Image

            pixels = image.squeeze(2) if image.shape[2:] == (1,) else image
            size = (self.width, self.height)
            return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))

        import cv2

        interpolation = cv2.INTER_AREA if self.method == "area" else cv2.INTER_LINEAR
        return cv2.resize(image, (self.width, self.height), interpolation=interpolation)


class Crop(FrozenModel):
    """Keeps rows `top` up to `bottom`, and columns `left` up to `right`."""

    step: Literal["crop"] = "crop"
    top: NonNegativeInt = 0
    bottom: Side | None = None
    left: NonNegativeInt = 0
    right: Side | None = None

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return batch[:, self.top : self.bottom, self.left : self.right]


class MinMaxScale(FrozenModel):
    """Maps each frame's darkest value to 0 and its brightest to 255."""

    step: Literal["stretch"] = "stretch"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        axes = tuple(range(1, batch.ndim))
        above_darkest = batch - batch.min(axes, keepdims=True)
        span = above_darkest.max(axes, keepdims=True)
        return np.asarray(above_darkest * (255 / np.where(span == 0, 1, span)))


class ToUint8(FrozenModel):
    """Clips numbers to 0..255, and makes them bytes."""

    step: Literal["to_bytes"] = "to_bytes"
    rounding: Literal["down", "nearest"] = "down"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        shifted = batch + 0.5 if self.rounding == "nearest" else batch
        return np.asarray(shifted.clip(0, 255), np.uint8)


class Transpose(FrozenModel):
    """Reorders the axes."""

    step: Literal["transpose"] = "transpose"
    axes: tuple[NonNegativeInt, ...]

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return batch.transpose(0, *(axis + 1 for axis in self.axes))


class Reshape(FrozenModel):
    """Gives the same elements another shape."""

    step: Literal["reshape"] = "reshape"
    shape: Shape

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return batch.reshape(len(batch), *self.shape)


class ZeroIndices(FrozenModel):
    """Blanks elements of a vector, or rows of an image, that the agent never saw in training."""

    step: Literal["zero"] = "zero"
    indices: tuple[NonNegativeInt, ...]

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        blanked = batch.copy()
        blanked[:, self.indices] = 0
        return blanked


class TimeFeature(FrozenModel):
    """Appends the share of `horizon` that remains: 1 at the first step, falling to 0."""

    step: Literal["time_feature"] = "time_feature"
    horizon: PositiveInt

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        remaining = 1 - context.steps / self.horizon
        return np.column_stack([batch, remaining.astype(batch.dtype)])


class Timestep(FrozenModel):
    """Appends how many steps have passed."""

    step: Literal["timestep"] = "timestep"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return np.column_stack([batch, context.steps.astype(batch.dtype)])


class OneHot(FrozenModel):
    """Turns each category into a vector with a single 1."""

    step: Literal["one_hot"] = "one_hot"
    classes: Annotated[int, Field(gt=0, le=1 << 16)]

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return np.asarray(batch[..., None] == np.arange(self.classes), np.float32)


MAX_WORDS = 1024


class UnknownWordError(InvalidInputError):
    """A text holds a word that the policy never learned."""


class Tokenize(FrozenModel):
    """Text to word ids, which count from 1 through `vocabulary`. Shorter texts end in zeros."""

    step: Literal["tokenize"] = "tokenize"
    vocabulary: tuple[str, ...]
    unknown: Literal["refuse", "untrained"] = "refuse"
    """`untrained` gives an unknown word the id after the last, as the frameworks silently do."""

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        texts, rows = np.unique(batch, return_inverse=True)  # Many agents mostly share a few.
        encoded = [self._encode(text) for text in texts.tolist()]
        table = np.zeros((len(encoded), max(1, *map(len, encoded))), np.int64)
        for row, ids in zip(table, encoded, strict=True):
            row[: len(ids)] = ids
        return table[rows]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary, 1)}

    def _encode(self, text: str) -> list[int]:
        words = re.findall("[a-z]+", text.lower())
        if len(words) > MAX_WORDS:
            raise InvalidInputError(f"A text may have {MAX_WORDS} words, not {len(words):,}.")
        unknown = [word for word in words if word not in self._ids]
        if unknown and self.unknown == "refuse":
            raise UnknownWordError(
                f"The policy never learned the word {unknown[0][:40]!r}. "
                f"It knows: {' '.join(self.vocabulary[:100])}.",
                field="observations",
            )
        return [self._ids.get(word, len(self.vocabulary) + 1) for word in words]


class Scale(FrozenModel):
    """Divides by a constant, in float32."""

    step: Literal["scale"] = "scale"
    divisor: PositiveFloat

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        return np.asarray(batch, np.float32) / np.float32(self.divisor)


class Normalize(FrozenModel):
    """(x - mean) / deviation, clipped to ±clip. The statistics are in C order."""

    step: Literal["normalize"] = "normalize"
    mean: tuple[float, ...]
    deviation: tuple[PositiveFloat, ...]
    clip: PositiveFloat | None

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        standard = (batch.reshape(len(batch), -1) - self.mean) / self.deviation
        if self.clip is not None:
            standard = standard.clip(-self.clip, self.clip)
        return np.asarray(standard, np.float32).reshape(batch.shape)


class FrameStack(FrozenModel):
    """Joins the last `frames` observations along `axis`, oldest first."""

    step: Literal["stack"] = "stack"
    frames: Annotated[int, Field(ge=2, le=256)]
    axis: Literal["first", "last"]
    padding: Literal["zeros", "repeat"] = "zeros"

    def __call__(self, batch: Array, context: TransformContext) -> Array:
        past = context.frames
        if self.padding == "repeat":
            starting = context.steps == 0
            past[starting] = batch[starting, None]
        axis = 1 if self.axis == "first" else -1
        stacked = np.concatenate([*past.swapaxes(0, 1), batch], axis)
        past[:, :-1] = past[:, 1:]
        past[:, -1] = batch
        return stacked


ImageTransform = Crop | Grayscale | Resize | MinMaxScale | ToUint8
LayoutTransform = Transpose | Reshape | OneHot | Tokenize | FrameStack
ValueTransform = ZeroIndices | TimeFeature | Timestep | Scale | Normalize
Transform = Annotated[
    ImageTransform | LayoutTransform | ValueTransform, Field(discriminator="step")
]
