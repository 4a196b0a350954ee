"""Describing an array before it exists, and checking one that arrives."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast_client.types import OBSERVATION, Array

ANY_LENGTH = -1

# Unsigned bytes are refused where floats are expected: they are usually unscaled pixels.
_ACCEPTED_KINDS = {"f": "fi", "i": "iub", "u": "iub", "b": "iub", "U": "U"}


class BadRowsError(InvalidInputError):
    """Some agents' values are bad. The message is about the first of them."""

    ids: Array
    """Their ids, which the batcher adds."""

    def __init__(self, is_bad: Array, explain: Callable[[int, str], str], field: str) -> None:
        """`explain` takes a row, and what to call it."""
        self.rows: list[int] = np.flatnonzero(is_bad.reshape(len(is_bad), -1).any(1)).tolist()
        self.explain = explain
        super().__init__(explain(self.rows[0], f"row {self.rows[0]}"), field=field)

    def __reduce__(self) -> tuple[Any, ...]:
        return InvalidInputError, self.args, {"field": self.field}  # `explain` cannot be pickled.


@dataclass(frozen=True)
class ArraySpec:
    """The dtype and shape of one agent's array.

    For categories, `choices` is how many each element has.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    choices: int | tuple[int, ...] | None = None
    either_layout: bool = False

    def example(self, count: int = 1) -> Array:
        """A batch of zeros."""
        return np.zeros((count, *(2 if n == ANY_LENGTH else n for n in self.shape)), self.dtype)

    def conform(self, batch: Array, name: str) -> Array:
        """Return `batch` in this shape and dtype, or say what was expected and what was found."""
        if batch.shape[1:] != self.shape or batch.ndim == 0:
            batch = self._fit_shape(batch, name)
        return batch if batch.dtype == self.dtype else self._convert(batch, name)

    def check_values(self, batch: Array, name: str) -> None:
        """Refuse NaN, infinity and categories that do not exist."""
        if self.dtype.kind == "f" and not all_finite(batch):
            is_bad = ~np.isfinite(batch)

            def explain(row: int, where: str) -> str:
                position = [int(n) for n in np.unravel_index(is_bad[row].argmax(), batch.shape[1:])]
                return (
                    f"{name} holds a NaN or an infinity, in {where} at {position}. "
                    f"A number too large for {self.dtype} counts as one."
                )

            raise BadRowsError(is_bad, explain, name)
        if self.choices is not None and (outside := (batch < 0) | (batch >= self.choices)).any():
            rule = f"{name} must be at least 0 and below {self.choices}"
            raise BadRowsError(outside, lambda _, where: f"{rule}, and is not in {where}.", name)

    def _fit_shape(self, batch: Array, name: str) -> Array:
        if self.shape == (ANY_LENGTH,) and batch.ndim == 2 and batch.size:
            return batch
        if self.either_layout and batch.shape[2:] + batch.shape[1:2] == self.shape:
            return np.moveaxis(batch, 1, -1)
        hint = " The first axis counts agents." if batch.shape == self.shape else ""
        raise InvalidInputError(
            f"{name} must have shape {list(self.shape)} for each agent, but has "
            f"{list(batch.shape[1:])} (the whole array is {list(batch.shape)}).{hint}",
            field=name,
        )

    def _convert(self, batch: Array, name: str) -> Array:
        if batch.dtype.kind not in _ACCEPTED_KINDS[self.dtype.kind]:
            raise InvalidInputError(
                f"{name} must have dtype {_dtype_name(self.dtype)}, "
                f"but has {_dtype_name(batch.dtype)}.",
                field=name,
            )
        if self.dtype.kind == "U":
            return batch
        with np.errstate(over="ignore"):  # An overflow is reported as the infinity it becomes.
            converted = batch.astype(self.dtype)
        if self.dtype.kind != "f" and not np.array_equal(converted, batch):
            raise InvalidInputError(
                f"{name} holds values that do not fit its dtype, {self.dtype}.", field=name
            )
        return converted


def all_finite(array: Array) -> bool:
    """Whether an array holds no NaN and no infinity."""
    return 0 not in np.isfinite(array).tobytes()  # For a few numbers, far quicker than `all()`.


def match_names(specs: Mapping[str, ArraySpec], given: Collection[str]) -> dict[str, str]:
    """Map each array that is needed to the name that it came under. A game may emit more."""
    if len(specs) == 1 and len(given) == 1:
        (name,), (given_name,) = specs, given
        if OBSERVATION in (name, given_name):  # A lone array needs no name.
            return {name: given_name}
    if missing := specs.keys() - given:
        raise InvalidInputError(
            f"The policy needs the observations {sorted(specs)}, but {sorted(missing)} "
            f"did not come. Found: {str(sorted(given))[:200]}.",
            field="observations",
        )
    return {name: name for name in specs}


def conform_all(specs: Mapping[str, ArraySpec], given: Mapping[str, Array]) -> dict[str, Array]:
    """Conform each of the named arrays to its spec, and check that their rows agree."""
    if specs.keys() != given.keys():
        given = {name: given[came_as] for name, came_as in match_names(specs, given).items()}
    if len(specs) == 1:
        ((name, spec),) = specs.items()
        return {name: spec.conform(given[name], name)}
    arrays = {name: spec.conform(given[name], name) for name, spec in specs.items()}
    counts = {name: len(batch) for name, batch in arrays.items()}
    if len(set(counts.values())) > 1:
        raise InvalidInputError(
            f"The observations disagree on how many agents there are: {counts}.",
            field="observations",
        )
    return arrays


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "U" else dtype.name
