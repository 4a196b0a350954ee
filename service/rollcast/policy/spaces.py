"""Observation and action spaces as plain data, in Gymnasium's vocabulary."""

from math import prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from rollcast.policy.arrays import ArraySpec
from rollcast.utils.model import FrozenModel
from rollcast_client.types import OBSERVATION, Array

MAX_ELEMENTS = 1 << 24


def _bounded(shape: tuple[int, ...]) -> tuple[int, ...]:
    if prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a shape may have at most {MAX_ELEMENTS:,} elements")
    return shape


Shape = Annotated[tuple[PositiveInt, ...], AfterValidator(_bounded)]
Bound = float | None | tuple[float | None, ...]
"""One number for every element or one each, in C order. None is unbounded."""


class Box(FrozenModel):
    """An array of numbers, with optional bounds."""

    type: Literal["box"] = "box"
    shape: Shape
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(32|64))$")] = "float32"
    low: Bound = None
    high: Bound = None
    either_layout: bool = False
    """An image that may also come channels first: the checkpoint could not say which."""

    @classmethod
    def between(cls, low: Array, high: Array, dtype: str) -> Self:
        return cls(shape=low.shape, dtype=dtype, low=_as_bound(low), high=_as_bound(high))

    @classmethod
    def image(cls, *shape: int) -> Self:
        return cls(shape=shape, dtype="uint8", low=0, high=255)

    @model_validator(mode="after")
    def _bounds_fit(self) -> Self:
        for bound in (self.low, self.high):
            if isinstance(bound, tuple) and len(bound) != prod(self.shape):
                raise ValueError(f"{len(bound)} bounds do not fit the shape {list(self.shape)}")
        return self

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(np.dtype(self.dtype), self.shape, either_layout=self.either_layout)

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self._expand(self.low, -np.inf), self._expand(self.high, np.inf)

    def _expand(self, bound: Bound, unbounded: float) -> Array:
        values = np.array(bound, float)
        values = np.where(np.isnan(values), unbounded, values)
        return values.reshape(self.shape) if values.ndim else np.full(self.shape, values)

    def __str__(self) -> str:
        return f"Box({list(self.shape)}, {self.dtype})"


class Discrete(FrozenModel):
    """One of `n` choices, counted from 0."""

    type: Literal["discrete"] = "discrete"
    n: Annotated[int, Field(gt=0, le=MAX_ELEMENTS)]

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(np.dtype(np.int64), (), self.n)

    @property
    def branches(self) -> tuple[int, ...]:
        return (self.n,)

    def __str__(self) -> str:
        return f"Discrete({self.n})"


class MultiDiscrete(FrozenModel):
    """Several discrete choices, each with its own number of options."""

    type: Literal["multi_discrete"] = "multi_discrete"
    nvec: Annotated[tuple[Annotated[int, Field(gt=0, le=1 << 16)], ...], Field(min_length=1)]

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(np.dtype(np.int64), (len(self.nvec),), self.nvec)

    @property
    def branches(self) -> tuple[int, ...]:
        return self.nvec

    def __str__(self) -> str:
        return f"MultiDiscrete({list(self.nvec)})"


class MultiBinary(FrozenModel):
    """An array of flags."""

    type: Literal["multi_binary"] = "multi_binary"
    shape: Shape

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(np.dtype(np.int8), self.shape, 2)

    @property
    def branches(self) -> tuple[int, ...]:
        return (2,) * prod(self.shape)

    def __str__(self) -> str:
        return f"MultiBinary({list(self.shape)})"


class Text(FrozenModel):
    """A string, such as a mission."""

    type: Literal["text"] = "text"

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(np.dtype(str), ())

    def __str__(self) -> str:
        return "Text"


ActionSpace = Annotated[Box | Discrete | MultiDiscrete | MultiBinary, Field(discriminator="type")]
LeafSpace = Annotated[
    Box | Discrete | MultiDiscrete | MultiBinary | Text, Field(discriminator="type")
]


class Dict(FrozenModel):
    """Named observations, one level deep."""

    type: Literal["dict"] = "dict"
    spaces: Annotated[dict[str, LeafSpace], Field(min_length=1)]

    def __str__(self) -> str:
        return "Dict(" + ", ".join(f"{key}: {space}" for key, space in self.spaces.items()) + ")"


Space = Annotated[
    Box | Discrete | MultiDiscrete | MultiBinary | Text | Dict, Field(discriminator="type")
]


def leaves(space: Space) -> dict[str, LeafSpace]:
    """The space's arrays, under the names that they travel by."""
    return space.spaces if isinstance(space, Dict) else {OBSERVATION: space}


def branches(space: ActionSpace) -> tuple[int, ...]:
    """How many choices each part of a discrete action has. A Box has none."""
    return () if isinstance(space, Box) else space.branches


def _as_bound(values: Array) -> Bound:
    flat = values.astype(float).ravel()
    uniform = (flat == flat[0]).all()
    numbers = tuple(float(x) if np.isfinite(x) else None for x in (flat[:1] if uniform else flat))
    return numbers[0] if uniform else numbers
