"""The protocol's tensors, to and from arrays. Text is held in arrays of objects."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.serving.messages import MAX_AXES
from rollcast.settings import Limits
from rollcast_client.types import Array

TEXT = np.dtype(object)
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": TEXT,
}

_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
_LENGTH_BYTES = 4  # Before each element of raw BYTES.
_MAX_EXACT_FLOAT = 2**53


class InputTensor(NamedTuple):
    """An input as its sender declared it. Each `from_` method checks elements against it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @classmethod
    def checked(
        cls, name: str, datatype: str, shape: Sequence[int], limits: Limits
    ) -> "InputTensor":
        """Check an input's datatype and shape, before any of its elements is read."""
        if datatype not in DTYPES:
            raise _invalid(name, f"has the datatype {datatype[:20]!r}. Use one of {list(DTYPES)}")
        if not 0 < len(shape) <= MAX_AXES or min(shape) < 1:
            raise _invalid(
                name,
                f"has the shape {list(shape[:MAX_AXES])}. It needs a first axis, which counts "
                f"agents, and at most {MAX_AXES} axes, and every length must be at least 1",
            )
        what = f"Agents on the first axis of {name[:80]!r}"
        limits.enforce("max_agents", shape[0], what, field="inputs")
        if datatype == "BYTES" and len(shape) > 1:
            raise _invalid(name, "is BYTES, so it needs the shape [agents]: one text per agent")
        return cls(name, DTYPES[datatype], tuple(shape))

    def from_bytes(self, data: bytes | memoryview) -> Array:
        """Read raw contents. They are copied only if they are not aligned."""
        if self.dtype == TEXT:
            return self.from_texts(self._split(data))
        if len(data) != (needed := prod(self.shape) * self.dtype.itemsize):
            raise self._wrong_size(len(data), needed, "bytes")
        if self.dtype.kind == "b":
            return np.frombuffer(data, np.uint8).astype(bool).reshape(self.shape)
        return np.require(np.frombuffer(data, self.dtype), requirements="A").reshape(self.shape)

    def from_texts(self, texts: Sequence[bytes | memoryview]) -> Array:
        """Read the elements of BYTES."""
        self._check_count(texts)
        try:
            return np.array([str(text, "utf-8") for text in texts], TEXT)
        except UnicodeDecodeError:
            raise _invalid(self.name, "is not text in UTF-8") from None

    def from_numbers(self, numbers: Sequence[float], held_as: str) -> Array:
        """Read a repeated field, whose own dtype may be wider than the declared one."""
        self._check_count(numbers)
        wide = np.asarray(numbers, held_as)
        array = wide.astype(self.dtype, copy=False)
        if array is not wide and not np.array_equal(array, wide):
            raise self._wrong_type()
        return array.reshape(self.shape)

    def from_json(self, data: list[Any]) -> Array:
        """Read a list that is flat, or nested as the shape is."""
        values = self._flatten(data) if data and isinstance(data[0], list) else data
        self._check_count(values)
        types, kind = set(map(type, values)), self.dtype.kind
        if kind == "f":
            fits = types <= {int, float, NoneType}  # JSON writers give null for NaN.
        elif kind == "O":
            fits = types == {str}
        else:
            fits = types <= {int, float, bool} and _are_whole(values, types, self.dtype)
        if not fits:
            raise self._wrong_type()
        try:
            with np.errstate(over="ignore"):  # The policy reports the infinity that results.
                return np.array(values, self.dtype).reshape(self.shape)
        except OverflowError:
            raise self._wrong_type() from None

    def _flatten(self, data: list[Any]) -> list[Any]:
        values = [data]
        for length in self.shape:
            if not all(isinstance(each, list) and len(each) == length for each in values):
                raise _invalid(self.name, f"is neither flat nor nested as {list(self.shape)}")
            values = list(chain.from_iterable(values))
        return values

    def _split(self, data: bytes | memoryview) -> list[bytes | memoryview]:
        texts, end = [], 0
        for _ in range(self.shape[0]):
            start = end + _LENGTH_BYTES
            end = start + int.from_bytes(data[end:start], "little")
            texts.append(data[start:end])
        if end != len(data):
            raise _invalid(self.name, f"is not {self.shape[0]} texts, each after its 4-byte length")
        return texts

    def _check_count(self, elements: Sequence[object]) -> None:
        if len(elements) != prod(self.shape):
            raise self._wrong_size(len(elements), prod(self.shape), "elements")

    def _wrong_size(self, found: int, needed: int, unit: str) -> InvalidInputError:
        declared = f"{datatype_of(self.dtype)} of shape {list(self.shape)}"
        return _invalid(self.name, f"has {found:,} {unit}, but {declared} needs {needed:,}")

    def _wrong_type(self) -> InvalidInputError:
        return _invalid(self.name, f"holds a value that is not {datatype_of(self.dtype)}")


def datatype_of(dtype: np.dtype[Any]) -> str:
    """The protocol's name for a dtype."""
    return "BYTES" if dtype.kind == "U" else _DATATYPES[dtype]


def to_bytes(array: Array) -> bytes:
    """An array's raw contents."""
    if array.dtype != TEXT:
        return array.tobytes()
    texts = array.tolist()
    raw = {text: _length_prefixed(text.encode()) for text in set(texts)}  # Agents share a few.
    return b"".join(map(raw.__getitem__, texts))


def _length_prefixed(data: bytes) -> bytes:
    return len(data).to_bytes(_LENGTH_BYTES, "little") + data


def _are_whole(values: list[Any], types: set[type], dtype: np.dtype[Any]) -> bool:
    """Whether a dtype holds every value exactly. Some JSON writers give 1.0 for 1."""
    floats = (each for each in values if isinstance(each, float)) if float in types else ()
    if not all(each.is_integer() and abs(each) < _MAX_EXACT_FLOAT for each in floats):
        return False
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= min(values) and max(values) <= high)


def _invalid(name: str, fault: str) -> InvalidInputError:
    return InvalidInputError(f"The input {name[:80]!r} {fault}.", field="inputs")
