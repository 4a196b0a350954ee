"""The steps that an observation pipeline is declared in. Each maps a batch to a batch.

Axes and shapes are one agent's.
"""

import re
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rollcast.columns import Array
from rollcast.errors import InvalidInputError
from rollcast.policy.history import History
from rollcast.policy.image_steps import Crop, Gray, Resize, Stretch, ToBytes
from rollcast.policy.spaces import Shape
from rollcast.settings import Model

MAX_WORDS = 1024


class UnknownWordError(InvalidInputError):
    pass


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
    """Blanks elements of a vector, or rows of an image, that the agent never saw in training."""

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


class Timestep(Model):
    """Appends how many steps have passed."""

    step: Literal["timestep"] = "timestep"

    def __call__(self, batch: Array, history: History) -> Array:
        return np.column_stack([batch, history.steps.astype(batch.dtype)])


class OneHot(Model):
    step: Literal["one_hot"] = "one_hot"
    classes: Annotated[int, Field(gt=0, le=1 << 16)]

    def __call__(self, batch: Array, history: History) -> Array:
        return np.asarray(batch[..., None] == np.arange(self.classes), np.float32)


class Tokenize(Model):
    """Text to word ids, which count from 1 through `vocabulary`. Shorter texts end in zeros."""

    step: Literal["tokenize"] = "tokenize"
    vocabulary: tuple[str, ...]
    unknown: Literal["refuse", "untrained"] = "refuse"
    """`untrained` gives an unknown word the id after the last, as the frameworks silently do."""

    def __call__(self, batch: Array, history: History) -> Array:
        texts, rows = np.unique(batch, return_inverse=True)  # A crowd mostly shares a few.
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


class Scale(Model):
    step: Literal["scale"] = "scale"
    divisor: PositiveFloat

    def __call__(self, batch: Array, history: History) -> Array:
        return np.asarray(batch, np.float32) / np.float32(self.divisor)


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


ImageStep = Crop | Gray | Resize | Stretch | ToBytes
LayoutStep = Transpose | Reshape | OneHot | Tokenize | Stack
ValueStep = Zero | TimeFeature | Timestep | Scale | Normalize
Step = Annotated[ImageStep | LayoutStep | ValueStep, Field(discriminator="step")]
